"""Why a pod waits, or why it gets the node that it gets, as data.

The outcome is the engine's own, from a turn that is rehearsed and not applied. The rest shows how
that came about. No other waiting pod is placed first, apart from the members of the pod's gang.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import msgspec

from policysched._engine import (
    Assignment,
    Domain,
    Engine,
    Failure,
    FreeRoom,
    PendingPod,
    Placement,
    Reason,
    Request,
    Search,
    anchors_of,
    first_obstacle,
)
from policysched._explain.filters import WITHIN, Filtering, FilterTrace
from policysched._explain.ranking import Ranking, rank
from policysched._explain.values import ValueDescriber
from policysched._model import Pod
from policysched._plugins import GangFacts

# The search bounds a gang's room by these fields of the spec, as well as running the filter.
_ASKED_IN = {"kubernetes/ports": "ports", "kubernetes/podAffinity": "pod_terms"}


@dataclass(frozen=True, slots=True)
class Obstacle:
    """The first member of a gang that finds no node, once those before it have theirs."""

    seated: int
    member: Pod
    filtering: Filtering


@dataclass(slots=True)
class Explanation:
    pod: Pod
    gang: GangFacts
    filtering: Filtering
    ranking: Ranking | None
    node: str | None = None
    reason: str | None = None
    message: str | None = None
    nominated: bool = False  # it goes to the node that was cleared for it
    together: list[Placement] = field(default_factory=list)  # its gang's seats, in order
    obstacle: Obstacle | None = None
    # The rules of which dropping one would do, and how many nodes that opens to a lone pod.
    if_dropped: dict[str, int | None] = field(default_factory=dict)
    nominees: list[Placement] = field(default_factory=list)  # where preemption would put them
    victims: list[Placement] = field(default_factory=list)


class Explainer:
    """Leaves the cluster as it found it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._placer = engine.placer
        self._describer = ValueDescriber(engine.store.bundle.sources)

    def explain(self, pod: Pod) -> Explanation:
        with self._as_waiting(pod), self._engine.rehearse(pod.uid) as (members, outcome):
            own = next(each for each in members if each.pod.uid == pod.uid)
            if isinstance(outcome, Failure):
                found = self._waiting(own, members, outcome)
            else:
                found = self._placed(own, members, outcome)
        found.pod = pod
        if pod.gated:
            found.node, found.reason = None, Reason.GATED.value
            found.message = "it is held by its spec.schedulingGates"
        return found

    @contextmanager
    def _as_waiting(self, pod: Pod) -> Iterator[None]:
        engine = self._engine
        if pod.uid in engine.store.waiting:
            yield
            return
        engine.remove(Pod.kind, pod.uid)
        fresh = {"node_name": "", "phase": "Pending", "gated": False, "terminating": False}
        engine.upsert(msgspec.structs.replace(pod, resources=pod.spec.resources, **fresh))
        try:
            yield
        finally:
            engine.remove(Pod.kind, pod.uid)
            engine.upsert(pod)

    def _placed(
        self, own: PendingPod, members: list[PendingPod], assignments: list[Assignment]
    ) -> Explanation:
        placer = self._placer
        domain = self._domain_of(own, members, assignments)
        row = next((row for each, row in assignments if each.pod.uid == own.pod.uid), None)
        with placer.cluster.transaction():
            for each, taken in assignments:
                if each.pod.uid == own.pod.uid:
                    break
                placer.place(each, taken)
            if row is None:  # beyond the minimum, so it goes by itself once the gang has started
                feasible = placer.feasible(own, among=domain.nodes)
                row = placer.best(own, feasible) if feasible.any() else None
            found = self._judge(own, domain, row)
        if len(members) > 1:
            found.together = self._placements(assignments)
        if row is None:
            refused = bool(found.filtering.refusals or own.pod.problem)
            found.reason = (Reason.REFUSED_BY_POLICY if refused else Reason.UNSCHEDULABLE).value
            found.message = f"gang {own.gang.name} starts without it, and no node is left for it"
            found.if_dropped |= found.filtering.sole_obstacles()
        else:
            found.node = placer.cluster.nodes.names[row]
            found.nominated = found.node == own.nominated_node
        return found

    def _waiting(self, own: PendingPod, members: list[PendingPod], failure: Failure) -> Explanation:
        placer = self._placer
        found = self._judge(own, Domain(placer.cluster.nodes.present), None)
        found.reason, found.message = failure.reason.value, failure.message
        found.nominees = self._placements(failure.nominated)
        victims = filter(None, map(placer.cluster.placed, failure.victims))
        found.victims = [Placement(each.pod, each.node) for each in victims]
        if failure.reason in (Reason.WAITING_FOR_GANG, Reason.ERROR) or own.pod.problem:
            return found
        if len(members) == 1 and not own.within:
            found.if_dropped |= found.filtering.sole_obstacles()
            return found
        request = self._request(own, members)
        with first_obstacle(placer, self._search(request), request.needed) as (
            seated,
            last,
            domain,
        ):
            if not placer.feasible(last).any():  # then the domain is not what stops it
                domain = Domain(placer.cluster.nodes.present)
            filtering = FilterTrace(placer, self._describer, last, domain).run()
        found.obstacle = Obstacle(seated, last.pod, filtering)
        suspects = [step.rule for step in filtering.steps if step.rejects.any()]
        found.if_dropped = {rule: None for rule in suspects if self._fits_without(rule, request)}
        return found

    def _judge(self, own: PendingPod, domain: Domain, row: int | None) -> Explanation:
        filtering = FilterTrace(self._placer, self._describer, own, domain).run()
        ranking = None
        if filtering.feasible.any():
            ranking = rank(self._describer, own, self._placer.actual, filtering.feasible, row)
        return Explanation(own.pod, own.gang, filtering, ranking)

    def _domain_of(
        self, own: PendingPod, members: list[PendingPod], assignments: list[Assignment]
    ) -> Domain:
        placer = self._placer
        if own.within and not own.pod.problem:
            request = self._request(own, members)
            for tried in self._search(request).domains.to_try(request.needed, placer.actual):
                if all(tried[each.within].nodes[row] for each, row in assignments):
                    return tried[own.within]
        return Domain(placer.cluster.nodes.present)

    def _fits_without(self, rule: str, request: Request) -> bool:
        lighter = {
            rules: replace(rules, filters=tuple(f for f in rules.filters if f.name != rule))
            for rules in {each.rules for each in request.members}
        }
        members = [
            replace(
                each,
                pod=_not_asking(rule, each.pod),
                rules=lighter[each.rules],
                within=() if rule == WITHIN else each.within,
            )
            for each in request.members
        ]
        return self._search(request._replace(members=members)).run() is not None

    def _request(self, own: PendingPod, members: list[PendingPod]) -> Request:
        gang = self._engine.store.gang_of(own.pod.uid)
        needed = max(gang.status(self._placer.cluster).missing, 1) if gang else 1
        usable = [each for each in members if not each.pod.problem]
        return Request(usable, needed, anchors_of(self._placer, gang))

    def _search(self, request: Request) -> Search:
        return Search(self._placer, request, FreeRoom(self._placer, self._placer.actual))

    def _placements(self, assignments: Sequence[Assignment]) -> list[Placement]:
        names = self._placer.cluster.nodes.names
        return [Placement(each.pod, names[row]) for each, row in assignments]


def _not_asking(rule: str, pod: Pod) -> Pod:
    if rule not in _ASKED_IN:
        return pod
    spec = msgspec.structs.replace(pod.spec, **{_ASKED_IN[rule]: ()})
    return msgspec.structs.replace(pod, spec=spec)
