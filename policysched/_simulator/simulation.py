"""Schedules every waiting pod of a simulated cluster, and collects what became of each."""

from collections.abc import Callable
from dataclasses import dataclass

from policysched._engine import Bind, Evict, Placement, Reason, Wait
from policysched._model import Pod
from policysched._simulator.cluster import SimulatedCluster


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where a pod that was unbound in the input went, or why it waits."""

    pod: Pod
    node: str | None
    reason: str | None = None
    message: str | None = None
    rules: tuple[str, ...] = ()  # the filters that refused at least one node


@dataclass(frozen=True, slots=True)
class Preemption:
    victim: Placement
    preemptor: Pod


@dataclass(frozen=True, slots=True)
class Simulation:
    outcomes: list[Outcome]  # in the order of the input
    preemptions: list[Preemption]
    placements: list[Placement]  # in the order in which they were decided


def simulate(
    cluster: SimulatedCluster, progress: Callable[[int], None] = lambda decided: None
) -> Simulation:
    outcomes: dict[str, Outcome] = {}  # the latest for each pod
    preemptions: list[Preemption] = []
    placements: list[Placement] = []
    for decision in cluster.schedule():
        match decision:
            case Bind(bound):
                placements += bound
                outcomes.update((each.pod.uid, Outcome(each.pod, each.node)) for each in bound)
            case Wait(pod, reason, message):
                outcomes[pod.uid] = Outcome(pod, None, reason.value, message, decision.rules)
            case Evict(victims, preemptor):
                message = f"preempted to make room for {preemptor.full_name}"
                for each in victims:
                    preemptions.append(Preemption(each, preemptor))
                    outcomes[each.pod.uid] = Outcome(each.pod, None, "Preempted", message)
        progress(len(outcomes))
    reported = [outcomes.get(pod.uid) or _untried(pod) for pod in cluster.submitted]
    return Simulation(reported, preemptions, placements)


def _untried(pod: Pod) -> Outcome:
    if pod.gated:
        return Outcome(pod, None, Reason.GATED.value, "it is held by its spec.schedulingGates")
    return Outcome(pod, None, Reason.ERROR.value, "the engine gave no decision for it")
