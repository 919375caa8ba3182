"""What a change of policy would do to one cluster."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from policysched._compiler import Bundle, PolicyFilter
from policysched._engine import Engine, Placement, Settings
from policysched._explain import Cause, ValueDescriber, why_filtered
from policysched._model import Memo, Object, Pod
from policysched._plugins import Attempt, passing
from policysched._simulator.cluster import SimulatedCluster
from policysched._simulator.simulation import Outcome, simulate


@dataclass(frozen=True, slots=True)
class Move:
    """A waiting pod that the two bundles do not place alike."""

    old: Outcome
    new: Outcome

    @property
    def change(self) -> str:
        if self.old.node and self.new.node:
            return "moves"
        return "startsFitting" if self.new.node else "stopsFitting"


@dataclass(frozen=True, slots=True)
class RefusedPod:
    """A running pod whose node only the new bundle would refuse."""

    pod: Pod
    causes: list[Cause]


@dataclass(frozen=True, slots=True)
class Difference:
    waiting: int  # this and `running` count the pods that were compared
    running: int
    moves: list[Move]
    refused: list[RefusedPod]
    evicted: list[Placement]  # preempted under the new bundle only
    spared: list[Placement]  # preempted under the old bundle only

    def __bool__(self) -> bool:
        return bool(self.moves or self.refused or self.evicted or self.spared)


def compare(
    old: Bundle,
    new: Bundle,
    objects: Sequence[Object],
    settings: Settings,
    now: float,
    progress: Callable[[int], None] = lambda done: None,
) -> Difference:
    clusters = [SimulatedCluster(bundle, objects, now, settings) for bundle in (old, new)]
    before, after = (_RunningPodChecker(each.engine) for each in clusters)
    state = clusters[1].engine.cluster
    running = [
        each.pod
        for each in state.assigned_pods()
        if settings.claims(each.pod) and not each.pod.terminating
        if state.nodes.get(each.node)
    ]
    refused = []
    for done, pod in enumerate(running):
        if (causes := after.causes(pod)) and not before.causes(pod):
            refused.append(RefusedPod(pod, causes))
        progress(done)

    was, will = (simulate(each, lambda n: progress(len(running) + n)) for each in clusters)
    pairs = zip(was.outcomes, will.outcomes, strict=True)
    old_victims, new_victims = (
        {each.victim.pod.uid: each.victim for each in run.preemptions} for run in (was, will)
    )
    return Difference(
        waiting=len(will.outcomes),
        running=len(running),
        moves=[Move(one, other) for one, other in pairs if one.node != other.node],
        refused=refused,
        evicted=[each for uid, each in new_victims.items() if uid not in old_victims],
        spared=[each for uid, each in old_victims.items() if uid not in new_victims],
    )


class _RunningPodChecker:
    """Checks running pods against a bundle's own filters. The built-in ones never differ."""

    def __init__(self, engine: Engine) -> None:
        self._cluster = engine.cluster
        self._what_if = engine.what_if()
        self._describer = ValueDescriber(engine.bundle.sources)
        self._masks = Memo(1024)

    def causes(self, pod: Pod) -> list[Cause]:
        what_if, assigned = self._what_if, self._cluster.placed(pod.uid)
        assert assigned is not None
        pending = what_if.pending(pod)
        rules = [rule for rule in pending.rules.filters if not rule.builtin]
        counts_pods = any(rule.plugin.depends_on_neighbours(pod) for rule in rules)
        with what_if.without(pod.uid) if counts_pods else nullcontext():
            row = what_if.nodes.row_of[assigned.node]
            return list(self._failing(rules, pending.attempt(what_if.view), row))

    def _failing(self, rules: list[PolicyFilter], attempt: Attempt, row: int) -> Iterator[Cause]:
        for rule in rules:
            if not self._passes(rule, attempt, row):
                yield Cause(rule.name, why_filtered(rule, self._describer, attempt, row))

    def _passes(self, rule: PolicyFilter, attempt: Attempt, row: int) -> bool:
        if rule.plugin.depends_on_neighbours(attempt.pod):
            return bool(passing(attempt, [rule])[row])
        key: Hashable = (rule, rule.inputs(attempt), attempt.standing)
        return bool(self._masks.get(key, lambda: passing(attempt, [rule]))[row])
