"""Schedules every waiting pod of a simulated cluster, and collects what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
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
from policysched._model import NO_QUEUE, ClusterReader, Pod, Result, Standing, devices_among
from policysched._simulator.cluster import SimulatedCluster
from policysched._simulator.pools import PoolStatus, pool_statuses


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
    # These three are as they are at the end.
    queues: list[QueueStatus] | None  # None if the bundle has no queues
    pools: list[PoolStatus]
    # By UID, if the bundle has queues or pools. A pod's pool is its node's, and None if it waits.
    standings: Mapping[str, Standing]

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
    queues = engine.what_if().queues().queues if engine.bundle.has_queues else None
    pools = pool_statuses(engine)
    standings = dict(_standings(engine.cluster, queues or ())) if queues or pools else {}
    return Simulation(reported, preemptions, placements, queues, pools, standings)


def _standings(
    cluster: ClusterReader, queues: Iterable[QueueStatus]
) -> Iterator[tuple[str, Standing]]:
    for each in cluster.assigned_pods():
        yield each.pod.uid, each.standing._replace(pool=cluster.pools.of(each.node))
    for job in (job for queue in queues for job in queue.waiting.values()):
        yield from ((pod.uid, job.standing._replace(pool=None)) for pod in job.pods)


def _untried(pod: Pod) -> Outcome:
    if pod.gated:
        return Outcome(pod, None, Reason.GATED.value, GATED_MESSAGE)
    return Outcome(pod, None, Reason.ERROR.value, "the engine gave no decision for it")
