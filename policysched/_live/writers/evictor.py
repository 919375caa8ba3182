"""Deletes the victims of a preemption."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

from policysched._engine import Evict, Placement
from policysched._kube import Client, KubeError, StatusError, delete_pod, mark_preempted, reread_pod
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.retries import with_retries
from policysched._model import Pod

log = logging.getLogger(__name__)

_WORKERS = 16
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
        await asyncio.gather(*(self._work() for _ in range(_WORKERS)))

    async def drain(self) -> None:
        await self._queue.join()

    async def _work(self) -> None:
        while True:
            victim, preemptor = await self._queue.get()
            try:
                await self._delete(victim, preemptor)
            except KubeError as error:
                log.warning("cannot preempt %s: %s", victim.pod.full_name, error)
                self._failed(victim.pod.uid)
            self._queue.task_done()

    @with_retries
    async def _delete(self, victim: Placement, preemptor: Pod) -> None:
        pod = victim.pod
        try:
            await mark_preempted(self._client, pod, preemptor.spec.scheduler_name)
            await delete_pod(self._client, pod)
        except StatusError as error:
            if error.status not in _SIGNS_OF_A_POD_GONE or await reread_pod(self._client, pod):
                raise
            return
        log.info("preempted %s on %s for %s", pod.full_name, victim.node, preemptor.full_name)
        self._reporter.preempted(pod, victim.node, preemptor)
