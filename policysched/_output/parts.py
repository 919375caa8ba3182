"""The parts that several commands' outputs share. Amounts of CPU are in cores."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from msgspec import UNSET, UnsetType

from policysched import _engine, _simulator
from policysched._language import Span
from policysched._model import AssignedPod, QueueSpec, Result, Standing, instant, split_pool
from policysched._output.base import Output

Amounts = dict[str, float]


class Placement(Output):
    namespace: str
    name: str
    node: str

    @classmethod
    def of(cls, placed: _engine.Placement | AssignedPod) -> Self:
        return cls(placed.pod.namespace, placed.pod.name, placed.node)


class Device(Output):
    driver: str
    pool: str
    name: str
    request: str
    consumed: dict[str, float] | None  # None unless the pod gets only a share


class Refusal(Output):
    rule: str
    detail: str


class Declaration(Output):
    name: str
    file: str
    line: int


class Cover(Output):
    queue: str
    kind: Literal["guarantee", "fairShare"]

    @classmethod
    def of(cls, standing: Standing) -> Self | None:
        cover = standing.coverage
        return cls(cover.queue, "fairShare" if cover.is_share else "guarantee") if cover else None


class PoolStanding(Output):
    pool: str | None
    borrowing: bool
    cover: Cover | None
    may_reclaim: bool

    @classmethod
    def of(cls, found: _engine.PoolStanding) -> Self:
        standing = found.standing
        return cls(found.pool, bool(standing.borrowing), Cover.of(standing), found.may_reclaim)


class Pool(Output):
    name: str | None
    file: str | None
    line: int | None
    nodes: int
    gpus: int
    gpus_in_queues: float
    gpus_outside_queues: float

    @classmethod
    def of(cls, pool: _simulator.PoolStatus) -> Self:
        held = pool.gpus_in_queues, pool.gpus_outside_queues
        return cls(pool.name, *source(pool.span), pool.nodes, pool.gpus, *held)


class QueueSettings(Output, kw_only=True):
    declaration: Declaration | None
    parent: str | None
    guarantee: Amounts
    keep: Amounts
    limit: Amounts
    priority: float | None
    weight: float | None
    half_life_seconds: float | None


class Hold(Output):
    gang: str  # or the lone pod that holds the room
    is_gang: bool
    nodes: list[str]
    latest_start: str | None

    @classmethod
    def of(cls, hold: _engine.HeldRoom) -> Self:
        start = None if hold.latest_start is None else instant(hold.latest_start)
        return cls(hold.holder.name, hold.holder.is_gang, list(hold.nodes), start)


class Victim(Output):
    namespace: str
    name: str
    node: str
    queue: str | None
    borrowing: bool | None
    pool: str | None
    cover: Cover | None
    cause: _engine.Cause
    destination: str | UnsetType

    @classmethod
    def of(cls, victim: _engine.Victim) -> Self:
        pod, standing = victim.assigned.pod, victim.assigned.standing
        return cls(
            namespace=pod.namespace,
            name=pod.name,
            node=victim.assigned.node,
            queue=standing.queue,
            borrowing=borrowing(standing),
            pool=standing.pool,
            cover=Cover.of(standing),
            cause=victim.cause,
            destination=victim.destination or UNSET,
        )


class Preemptor(Output):
    namespace: str
    name: str
    queue: str | UnsetType | None


class Preemption(Output):
    """Without queues, the usual cause is left out."""

    namespace: str
    name: str
    node: str
    preemptor: Preemptor | None
    queue: str | UnsetType | None
    cause: _engine.Cause | UnsetType
    destination: str | UnsetType
    rule: str | UnsetType
    reason: str | UnsetType

    @classmethod
    def of(cls, found: _simulator.Preemption, *, has_queues: bool) -> Self:
        victim, preemptor = found.victim, None
        if pod := found.preemptor:
            preemptor = Preemptor(pod.namespace, pod.name, found.queue if has_queues else UNSET)
        return cls(
            namespace=victim.pod.namespace,
            name=victim.pod.name,
            node=victim.node,
            preemptor=preemptor,
            queue=victim.queue if has_queues else UNSET,
            cause=found.cause if has_queues or found.cause is not _engine.Cause.PRIORITY else UNSET,
            destination=victim.destination or UNSET,
            rule=found.rule or UNSET,
            reason=found.reason or UNSET,
        )


def devices(results: Sequence[Result]) -> list[Device] | UnsetType:
    def device(result: Result) -> Device:
        consumed = {name: each / 1000 for name, each in (result.consumed or {}).items()}
        return Device(*result.device, request=result.request, consumed=consumed or None)

    return list(map(device, results)) or UNSET


def borrowing(standing: Standing) -> bool | None:
    return None if standing.queue is None else bool(standing.borrowing)


def source(span: Span | None) -> tuple[str | None, int | None]:
    return (span.file, span.line) if span else (None, None)


def settings(spec: QueueSpec | None, span: Span | None) -> dict[str, Any]:
    """The fields of `QueueSettings`."""
    return {
        "declaration": Declaration(spec.name, span.file, span.line) if spec and span else None,
        "parent": spec.parent if spec else None,
        "guarantee": amounts(spec.guarantee) if spec else {},
        "keep": amounts(spec.keep) if spec else {},
        "limit": amounts(spec.limit) if spec else {},
        "priority": spec.priority if spec else None,
        "weight": spec.weight if spec else None,
        "half_life_seconds": spec.half_life if spec else None,
    }


def amounts(by_resource: Mapping[str, float]) -> Amounts:
    return {resource: amount(resource, units) for resource, units in by_resource.items()}


def amount(resource: str, units: float) -> float:
    return units / 1000 if split_pool(resource)[0] == "cpu" else units
