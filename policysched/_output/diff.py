"""The output of `diff`."""

from typing import Self

from msgspec import UNSET, UnsetType

from policysched import _simulator
from policysched._engine import DuePod
from policysched._output.base import Output
from policysched._output.parts import (
    Cover,
    Device,
    Placement,
    Preemption,
    Refusal,
    borrowing,
    devices,
)


class Compared(Output):
    waiting: int
    running: int


class Outcome(Output):
    node: str | None
    reason: str | None
    message: str | None
    devices: list[Device] | UnsetType

    @classmethod
    def of(cls, found: _simulator.Outcome) -> Self:
        return cls(found.node, found.reason, found.message, devices(found.devices))


class Move(Output):
    namespace: str
    name: str
    change: str
    old: Outcome
    new: Outcome

    @classmethod
    def of(cls, move: _simulator.Move) -> Self:
        pod = move.new.pod
        return cls(pod.namespace, pod.name, move.change, Outcome.of(move.old), Outcome.of(move.new))


class RefusedPod(Output):
    namespace: str
    name: str
    node: str
    causes: list[Refusal]

    @classmethod
    def of(cls, found: _simulator.RefusedPod) -> Self:
        pod = found.pod
        return cls(pod.namespace, pod.name, pod.node_name, [Refusal(*e) for e in found.causes])


class Exposure(Output):
    queue: str | None
    borrowing: bool | None
    pool: str | None
    cover: Cover | None
    protected: bool

    @classmethod
    def of(cls, found: _simulator.Exposure) -> Self:
        standing, cover = found.standing, Cover.of(found.standing)
        return cls(standing.queue, borrowing(standing), standing.pool, cover, found.is_protected)


class StandingChange(Output):
    namespace: str
    name: str
    node: str
    old: Exposure
    new: Exposure

    @classmethod
    def of(cls, change: _simulator.StandingChange) -> Self:
        pod, old, new = change.pod, Exposure.of(change.old), Exposure.of(change.new)
        return cls(pod.namespace, pod.name, pod.node_name, old, new)


class DiffOutput(Output):
    compared: Compared
    waiting: list[Move]
    running: list[RefusedPod]
    preempted: list[Placement | Preemption]
    spared: list[Placement | Preemption]
    due: list[DuePod] | UnsetType
    standings: list[StandingChange] | UnsetType

    @classmethod
    def of(cls, difference: _simulator.Difference) -> Self:
        def victim(found: _simulator.Preemption) -> Placement | Preemption:
            told = Preemption.of(found, has_queues=difference.has_queues)
            return Placement.of(found.victim) if told.cause is UNSET else told

        standings = list(map(StandingChange.of, difference.standings))
        return cls(
            compared=Compared(difference.waiting, difference.running),
            waiting=list(map(Move.of, difference.moves)),
            running=list(map(RefusedPod.of, difference.refused)),
            preempted=list(map(victim, difference.evicted)),
            spared=list(map(victim, difference.spared)),
            due=difference.due or UNSET,
            standings=standings if difference.has_queues or standings else UNSET,
        )
