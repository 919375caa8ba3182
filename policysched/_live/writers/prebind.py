"""Holds back each bind until its allocations, such as its volumes, are written.

A gang is held whole. Members that the engine places later wait for the gang's first bind.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from policysched._engine import Bind, Engine, Placement, Reason, Wait
from policysched._live.feeds.signals import Signals
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._model import Allocation, Node

_TIMEOUT_SECONDS = 600
_SECONDS_BEFORE_SAYING_WHY = 5.0
_A_contra = TypeVar("_A_contra", bound=Allocation, contravariant=True)


class PreBindError(Exception):
    """Why the pods of a held bind must be placed afresh."""


class AllocationWriter(Protocol[_A_contra]):
    """Writes one type of allocation. `write` and `check` fail with `PreBindError`."""

    activity: str  # as in "binding volumes failed"
    reason: Reason  # of the pods that wait for it
    outcome: str  # as in "until the claim is bound"

    def describe(self, allocation: _A_contra) -> str:
        """The object that a pod waits for, as in "claim default/data"."""

    async def write(self, allocation: _A_contra) -> None:
        """Returns once the watches show that the allocation has taken effect."""

    def check(self, allocation: _A_contra, node: Node) -> None:
        """Verifies, just before the bind, that what was written can be used on the node."""


@dataclass(slots=True)
class _Held:
    bind: Bind
    attempt_started: float
    after: "_Held | None"  # the gang's first bind, if that is still held
    unwritten: list[Allocation]
    failure: asyncio.Future[str] = field(default_factory=asyncio.Future)  # empty for success
    notice: asyncio.TimerHandle = field(init=False)

    @property
    def namespace(self) -> str:
        return self.bind.placements[0].pod.namespace

    def awaited(self) -> Allocation:
        if self.after and not self.unwritten:
            return self.after.awaited()
        return (self.unwritten or _allocations(self.bind))[0]


class PreBind:
    def __init__(
        self,
        engine: Engine,
        reporter: Reporter,
        signals: Signals,
        calls: FairQueue,  # which the writers use
        urgent: UrgentWork,
        writers: Mapping[Any, AllocationWriter[Any]],  # by the allocation's type
        bind: Callable[[Bind, float], None],
        abandon: Callable[[Sequence[str], str], None],
    ) -> None:
        self.withheld: set[str] = set()  # assumed pods for which no bind has been sent
        self._engine = engine
        self._reporter = reporter
        self._signals = signals
        self._calls = calls
        self._urgent = urgent
        self._writers = writers
        self._bind = bind
        self._abandon = abandon
        self._arrivals: asyncio.Queue[_Held] = asyncio.Queue()
        self._gangs: dict[str | None, _Held] = {}
        self._closed = False

    def submit(self, bind: Bind, attempt_started: float) -> None:
        after = self._gangs.get(self._engine.gang_of(bind.placements[0].pod.uid))
        if after is None and not any(each.allocations for each in bind.placements):
            self._bind(bind, attempt_started)
            return
        held = _Held(bind, attempt_started, after, _allocations(bind))
        if bind.gang is not None:
            self._gangs[bind.gang] = held
        for placement in bind.placements:
            self._reporter.stopped_waiting(placement.pod.uid)
            self.withheld.add(placement.pod.uid)
        self._arrivals.put_nowait(held)

    def close(self) -> None:
        """Binds nothing more. The next scheduler finds what was written, and keeps to it."""
        self._closed = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._hold(await self._arrivals.get()))

    async def _hold(self, held: _Held) -> None:
        bind, failure = held.bind, ""
        self._say_why_later(held)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await self._prepare(held)
        except* PreBindError as errors:
            failure = str(errors.exceptions[0])
        except* TimeoutError:
            writer, awaited = self._awaited(held)
            failure = f"{awaited} was not {writer.outcome} within {_TIMEOUT_SECONDS} s"
        finally:
            held.notice.cancel()
        if self._gangs.get(bind.gang) is held:
            del self._gangs[bind.gang]
        held.failure.set_result(failure)
        uids = [each.pod.uid for each in bind.placements]
        if failure:
            self.withheld.difference_update(uids)
            self._abandon(uids, f"{self._awaited(held)[0].activity} failed: {failure}")
        elif not self._closed:
            self.withheld.difference_update(uids)
            self._bind(bind, held.attempt_started)
            if self._calls.waiting_in(held.namespace):
                self._urgent.note_progress()

    async def _prepare(self, held: _Held) -> None:
        placements = held.bind.placements
        if held.after and (failure := await asyncio.shield(held.after.failure)):
            raise PreBindError(failure)
        for placement in placements:
            self._node_of(placement)
        async with asyncio.TaskGroup() as tasks:
            watchers = [tasks.create_task(self._watch(each)) for each in placements]
            if writes := [tasks.create_task(self._write(held, each)) for each in held.unwritten]:
                await asyncio.wait(writes)
            for watcher in watchers:
                watcher.cancel()
        for placement in placements:
            node = self._node_of(placement)
            for allocation in placement.allocations:
                self._writers[type(allocation)].check(allocation, node)

    async def _write(self, held: _Held, allocation: Allocation) -> None:
        await self._writers[type(allocation)].write(allocation)
        held.unwritten.remove(allocation)

    async def _watch(self, placement: Placement) -> None:
        while self._node_of(placement):
            await self._signals.news_of(("Pod", placement.pod.uid), ("Node", placement.node))

    def _node_of(self, placement: Placement) -> Node:
        """Raises `PreBindError` if the pod can no longer be bound to it."""
        pod = self._engine.pod(placement.pod.uid)
        if pod is None or pod.terminating or pod.finished or pod.node_name:
            raise PreBindError(f"pod {placement.pod.full_name} no longer waits for a node")
        if (node := self._engine.cluster.nodes.get(placement.node)) is None:
            raise PreBindError(f"node {placement.node} was deleted")
        return node

    def _say_why_later(self, held: _Held) -> None:
        loop = held.failure.get_loop()
        held.notice = loop.call_later(_SECONDS_BEFORE_SAYING_WHY, self._say_why, held)

    def _say_why(self, held: _Held) -> None:
        if self._calls.is_draining(held.namespace, _SECONDS_BEFORE_SAYING_WHY):
            self._say_why_later(held)  # in a burst, telling each pod would double the writes
            return
        writer, awaited = self._awaited(held)
        for index, placement in enumerate(held.bind.placements):
            message = f"room is held on node {placement.node} until {awaited} is {writer.outcome}"
            wait = Wait(placement.pod, writer.reason, message, gang=held.bind.gang)
            self._reporter.waiting(wait, logged=index == 0)

    def _awaited(self, held: _Held) -> tuple[AllocationWriter[Any], str]:
        allocation = held.awaited()
        writer = self._writers[type(allocation)]
        return writer, writer.describe(allocation)


def _allocations(bind: Bind) -> list[Allocation]:
    """Without repeats, since members of a gang may share a claim."""
    return list(dict.fromkeys(each for placed in bind.placements for each in placed.allocations))
