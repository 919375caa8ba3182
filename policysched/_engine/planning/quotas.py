"""Filters that read no node, held against a whole gang.

A quota may pass for the first member and fail for the last. Then neither a new node, nor a hold,
nor an eviction is the cure, however full the nodes are.
"""

from collections.abc import Sequence
from typing import NamedTuple

from policysched._compiler import PolicyFilter
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._language import Reads
from policysched._model import AssignedPod

_NO_NODE = ""


class QuotaRefusal(NamedTuple):
    member: PendingPod
    rule: PolicyFilter
    reason: str
    allowed: int  # how many members passed


def over_quota(placer: Placer, members: Sequence[PendingPod], needed: int) -> QuotaRefusal | None:
    """What stops `needed` of the members, taken in order, even with nodes to spare."""
    if not any(map(_quotas, members)):
        return None
    allowed, refusals = 0, list[QuotaRefusal]()
    with placer.cluster.transaction():
        for _ in range(2):  # a later member may let an earlier one in
            refusals = []
            for member in members:
                if refusal := _refusal(placer, member):
                    refusals.append(refusal)
                elif (allowed := allowed + 1) == needed:
                    return None
                else:
                    placer.cluster.place(
                        AssignedPod(
                            member.pod, _NO_NODE, member.gang.name, standing=member.standing
                        )
                    )
            members = [each.member for each in refusals]
    return refusals[0]._replace(allowed=allowed)


def _quotas(member: PendingPod) -> list[PolicyFilter]:
    return [
        rule
        for rule in member.rules.filters
        if Reads.NODE not in rule.rule.expr.reads
        and not (rule.plugin.reads_others_nodes or rule.plugin.is_about_pools)
    ]


def _refusal(placer: Placer, member: PendingPod) -> QuotaRefusal | None:
    attempt = member.attempt(placer.actual)
    for rule in _quotas(member):
        for test in rule.verdicts(attempt):
            if test.passes is False:
                return QuotaRefusal(member, rule, test.reason, 0)
    return None
