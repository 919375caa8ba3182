"""Schedules every waiting pod of a simulated cluster, and collects what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from policysched._engine import (
    GATED_MESSAGE,
    Bind,
    Cause,
    DuePod,
    Evict,
    Expel,
    Placement,
    QueueStatus,
    Reason,
    Release,
    Wait,
)
from policysched._model import NO_QUEUE, ClusterReader, Pod, Result, Standing, devices_among
from policysched._simulator.cluster import SimulatedCluster, victims_of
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
    cause: Cause
    preemptor: Pod | None = None
    queue: str | None = None  # the preemptor's
    rule: str | None = None  # this and `reason` are those of an expulsion
    reason: str | None = None

    @property
    def grounds(self) -> str:
        if self.preemptor:
            return f"for {self.preemptor.full_name}"
        if self.rule:
            return f"by {self.rule}" + (f": {self.reason}" if self.reason else "")
        return "as its gang never started"


@dataclass(frozen=True, slots=True)
class Simulation:
    outcomes: list[Outcome]  # in the order of the input
    preemptions: list[Preemption]
    placements: list[Placement]  # in the order in which they were decided
    # The rest are as they are at the end.
    due: list[DuePod]  # those that an `expel` rule is true of, and that are held back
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
            case Evict() | Expel() | Release():
                for gone in _preemptions(decision):
                    pod = gone.victim.pod
                    lead = "preempted to make room" if gone.preemptor else "evicted"
                    outcomes[pod.uid] = Outcome(pod, None, "Preempted", f"{lead} {gone.grounds}")
                    preemptions.append(gone)
                    if gone.victim.destination:
                        cluster.create_again(pod)
        progress(len(outcomes))
    reported = [outcomes.get(pod.uid) or _untried(pod) for pod in cluster.submitted]
    engine = cluster.engine
    queues = engine.what_if().queues().queues if engine.bundle.has_queues else None
    pools = pool_statuses(engine)
    standings = dict(_standings(engine.cluster, queues or ())) if queues or pools else {}
    return Simulation(
        reported, preemptions, placements, engine.due_pods(), queues, pools, standings
    )


def _preemptions(decision: Evict | Expel | Release) -> Iterator[Preemption]:
    for victim, cause in victims_of(decision):
        match decision:
            case Evict():
                yield Preemption(victim, cause, decision.preemptor, decision.queue)
            case Expel():
                yield Preemption(victim, cause, rule=decision.rule, reason=decision.reason)
            case Release():
                yield Preemption(victim, cause)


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
