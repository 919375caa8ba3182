"""What a change of policy would do to one cluster."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from policysched._compiler import Bundle, PolicyFilter
from policysched._engine import Engine, Placement, Settings
from policysched._explain import Cause, ValueDescriber, why_filtered
from policysched._language import Reads
from policysched._model import Memo, Object, Pod
from policysched._plugins import NO_GANG, Attempt, GangFacts, passing
from policysched._simulator.simulation import Outcome, simulate, start_engine, unbound_pods

_COUNTS_PODS = Reads.USAGE | Reads.PLACED_PODS | Reads.KUBE


@dataclass(frozen=True, slots=True)
class Move:
    old: Outcome
    new: Outcome

    @property
    def change(self) -> str:
        if self.old.node and self.new.node:
            return "moves"
        return "startsFitting" if self.new.node else "stopsFitting"


@dataclass(frozen=True, slots=True)
class Refusal:
    pod: Pod
    causes: list[Cause]


@dataclass(frozen=True, slots=True)
class Difference:
    waiting: int  # how many were compared
    running: int
    moves: list[Move]
    refusals: list[Refusal]
    evicted: list[Placement]  # preempted under the new bundle only
    spared: list[Placement]  # and under the old one only

    def __bool__(self) -> bool:
        return bool(self.moves or self.refusals or self.evicted or self.spared)


def compare(
    old: Bundle,
    new: Bundle,
    objects: Sequence[Object],
    settings: Settings,
    now: float,
    progress: Callable[[int], None] = lambda done: None,
) -> Difference:
    engines = [start_engine(bundle, objects, now, settings) for bundle in (old, new)]
    before, after = map(_Inspector, engines)
    running = [
        each.pod
        for each in engines[1].cluster.assigned_pods()
        if settings.claims(each.pod) and not each.pod.terminating
        if engines[1].cluster.nodes.get(each.node)
    ]
    refusals = []
    for done, pod in enumerate(running):
        if (causes := after.objections(pod)) and not before.objections(pod):
            refusals.append(Refusal(pod, causes))
        progress(done)

    waiting = list(filter(settings.claims, unbound_pods(objects)))
    was, will = (simulate(each, waiting, lambda n: progress(len(running) + n)) for each in engines)
    pairs = zip(was.outcomes, will.outcomes, strict=True)
    old_victims, new_victims = (
        {each.victim.pod.uid: each.victim for each in run.preemptions} for run in (was, will)
    )
    return Difference(
        waiting=len(waiting),
        running=len(running),
        moves=[Move(one, other) for one, other in pairs if one.node != other.node],
        refusals=refusals,
        evicted=[each for uid, each in new_victims.items() if uid not in old_victims],
        spared=[each for uid, each in old_victims.items() if uid not in new_victims],
    )


class _Inspector:
    """Holds running pods to a bundle's own filters. Kubernetes' are the same in every bundle."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._describer = ValueDescriber(engine.store.bundle.sources)
        self._masks = Memo(1024)
        self._gang = cache(self._gang_facts)

    def objections(self, pod: Pod) -> list[Cause]:
        engine, cluster = self._engine, self._engine.cluster
        assigned = cluster.placed(pod.uid)
        assert assigned is not None
        attempt = Attempt(pod, engine.placer.actual, engine.store.now, self._gang(assigned.gang))
        rules = [
            rule for rule in engine.store.bundle.rules_for(attempt).filters if not rule.builtin
        ]
        with cluster.transaction():
            if any(rule.rule.expr.reads & _COUNTS_PODS for rule in rules):
                cluster.unplace(pod.uid)
            fresh = attempt.seeing(attempt.view)
            return list(self._failing(rules, fresh, cluster.nodes.row_of[assigned.node]))

    def _failing(self, rules: list[PolicyFilter], attempt: Attempt, row: int) -> Iterator[Cause]:
        for rule in rules:
            if not self._passes(rule, attempt, row):
                yield Cause(rule.name, why_filtered(rule, self._describer, attempt, row))

    def _passes(self, rule: PolicyFilter, attempt: Attempt, row: int) -> bool:
        if rule.rule.expr.reads & _COUNTS_PODS:
            return bool(passing(attempt, [rule])[row])
        key: Hashable = (rule, rule.inputs(attempt))
        return bool(self._masks.get(key, lambda: passing(attempt, [rule]))[row])

    def _gang_facts(self, name: str | None) -> GangFacts:
        gang = self._engine.store.gangs.get(name)
        return gang.status(self._engine.cluster).facts if gang else NO_GANG
