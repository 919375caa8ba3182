"""`simulate`. Its JSON follows schema/simulate.schema.json."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from policysched._api.cluster import Cluster, Json, Progress, ignore, objects_of
from policysched._api.policy import Policy, bundle_of

if TYPE_CHECKING:
    from policysched._engine import Placement
    from policysched._explain import Explanation
    from policysched._simulator import Outcome, Simulation, Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class PodOutcome:
    """The node that a pod gets, or the reason and the message with which it waits."""

    namespace: str
    name: str
    node: str | None
    reason: str | None
    message: str | None


class SimulateResult:
    """Where each unbound pod went, in the order of the input, and who was evicted for them."""

    def __init__(self, simulation: Simulation, usage: Usage) -> None:
        self._simulation = simulation
        self._usage = usage
        self.pods = tuple(map(pod_outcome, simulation.outcomes))
        self.preempted = tuple(each.victim.pod.full_name for each in simulation.preemptions)

    def to_dict(self) -> Json:
        """What `policysched simulate --format json` prints."""
        from policysched._simulator import group_waiting

        usage = self._usage
        return {
            "pods": [asdict(each) for each in self.pods],
            "preempted": [
                placement_json(each.victim)
                | {
                    "preemptor": {
                        "namespace": each.preemptor.namespace,
                        "name": each.preemptor.name,
                    }
                }
                for each in self._simulation.preemptions
            ],
            "allocation": [
                {
                    "resource": each.resource,
                    "requested": _in_cores_if_cpu(each.resource, each.requested),
                    "allocatable": _in_cores_if_cpu(each.resource, each.allocatable),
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
    cluster: Cluster, *, policy: Policy | None = None, progress: Progress | None = None
) -> SimulateResult:
    """Place every unbound pod, as `policysched simulate` does.

    Without a `policy`, nodes are ranked as kube-scheduler ranks them. `progress` is called with
    the number of pods decided so far.
    """
    from policysched._simulator import SimulatedCluster, measure_usage, simulate

    objects = objects_of(cluster)
    simulated = SimulatedCluster(bundle_of(policy), objects, cluster.now.timestamp())
    simulation = simulate(simulated, progress or ignore)
    return SimulateResult(simulation, measure_usage(simulated.engine.cluster, objects))


def pod_outcome(found: Outcome | Explanation) -> PodOutcome:
    return PodOutcome(
        namespace=found.pod.namespace,
        name=found.pod.name,
        node=found.node,
        reason=found.reason,
        message=found.message,
    )


def placement_json(placement: Placement) -> Json:
    pod = placement.pod
    return {"namespace": pod.namespace, "name": pod.name, "node": placement.node}


def _in_cores_if_cpu(resource: str, units: int) -> float:
    return units / 1000 if resource == "cpu" else units
