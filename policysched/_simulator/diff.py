"""What a change of policy would do to one cluster."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from policysched._compiler import PolicyFilter
from policysched._engine import Cause as Why
from policysched._engine import DuePod, Engine
from policysched._explain import Cause, ValueDescriber, refused_devices, why_filtered
from policysched._model import NO_QUEUE, DeviceId, Memo, Pod, Standing, claim_keys
from policysched._plugins import Attempt, passing
from policysched._simulator.cluster import SimulatedCluster
from policysched._simulator.simulation import Outcome, Preemption, Simulation, simulate


@dataclass(frozen=True, slots=True)
class Move:
    """A waiting pod that the two bundles do not place alike."""

    old: Outcome
    new: Outcome

    @property
    def change(self) -> str:
        if self.old.node and self.new.node:
            return "changesDevices" if self.old.node == self.new.node else "moves"
        return "startsFitting" if self.new.node else "stopsFitting"


@dataclass(frozen=True, slots=True)
class RefusedPod:
    """A running pod whose node only the new bundle would refuse."""

    pod: Pod
    causes: list[Cause]


class Exposure(NamedTuple):
    """What decides who may evict a running pod, apart from its priority."""

    standing: Standing
    is_protected: bool

    @property
    def gist(self) -> Hashable:
        """Without the cover's grade and branch, which any edit to the tree may renumber."""
        standing, cover = self.standing, self.standing.coverage
        covered_by = cover and (cover.queue, cover.is_share)
        return standing.queue, standing.borrowing, standing.pool, covered_by, self.is_protected


@dataclass(frozen=True, slots=True)
class StandingChange:
    pod: Pod
    old: Exposure
    new: Exposure


@dataclass(frozen=True, slots=True)
class Difference:
    waiting: int  # this and `running` count the pods that were compared
    running: int
    moves: list[Move]
    refused: list[RefusedPod]
    standings: list[StandingChange]
    evicted: list[Preemption]  # under the new bundle only
    spared: list[Preemption]  # under the old bundle only
    due: list[DuePod]  # to be expelled later, under the new bundle only
    has_queues: bool  # whether either bundle has

    def __bool__(self) -> bool:
        victims = self.evicted or self.spared or self.due
        return bool(self.moves or self.refused or self.standings or victims)


def compare(
    old: SimulatedCluster,
    new: SimulatedCluster,
    progress: Callable[[int], None] = lambda done: None,
) -> Difference:
    """The two have the same objects and settings. It schedules both."""
    clusters, settings = (old, new), replace(new.settings, foreign=frozenset())
    before, after = (_RunningPodChecker(each.engine) for each in clusters)
    state = new.engine.cluster
    running = [
        each.pod
        for each in state.assigned_pods()
        if settings.takes(each.pod) and not each.pod.terminating
        if state.nodes.get(each.node)
    ]
    exposures = (StandingChange(pod, before.exposure(pod), after.exposure(pod)) for pod in running)
    standings = [each for each in exposures if each.old.gist != each.new.gist]
    refused = []
    for done, pod in enumerate(running):
        if (causes := after.causes(pod)) and not before.causes(pod):
            refused.append(RefusedPod(pod, causes))
        progress(done)

    was, will = (simulate(each, lambda n: progress(len(running) + n)) for each in clusters)
    pairs = zip(was.outcomes, will.outcomes, strict=True)
    old_fates, new_fates = _fates(was), _fates(will)
    return Difference(
        waiting=len(will.outcomes),
        running=len(running),
        moves=[Move(one, other) for one, other in pairs if _place(one) != _place(other)],
        refused=[e for e in refused if (e.pod.namespace, e.pod.name, Why.EXPEL) not in new_fates],
        standings=standings,
        evicted=_only_in(will, was),
        spared=_only_in(was, will),
        due=[each for each in will.due if (each.namespace, each.name, Why.EXPEL) not in old_fates],
        has_queues=any(each.engine.bundle.has_queues for each in clusters),
    )


_Fate = tuple[str, str, Why | None]


def _fate(gone: Preemption) -> _Fate:
    """To be preempted for one cause or another is the same to the pod."""
    pod, is_distinct = gone.victim.pod, gone.cause in (Why.MOVE, Why.RESTART, Why.EXPEL)
    return pod.namespace, pod.name, gone.cause if is_distinct else None


def _fates(run: Simulation) -> set[_Fate]:
    return {*map(_fate, run.preemptions), *((e.namespace, e.name, Why.EXPEL) for e in run.due)}


def _only_in(run: Simulation, other: Simulation) -> list[Preemption]:
    known = _fates(other)
    return [each for each in run.preemptions if _fate(each) not in known]


def _place(outcome: Outcome) -> tuple[str | None, list[DeviceId]]:
    return outcome.node, sorted(each.device for each in outcome.devices)


class _RunningPodChecker:
    """Checks running pods against a bundle's filters and limits. Kubernetes' own never differ."""

    def __init__(self, engine: Engine) -> None:
        self._cluster = engine.cluster
        self._what_if = engine.what_if()
        self._describer = ValueDescriber(engine.bundle)
        self._masks = Memo(1024)

    def exposure(self, pod: Pod) -> Exposure:
        assigned = self._cluster.placed(pod.uid)
        assert assigned is not None
        standing = NO_QUEUE if assigned.standing.queue is None else assigned.standing
        return Exposure(standing, self._what_if.is_protected(assigned))

    def causes(self, pod: Pod) -> list[Cause]:
        what_if, assigned = self._what_if, self._cluster.placed(pod.uid)
        assert assigned is not None
        pending = what_if.pending(pod)
        rules = [
            rule for rule in pending.rules.filters if not rule.builtin or rule.plugin.is_queue_limit
        ]
        counts_pods = any(rule.plugin.depends_on_neighbours(pod) for rule in rules)
        claims = filter(None, map(self._cluster.devices.holdings.given_to, claim_keys(pod)))
        held = {result.device for given in claims for result in given.results}
        with what_if.without(pod.uid) if counts_pods else nullcontext():
            row = what_if.nodes.row_of[assigned.node]
            return list(self._failing(rules, pending.attempt(what_if.view), row, held))

    def _failing(
        self, rules: list[PolicyFilter], attempt: Attempt, row: int, held: set[DeviceId]
    ) -> Iterator[Cause]:
        for rule in rules:
            if held and rule.plugin.filters_devices:  # it would not get other devices
                if detail := refused_devices(rule, self._describer, attempt, row, held):
                    yield Cause(rule.name, detail)
            elif not self._passes(rule, attempt, row):
                yield Cause(rule.name, why_filtered(rule, self._describer, attempt, row))

    def _passes(self, rule: PolicyFilter, attempt: Attempt, row: int) -> bool:
        if rule.plugin.depends_on_neighbours(attempt.pod):
            return bool(passing(attempt, [rule])[row])
        key: Hashable = (rule, rule.inputs(attempt), attempt.standing)
        return bool(self._masks.get(key, lambda: passing(attempt, [rule]))[row])
