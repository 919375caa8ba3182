"""Schedules every waiting pod of a simulated cluster, and collects what became of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from policysched._engine import (
    GATED_MESSAGE,
    Bind,
    Cause,
    Evict,
    Placement,
    QueueStatus,
    Reason,
    Wait,
)
from policysched._model import NO_QUEUE, Pod, Result, Standing, devices_among
from policysched._simulator.cluster import SimulatedCluster


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where a pod that was unbound in the input went, or why it waits."""

    pod: Pod
    node: str | None
    reason: str | None = None
    message: str | None = None
    rules: tuple[str, ...] = ()  # the filters that refused at least one node
    devices: tuple[Result, ...] = ()


@dataclass(frozen=True, slots=True)
class Preemption:
    victim: Placement
    preemptor: Pod
    cause: Cause
    queue: str | None  # the preemptor's


@dataclass(frozen=True, slots=True)
class Simulation:
    outcomes: list[Outcome]  # in the order of the input
    preemptions: list[Preemption]
    placements: list[Placement]  # in the order in which they were decided
    # These two are as they are at the end, if the bundle has queues.
    queues: list[QueueStatus] | None
    standings: Mapping[str, Standing]  # by UID, of the pods that run or wait

    def standing_of(self, pod: Pod) -> Standing:
        return self.standings.get(pod.uid, NO_QUEUE)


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
                for each in bound:
                    devices = devices_among(each.allocations)
                    outcomes[each.pod.uid] = Outcome(each.pod, each.node, devices=devices)
            case Wait(pod, reason, message):
                outcomes[pod.uid] = Outcome(pod, None, reason.value, message, decision.rules)
            case Evict(victims, preemptor):
                message = f"preempted to make room for {preemptor.full_name}"
                for each, cause in zip(victims, decision.causes, strict=True):
                    preemptions.append(Preemption(each, preemptor, cause, decision.queue))
                    outcomes[each.pod.uid] = Outcome(each.pod, None, "Preempted", message)
        progress(len(outcomes))
    reported = [outcomes.get(pod.uid) or _untried(pod) for pod in cluster.submitted]
    engine = cluster.engine
    if not engine.bundle.has_queues:
        return Simulation(reported, preemptions, placements, None, {})
    queues = engine.what_if().queues().queues
    standings = {each.pod.uid: each.standing for each in engine.cluster.assigned_pods()}
    jobs = (job for queue in queues for job in queue.waiting.values())
    standings |= {pod.uid: job.standing for job in jobs for pod in job.pods}
    return Simulation(reported, preemptions, placements, queues, standings)


def _untried(pod: Pod) -> Outcome:
    if pod.gated:
        return Outcome(pod, None, Reason.GATED.value, GATED_MESSAGE)
    return Outcome(pod, None, Reason.ERROR.value, "the engine gave no decision for it")
