"""`simulate`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from policysched._api import arguments
from policysched._api.cluster import Cluster, Progress, ignore, objects_of, simulated
from policysched._api.policy import Policy, bundle_of

if TYPE_CHECKING:
    from policysched._explain import Explanation
    from policysched._model import Standing
    from policysched._simulator import Outcome, Simulation, Usage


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
    pool: str | None = None  # of `node`


class SimulateResult:
    """Where each unbound pod went, in the order of the input, and who was evicted for them."""

    def __init__(self, simulation: Simulation, usage: Usage) -> None:
        self._simulation = simulation
        self._usage = usage
        standings = ((each, simulation.standing_of(each.pod)) for each in simulation.outcomes)
        self.pods = tuple(pod_outcome(each, at, at.pool) for each, at in standings)
        self.preempted = tuple(each.victim.pod.full_name for each in simulation.preemptions)
        self.causes = tuple(each.cause.value for each in simulation.preemptions)
        self.destinations = tuple(each.victim.destination for each in simulation.preemptions)

    def to_dict(self) -> dict[str, Any]:
        """What `policysched simulate --format json` prints."""
        from policysched._output.simulate import SimulateOutput

        return SimulateOutput.of(self._simulation, self._usage).to_dict()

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


def pod_outcome(found: Outcome | Explanation, standing: Standing, pool: str | None) -> PodOutcome:
    from policysched._output.parts import borrowing

    return PodOutcome(
        namespace=found.pod.namespace,
        name=found.pod.name,
        node=found.node,
        reason=found.reason,
        message=found.message,
        devices=tuple(str(each.device) for each in found.devices),
        queue=standing.queue,
        borrowing=borrowing(standing),
        pool=pool,
    )
