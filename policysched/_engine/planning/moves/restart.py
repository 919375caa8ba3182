"""A gang that has lost a member, and cannot place its replacement, does not idle for ever."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from policysched._engine.decisions import Cause
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.findings import Broken
from policysched._engine.outcomes import Blocked, Disruption, Preempt
from policysched._engine.planning.device_sizes import without_borrowing
from policysched._engine.planning.moves.making_room import Total
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.budget import Budget
from policysched._engine.planning.variant import attempt_variant
from policysched._engine.state.breaks import Breaks
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod, Variant
from policysched._engine.state.stand_ins import is_stand_in
from policysched._model import AssignedPod


def consider_restart(
    placer: Placer, jobs: Jobs, breaks: Breaks, job: Job, sample: PendingPod, blocked: Blocked
) -> Preempt | Blocked:
    """`blocked` is what the repair came to."""
    assert job.gang
    assert job.status
    if (due := breaks.repair_ends(job.gang, job.status)) == math.inf:
        return blocked
    survivors = list(filter(None, map(placer.cluster.placed, job.gang.placed)))
    if _are_left_alone(placer, survivors, sample.now):
        return blocked.depending_on(Dependencies.on(Subject.POD, job.gang.placed))
    if sample.now < due:
        return blocked.finding(Broken(is_stranded=False)).depending_on(Dependencies(retry_at=due))
    if all(each.pod.owner for each in survivors):
        with placer.cluster.transaction():
            for each in survivors:
                placer.cluster.unplace(each.pod.uid)
            whole, members = jobs.afresh(survivors, job.uids)
            budget = Budget(placer, len(members))
            for variant in _variants(jobs, sample, members):
                tried = attempt_variant(placer, whole, without_borrowing(placer, variant), budget)
                if not isinstance(tried, Blocked):
                    own = [each for each in tried.assignments if not is_stand_in(each[0].pod.uid)]
                    others = [each for each in tried.assignments if is_stand_in(each[0].pod.uid)]
                    going = [Disruption(tuple(survivors), Cause.RESTART, others)]
                    going += tried.disruptions if isinstance(tried, Preempt) else ()
                    return Preempt(blocked.account, blocked.dependencies, own, disruptions=going)
    stranded = replace(blocked.finding(Broken(is_stranded=True)), is_stranded=True)
    return stranded.depending_on(Dependencies.on(Subject.MOVES, [Total()]))


def _are_left_alone(placer: Placer, survivors: Sequence[AssignedPod], now: float) -> bool:
    protected, rows = placer.protected(now), placer.rows_of(each.pod.uid for each in survivors)
    is_protected = protected is not None and protected.take(rows).any()
    return bool(is_protected) or any(each.unevictable for each in survivors)


def _variants(jobs: Jobs, repair: PendingPod, whole: Variant) -> Iterator[Variant]:
    """Its covers still count the survivors, so in their pool it stands as its repair does."""
    known = {each.standing.pools for each in repair.options}
    others = (each for each in whole[0].options if each.standing.pools not in known)
    for option in (*repair.options, *others):
        yield jobs.in_option([each.as_preemptor() for each in whole], option)
