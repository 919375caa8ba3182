"""Puts the live scheduler together, and runs it until a signal asks it to stop."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import suppress

from policysched.compiler._bundle import compile_bundle
from policysched.engine._engine import Engine
from policysched.kube._client import Client, connect
from policysched.kube._credentials import CredentialSource
from policysched.kube._errors import KubeError
from policysched.kube._reflector import Reflector
from policysched.live._configmap_policies import ConfigMapPolicies
from policysched.live._disk_policies import DiskPolicies
from policysched.live._feed import Feed
from policysched.live._options import FromDisk, Options
from policysched.live._scheduler import Scheduler
from policysched.live._volcano import VolcanoAdmission
from policysched.model._kinds import KINDS

log = logging.getLogger(__name__)

_COPY_GRACE_SECONDS = 3.0
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def serve(options: Options) -> None:
    """Raises `KubeError` if it cannot start. Once started, it outlasts any fault of the cluster."""
    # Our objects are many, long-lived and almost free of cycles: the default pace wastes CPU.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        asyncio.run(_Service(options).run())
    except ExceptionGroup as group:
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, KubeError):
            raise cause from None
        raise


class _Service:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._source = CredentialSource(options.kubeconfig, options.context)
        # At a terminal a mistake should fail at once. In a pod, exiting only adds a crash loop.
        self._fail_at_start = not self._source.in_cluster
        self._stop = asyncio.Event()
        self._can_stop_gently = False

    async def run(self) -> None:
        work = asyncio.create_task(self._connect_and_schedule())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, work)
        with suppress(asyncio.CancelledError):
            await work

    def _on_signal(self, work: asyncio.Task[None]) -> None:
        """The first lets binds finish. A second does not wait."""
        if self._can_stop_gently and not self._stop.is_set():
            self._stop.set()
        else:
            work.cancel()

    async def _connect_and_schedule(self) -> None:
        async with connect(self._source, self._options.timeouts) as client:
            engine = Engine(compile_bundle({}), self._options.settings, time.time())
            scheduler = Scheduler(client, engine)
            feeds = [Feed(kind, scheduler) for kind in KINDS.values()]
            admission = VolcanoAdmission(client, scheduler, self._options.settings, feeds)
            reflectors = [Reflector(client, feed.resource, feed) for feed in feeds]
            policies = self._policies(client, scheduler)
            async with asyncio.TaskGroup() as group:
                jobs = [
                    reflector.run(fail_at_start=self._fail_at_start) for reflector in reflectors
                ]
                tasks = [group.create_task(job) for job in (*jobs, policies.run(), scheduler.run())]
                tasks.append(group.create_task(admission.run()))
                self._can_stop_gently = True
                await self._stop.wait()
                log.info("stopping: finishing the binds in flight")
                await scheduler.finish()
                with suppress(TimeoutError):
                    await asyncio.wait_for(policies.drain(), _COPY_GRACE_SECONDS)
                for task in tasks:
                    task.cancel()

    def _policies(self, client: Client, scheduler: Scheduler) -> DiskPolicies | ConfigMapPolicies:
        origin = self._options.policies
        if isinstance(origin, FromDisk):
            return DiskPolicies(origin.paths, origin.bundle, scheduler.use)
        return ConfigMapPolicies(
            client, origin.namespace, origin.name, scheduler.use, fail_at_start=self._fail_at_start
        )
