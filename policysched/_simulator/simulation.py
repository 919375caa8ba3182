"""Drives the engine over a fixed set of objects, playing the API server's part at once."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import (
    Bind,
    Decision,
    Engine,
    Evict,
    Fault,
    Placement,
    Reason,
    Settings,
    Wait,
)
from policysched._model import Object, Pod

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where a pod that was unbound in the input went, or why it waits."""

    pod: Pod
    node: str | None
    reason: str | None = None
    message: str | None = None
    rules: tuple[str, ...] = ()  # those that refused some node


@dataclass(frozen=True, slots=True)
class Preemption:
    victim: Placement
    preemptor: Pod


@dataclass(frozen=True, slots=True)
class Simulation:
    outcomes: list[Outcome]  # in the order of the input
    preemptions: list[Preemption]
    placements: tuple[Placement, ...] = ()  # in the order in which they were decided


def start_engine(
    bundle: Bundle, objects: Iterable[Object], now: float, settings: Settings | None = None
) -> Engine:
    """An engine that knows the objects and has decided nothing. By default every pod is its own."""
    engine = Engine(bundle, settings or Settings(scheduler_names=None), now)
    for each in sorted(objects, key=lambda each: isinstance(each, Pod)):
        engine.upsert(each)
    return engine


def unbound_pods(objects: Iterable[Object]) -> list[Pod]:
    return [
        each
        for each in objects
        if isinstance(each, Pod) and not (each.node_name or each.finished or each.terminating)
    ]


def simulate(
    engine: Engine, pods: Iterable[Pod], progress: Callable[[int], None] = lambda decided: None
) -> Simulation:
    """Run until nothing more can be decided, and report on `pods`. The clock stands still."""
    outcomes: dict[str, Outcome] = {}
    preemptions: list[Preemption] = []
    placements: list[Placement] = []
    while (decisions := engine.step()) is not None:
        for decision in decisions:
            outcomes.update((each.pod.uid, each) for each in _carry_out(decision, engine))
            if isinstance(decision, Evict):
                preemptions += [Preemption(each, decision.preemptor) for each in decision.victims]
            elif isinstance(decision, Bind):
                placements += decision.placements
        progress(len(outcomes))
    reported = [outcomes.get(pod.uid) or _untried(pod) for pod in pods]
    return Simulation(reported, preemptions, tuple(placements))


def _carry_out(decision: Decision, engine: Engine) -> list[Outcome]:
    match decision:
        case Bind(placements):
            for each in placements:
                engine.upsert(replace(each.pod, node_name=each.node, nominated_node=""))
            return [Outcome(each.pod, each.node) for each in placements]
        case Wait(pod, reason, message):
            return [Outcome(pod, None, reason.value, message, decision.rules)]
        case Fault(pod, error):
            log.error("internal error for pod %s", pod.full_name, exc_info=error)
            return []
        case Evict(victims, preemptor):
            for each in victims:
                engine.remove(Pod.kind, each.pod.uid)
            message = f"preempted to make room for {preemptor.full_name}"
            return [Outcome(each.pod, None, "Preempted", message) for each in victims]


def _untried(pod: Pod) -> Outcome:
    if pod.gated:
        return Outcome(pod, None, Reason.GATED.value, "it is held by its spec.schedulingGates")
    return Outcome(pod, None, Reason.ERROR.value, "the engine gave no decision for it")
