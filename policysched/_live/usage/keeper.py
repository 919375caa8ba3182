"""Restores the queues' usage before a new leader decides, and then stores it at intervals."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime
from http import HTTPStatus

import tenacity

from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    KubeError,
    create_configmap,
    has_status,
    read_configmap,
    write_configmap,
)
from policysched._live.options import FromConfigMap
from policysched._live.scheduler import Scheduler
from policysched._live.usage import stored
from policysched._live.writers.messages import bounded
from policysched._live.writers.retries import with_retries

log = logging.getLogger(__name__)

_STORE_SECONDS = 30.0
_RESTORE_SECONDS = 5.0  # for which decisions wait

# Another shard may write between our read and our write.
_retry_conflicts = tenacity.retry(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error, KubeError) and has_status(error, HTTPStatus.CONFLICT)
    ),
    stop=tenacity.stop_after_attempt(5),
    wait=tenacity.wait_random(0, 0.2),
    reraise=True,
)


class UsageKeeper:
    """It makes no request while the bundle has no queues, and no failure of it stops decisions."""

    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        policies: FromConfigMap,
        scheduler_names: Collection[str],
    ) -> None:
        self._client = client
        self._scheduler = scheduler
        self._place = ConfigMapMetadata(policies.namespace, policies.name + stored.SUFFIX)
        self._names = scheduler_names
        self._is_restored = False
        self._problem = ""

    def __str__(self) -> str:
        return f"ConfigMap {self._place.namespace}/{self._place.name}"

    async def run(self) -> None:
        await self._scheduler.until_usage_is_needed()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._is_restored = False
                await self._try(self._read, _RESTORE_SECONDS)
                self._scheduler.stop_waiting_for_usage()
                storing = tasks.create_task(self._store_at_intervals())
                await self._scheduler.until_usage_is_needed()  # the queues went and came back
                storing.cancel()

    async def finish(self, seconds: float) -> None:
        if self._is_restored:
            await self._try(self._store, seconds)

    async def _store_at_intervals(self) -> None:
        while True:
            await self._try(self._store, _STORE_SECONDS)
            await asyncio.sleep(_STORE_SECONDS)

    async def _try(self, action: Callable[[], Awaitable[object]], seconds: float) -> None:
        if not self._scheduler.engine.bundle.has_queues:
            return
        try:
            async with asyncio.timeout(seconds):
                await action()
        except (KubeError, stored.UnknownFormatError, TimeoutError) as error:
            problem = bounded(str(error)) or f"no answer in {seconds:g} s"
            if problem != self._problem:
                log.warning("cannot keep the queues' usage in %s: %s", self, problem)
            self._problem = problem

    @with_retries
    async def _read(self) -> tuple[ConfigMap | None, list[stored.Entry]]:
        """The first read that succeeds restores the usage, so that none is overwritten unread."""
        configmap = await read_configmap(self._client, self._place.namespace, self._place.name)
        try:
            entries = stored.entries_in(configmap)
        except stored.DamagedError as error:
            log.warning("ignoring %s: %s", self, bounded(str(error)))
            entries = []
        if not self._is_restored and (usage := stored.combined(entries, self._names)):
            self._scheduler.engine_now().restore_usage(*usage)
            log.info("restored the usage of %d queues from %s", len(usage.means), self)
        self._is_restored = True
        return configmap, entries

    @_retry_conflicts
    async def _store(self) -> None:
        if self._is_restored and self._client.permit.dry_run:
            return
        before, entries = await self._read()
        if self._client.permit.dry_run or not self._scheduler.engine.bundle.has_queues:
            return
        means = self._scheduler.engine_now().usage()
        metadata = before.metadata if before else self._place
        after = stored.build_configmap(metadata, entries, self._names, means, datetime.now(UTC))
        await (write_configmap if before else create_configmap)(self._client, after)
        if self._problem:
            log.info("the queues' usage is being kept in %s", self)
        self._problem = ""
