"""`simulate`. Its JSON follows schema/simulate.schema.json."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from policysched._api import arguments
from policysched._api.cluster import Cluster, Json, Progress, ignore, objects_of, simulated
from policysched._api.documents import devices_json, in_cores_if_cpu, placement_json, standing_json
from policysched._api.policy import Policy, bundle_of

if TYPE_CHECKING:
    from policysched._explain import Explanation
    from policysched._model import Standing
    from policysched._simulator import Outcome, Preemption, Simulation, Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class PodOutcome:
    """The node that a pod gets, or the reason and the message with which it waits."""

    namespace: str
    name: str
    node: str | None
    reason: str | None
    message: str | None
    queue: str | None = None
    borrowing: bool | None = None  # None with no queue
    devices: tuple[str, ...] = ()  # each as DRIVER/POOL/NAME


class SimulateResult:
    """Where each unbound pod went, in the order of the input, and who was evicted for them."""

    def __init__(self, simulation: Simulation, usage: Usage) -> None:
        self._simulation = simulation
        self._usage = usage
        self.pods = tuple(
            pod_outcome(each, simulation.standing_of(each.pod)) for each in simulation.outcomes
        )
        self.preempted = tuple(each.victim.pod.full_name for each in simulation.preemptions)

    def to_dict(self) -> Json:
        """What `policysched simulate --format json` prints."""
        from policysched._simulator import group_waiting

        usage, has_queues = self._usage, self._simulation.queues is not None
        left_out = ("devices",) if has_queues else ("devices", "queue", "borrowing")
        return {
            "pods": [
                {key: value for key, value in asdict(each).items() if key not in left_out}
                | devices_json(outcome.devices)
                for each, outcome in zip(self.pods, self._simulation.outcomes, strict=True)
            ],
            "preempted": [
                preemption_json(each, has_queues=has_queues)
                for each in self._simulation.preemptions
            ],
            "allocation": [
                {
                    "resource": each.resource,
                    "requested": in_cores_if_cpu(each.resource, each.requested),
                    "allocatable": in_cores_if_cpu(each.resource, each.allocatable),
                }
                for each in usage.totals
            ],
            "gpus": {
                "allocatable": usage.gpus,
                "free": usage.free_gpus,
                "stranded": usage.stranded_gpus,
                "strandedByNode": {
                    each.node.name: each.stranded_gpus for each in usage.nodes if each.stranded_gpus
                },
            },
            "waiting": [
                {"count": len(group), "reason": group[0].reason, "message": group[0].message}
                for group in group_waiting(self._simulation.outcomes)
            ],
        }

    def __repr__(self) -> str:
        placed = sum(each.node is not None for each in self.pods)
        waiting, preempted = len(self.pods) - placed, len(self.preempted)
        return f"<SimulateResult placed={placed} waiting={waiting} preempted={preempted}>"


def simulate(
    cluster: Cluster,
    *,
    policy: Policy | None = None,
    gpu_drivers: str | Iterable[str] = (),
    progress: Progress | None = None,
) -> SimulateResult:
    """Place every unbound pod, as `policysched simulate` does.

    Without a `policy`, nodes are ranked as kube-scheduler ranks them. `progress` is called with
    the number of pods decided so far.
    """
    from policysched._simulator import measure_usage, simulate

    played = simulated(cluster, bundle_of(policy), arguments.settings(gpu_drivers=gpu_drivers))
    simulation = simulate(played, progress or ignore)
    return SimulateResult(simulation, measure_usage(played.engine, objects_of(cluster)))


def pod_outcome(found: Outcome | Explanation, standing: Standing) -> PodOutcome:
    return PodOutcome(
        namespace=found.pod.namespace,
        name=found.pod.name,
        node=found.node,
        reason=found.reason,
        message=found.message,
        devices=tuple(str(each.device) for each in found.devices),
        **standing_json(standing),
    )


def preemption_json(preemption: Preemption, *, has_queues: bool) -> Json:
    victim, preemptor = preemption.victim, preemption.preemptor
    document = placement_json(victim)
    document["preemptor"] = {"namespace": preemptor.namespace, "name": preemptor.name}
    if has_queues:
        document["preemptor"]["queue"] = preemption.queue
        document |= {"queue": victim.queue, "cause": preemption.cause.value}
    return document
