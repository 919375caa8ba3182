"""The output of `simulate`."""

from typing import Self

from msgspec import UNSET, UnsetType

from policysched._engine import DuePod
from policysched._output.base import Output
from policysched._output.parts import (
    Cover,
    Device,
    Pool,
    Preemption,
    amount,
    borrowing,
    devices,
)
from policysched._simulator import Outcome, Simulation, Usage, group_waiting


class Pod(Output):
    namespace: str
    name: str
    node: str | None
    reason: str | None
    message: str | None
    queue: str | UnsetType | None
    borrowing: bool | UnsetType | None
    cover: Cover | UnsetType | None
    pool: str | UnsetType | None
    devices: list[Device] | UnsetType

    @classmethod
    def of(cls, outcome: Outcome, simulation: Simulation) -> Self:
        standing, has_queues = simulation.standing_of(outcome.pod), simulation.queues is not None
        return cls(
            namespace=outcome.pod.namespace,
            name=outcome.pod.name,
            node=outcome.node,
            reason=outcome.reason,
            message=outcome.message,
            queue=standing.queue if has_queues else UNSET,
            borrowing=borrowing(standing) if has_queues else UNSET,
            cover=Cover.of(standing) if has_queues else UNSET,
            pool=standing.pool if simulation.pools else UNSET,
            devices=devices(outcome.devices),
        )


class Allocation(Output):
    resource: str
    requested: float
    allocatable: float


class Gpus(Output):
    allocatable: float
    free: float
    stranded: float
    stranded_by_node: dict[str, float]


class WaitingGroup(Output):
    count: int
    reason: str
    message: str


class SimulateOutput(Output):
    pods: list[Pod]
    preempted: list[Preemption]
    due: list[DuePod] | UnsetType
    allocation: list[Allocation]
    gpus: Gpus
    pools: list[Pool] | UnsetType
    waiting: list[WaitingGroup]

    @classmethod
    def of(cls, simulation: Simulation, usage: Usage) -> Self:
        has_queues = simulation.queues is not None
        stranded = {e.node.name: e.stranded_gpus for e in usage.nodes if e.stranded_gpus}
        return cls(
            pods=[Pod.of(each, simulation) for each in simulation.outcomes],
            preempted=[Preemption.of(e, has_queues=has_queues) for e in simulation.preemptions],
            due=simulation.due or UNSET,
            allocation=[
                Allocation(
                    resource=each.resource,
                    requested=amount(each.resource, each.requested),
                    allocatable=amount(each.resource, each.allocatable),
                )
                for each in usage.totals
            ],
            gpus=Gpus(usage.gpus, usage.free_gpus, usage.stranded_gpus, stranded),
            pools=list(map(Pool.of, simulation.pools)) or UNSET,
            waiting=[
                WaitingGroup(len(group), group[0].reason or "", group[0].message or "")
                for group in group_waiting(simulation.outcomes)
            ],
        )
