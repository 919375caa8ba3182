"""Making room for a pod or a gang by evicting pods of lower priority, and never in vain."""

from collections.abc import Iterator

import numpy as np

from policysched._engine.gangs.index import Gangs
from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched._engine.placement.placer import Placer
from policysched._engine.preemption.victims import Candidates, find_candidates, lower_priority
from policysched._engine.search.backtracking import FreeRoom, Option, Request, Search, Solution
from policysched._model import Mask, Pod, View, claims_of

PROTECTED_VICTIMS = "node(s) had only victims that cannot be evicted"
_MAX_REPRIEVE_STEPS = 2000


def plan_preemption(placer: Placer, gangs: Gangs, request: Request) -> Solution | None:
    """Finds nodes that pass every filter once the victims, and earlier ones, have gone."""
    sample = request.members[0]
    if not placer.cluster.pods.has_priority_below(sample.priority):
        return None
    lower = lower_priority(placer, sample)
    leaving = lower[placer.cluster.pods.leaving().take(lower) > 0]
    if len(leaving):
        soon = FreeRoom(placer, View(placer.cluster, hidden=leaving))
        if plan := Search(placer, request, soon).run():
            return plan
    plan = Search(placer, request, _Evicting(placer, gangs, sample)).run()
    # One member's victim may be what an earlier member needed beside it.
    if plan is None or not placer.would_fit(plan.assignments, without=plan.victims):
        return None
    return _with_fewest_victims(placer, request, plan)


def diagnose_preemption(placer: Placer, pending: PendingPod, resolvable: Mask) -> Diagnosis:
    """Why evicting would not help a lone pod."""
    cluster = placer.cluster
    diagnosis = start_diagnosis(placer)
    diagnosis.rule_out(~resolvable, "Preemption is not helpful for scheduling")
    has_victims = np.zeros(cluster.nodes.size, np.bool_)
    if cluster.pods.has_priority_below(pending.priority):
        rows = lower_priority(placer, pending, resolvable)
        has_victims[cluster.pods.node_rows.take(rows)] = True
    diagnosis.rule_out(~has_victims, "No preemption victims found for incoming pod")
    if has_victims.any():
        diagnose(placer, pending, View(cluster, removed=rows), diagnosis)
        diagnosis.rule_out(has_victims, PROTECTED_VICTIMS)
    return diagnosis


class _Evicting:
    """Takes free room where there is any, and otherwise the cheapest victims."""

    def __init__(self, placer: Placer, gangs: Gangs, sample: PendingPod) -> None:
        self._placer = placer
        self._gangs = gangs
        self._sample = sample
        self._free = FreeRoom(placer, placer.actual)
        self._pods: dict[str, Pod] = {}
        self._left_over: dict[tuple[object, ...], tuple[Candidates, int]] = {}

    def view(self) -> View:
        return View(self._placer.cluster, hidden=lower_priority(self._placer, self._sample))

    def options(self, pending: PendingPod, among: Mask, victims: list[str]) -> Iterator[Option]:
        yield from self._free.options(pending, among, victims)
        cluster = self._placer.cluster
        # What was worked out for the member before still holds for the nodes that it left alone.
        shape = (pending.shape(self._placer.actual), pending.pod.mounts, *claims_of(pending.pod))
        left_over = self._left_over.pop((shape, *victims), None)
        self._left_over.clear()
        for candidates, start in self._candidates(pending, among, victims, left_over):
            for position in range(start, len(candidates.nodes)):
                row = int(candidates.nodes[position])
                if not among[row]:
                    continue
                rows = candidates.gangs.with_broken_gangs(candidates.victims_on(cluster, row))
                pods = {pod.uid: pod for pod in (cluster.pods.assigned(i).pod for i in rows)}
                if self._placer.would_fit([(pending, row)], without=pods):
                    self._pods.update(pods)
                    if not candidates.shares_cost[rows].any():
                        self._left_over[shape, *victims, *pods] = (candidates, position + 1)
                    yield Option(row, tuple(pods))

    def _candidates(
        self,
        pending: PendingPod,
        among: Mask,
        victims: list[str],
        left_over: tuple[Candidates, int] | None,
    ) -> Iterator[tuple[Candidates, int]]:
        if left_over:
            yield left_over
        evicted = [self._pods[uid] for uid in victims]
        yield find_candidates(self._placer, self._gangs, pending, among, evicted), 0


def _with_fewest_victims(placer: Placer, request: Request, plan: Solution) -> Solution:
    """A gang that goes whole, or a later member's victims, may make earlier victims needless."""
    units: dict[str, list[Pod]] = {}
    for uid in plan.victims:
        assigned = placer.cluster.placed(uid)
        assert assigned is not None
        if not (assigned.pod.terminating and assigned.pod.preempted):
            units.setdefault(assigned.gang or uid, []).append(assigned.pod)
    if len(units) < 2 or (len(plan.assignments) == 1 and len(units) == len(plan.victims)):
        return plan
    most_important = sorted(units.values(), key=lambda pods: -max(pod.priority for pod in pods))
    for pods in most_important[
        : _MAX_REPRIEVE_STEPS // (len(plan.assignments) + len(plan.victims))
    ]:
        spared = {pod.uid for pod in pods}
        fewer = [uid for uid in plan.victims if uid not in spared]
        search = Search(placer, request, FreeRoom(placer, placer.actual))
        with placer.cluster.transaction():
            for uid in fewer:
                placer.cluster.unplace(uid)
            if found := search.run():
                plan = Solution(found.assignments, fewer)
        if search.gave_up:
            break
    return plan
