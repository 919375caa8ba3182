"""Watches the kinds that only `pod.workload` needs, for as long as the bundle in force reads it."""

import asyncio

from policysched._compiler import Bundle
from policysched._kube import Client, Reflector
from policysched._live.feeds.availability import Availability
from policysched._live.feeds.feed import Feed
from policysched._live.scheduler import Scheduler
from policysched._model import KINDS

_KINDS = [kind for kind in KINDS.values() if kind.on_demand]


class WorkloadFeeds:
    def __init__(self, client: Client, scheduler: Scheduler, availability: Availability) -> None:
        self.reflectors: list[Reflector] = []
        self._client = client
        self._scheduler = scheduler
        self._availability = availability
        self._tasks: list[asyncio.Task[None]] = []
        self._started = asyncio.Event()

    def follow(self, bundle: Bundle) -> None:
        """A new feed pauses the scheduler at once, so no decision sees half of the workloads."""
        if bundle.reads_workloads and not self.reflectors:
            feeds = (Feed(kind, self._scheduler, self._availability) for kind in _KINDS)
            self.reflectors = [Reflector(self._client, feed.resource, feed) for feed in feeds]
            self._started.set()
        elif self.reflectors and not bundle.reads_workloads:
            while self._tasks:
                self._tasks.pop().cancel()
            self.reflectors = []
            for kind in _KINDS:
                self._scheduler.engine.retain(kind.name, ())
                self._availability.forget(kind.name)

    async def run(self, nodes: Reflector) -> None:
        await nodes.until_listed()  # a wrong address or token is then one error
        async with asyncio.TaskGroup() as group:
            while True:
                await self._started.wait()
                self._started.clear()
                self._tasks = [
                    group.create_task(each.run(fail_at_start=False)) for each in self.reflectors
                ]
