"""Deletes the victims of a preemption."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

from policysched._engine import Evict, Placement
from policysched._kube import (
    Client,
    KubeError,
    StatusError,
    delete_pod,
    mark_preempted,
    reread_pod,
    retry_delay,
)
from policysched._live.writers.reporter import Reporter
from policysched._model import Pod

log = logging.getLogger(__name__)

_WORKERS = 16
_TRIES = 5
_SIGNS_OF_A_POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class Evictor:
    def __init__(self, client: Client, reporter: Reporter, failed: Callable[[str], None]) -> None:
        self._client = client
        self._reporter = reporter
        self._failed = failed
        self._queue: asyncio.Queue[tuple[Placement, Pod]] = asyncio.Queue()

    def submit(self, evict: Evict) -> None:
        for victim in evict.victims:
            self._queue.put_nowait((victim, evict.preemptor))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(self._work())

    async def drain(self) -> None:
        await self._queue.join()

    async def _work(self) -> None:
        while True:
            await self._evict(*await self._queue.get())
            self._queue.task_done()

    async def _evict(self, victim: Placement, preemptor: Pod) -> None:
        pod = victim.pod
        for tries in range(1, _TRIES + 1):
            try:
                await self._delete(victim, preemptor)
            except KubeError as error:
                if error.transient and tries < _TRIES:
                    await asyncio.sleep(retry_delay(tries, error))
                    continue
                log.warning("cannot preempt %s/%s: %s", pod.namespace, pod.name, error)
                self._failed(pod.uid)
            return

    async def _delete(self, victim: Placement, preemptor: Pod) -> None:
        pod = victim.pod
        try:
            await mark_preempted(self._client, pod, preemptor.spec.scheduler_name)
            await delete_pod(self._client, pod)
        except StatusError as error:
            if error.status not in _SIGNS_OF_A_POD_GONE:
                raise
            if await reread_pod(self._client, pod) is not None:
                raise
            return
        log.info(
            "preempted %s/%s on %s for %s/%s",
            *(pod.namespace, pod.name, victim.node, preemptor.namespace, preemptor.name),
        )
        self._reporter.preempted(pod, victim.node, preemptor)
