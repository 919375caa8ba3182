"""Runs API calls so that one namespace's slow calls cannot hold up another's.

Namespaces take turns. Each may run half as many calls as there are free slots, which for a lone
namespace comes to `width`. Calls that hang therefore take a shrinking share and leave slots free,
and no timer has to decide which calls are hanging.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

# Returns None when it is done, or the seconds after which to run it again.
Job = Callable[[], Awaitable[float | None]]


@dataclass(slots=True)
class _Lane:
    namespace: str
    waiting: list[tuple[int, int, Job]] = field(default_factory=list)  # a heap
    running: int = 0
    advanced_at: float = -math.inf  # when a job last ended


_Turn = tuple[_Lane, int, Job]


class FairQueue:
    def __init__(self, width: int) -> None:
        self._shared_slots = 3 * width
        self._all_slots = 4 * width  # the rest are for namespaces that have nothing running
        self._lanes: dict[str, _Lane] = {}
        self._rotation: deque[_Lane] = deque()  # the lanes in which jobs wait
        self._serials = itertools.count()
        self._running = 0
        self._unfinished = 0
        self._tasks: asyncio.TaskGroup | None = None
        self._empty = asyncio.Event()
        self._empty.set()

    def __len__(self) -> int:
        """The jobs that wait, run, or are due to run again."""
        return self._unfinished

    def waiting_in(self, namespace: str) -> int:
        lane = self._lanes.get(namespace)
        return len(lane.waiting) if lane else 0

    def is_draining(self, namespace: str, seconds: float) -> bool:
        """Whether jobs wait only for their turn: one ahead of them has ended this recently."""
        lane = self._lanes.get(namespace)
        return bool(lane and lane.waiting and time.monotonic() - lane.advanced_at < seconds)

    def put(self, namespace: str, job: Job, priority: int = 0) -> None:
        """Within a namespace, jobs start by priority and then in the order of arrival."""
        self._unfinished += 1
        self._empty.clear()
        self._enqueue(namespace, job, -priority)

    @asynccontextmanager
    async def slot(self, namespace: str, priority: int = 0) -> AsyncIterator[None]:
        """Waits for a turn, for a caller that makes the call itself."""
        granted, finished = asyncio.Event(), asyncio.Event()

        async def occupy() -> None:
            granted.set()
            await finished.wait()

        self.put(namespace, occupy, priority)
        try:
            await granted.wait()
            yield
        finally:
            finished.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            try:
                self._start_workers()
                await asyncio.Future()
            finally:
                self._tasks = None

    async def drain(self) -> None:
        await self._empty.wait()

    def _enqueue(self, namespace: str, job: Job, rank: int) -> None:
        lane = self._lanes.get(namespace) or self._lanes.setdefault(namespace, _Lane(namespace))
        heapq.heappush(lane.waiting, (rank, next(self._serials), job))
        if len(lane.waiting) == 1:
            self._rotation.append(lane)
            self._start_workers()

    def _start_workers(self) -> None:
        while self._tasks and (turn := self._next_turn()):
            self._tasks.create_task(self._work(turn))

    def _next_turn(self) -> _Turn | None:
        if self._running >= self._all_slots:
            return None
        free = self._shared_slots - self._running
        for _ in range(len(self._rotation)):  # it skips only lanes with a job running, so few
            lane = self._rotation[0]
            self._rotation.rotate(-1)
            if not lane.running or 2 * lane.running < free:
                rank, _, job = heapq.heappop(lane.waiting)
                if not lane.waiting:
                    self._rotation.pop()
                lane.running += 1
                self._running += 1
                return lane, rank, job
        return None

    async def _work(self, turn: _Turn | None) -> None:
        while turn:
            lane, rank, job = turn
            delay = await job()
            lane.running -= 1
            lane.advanced_at = time.monotonic()
            self._running -= 1
            if not (lane.running or lane.waiting):
                del self._lanes[lane.namespace]
            if delay is None:
                self._unfinished -= 1
                if not self._unfinished:
                    self._empty.set()
            else:
                loop = asyncio.get_running_loop()
                loop.call_later(delay, self._enqueue, lane.namespace, job, rank)
            turn = self._next_turn()
            self._start_workers()
