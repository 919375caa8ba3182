"""Carries out binds, a bounded number at a time.

The engine holds a pod's room from the decision on, and a bind ends in one of three ways:

- The pod is bound, or gone. The watch tells the engine so.
- It is refused, and no try can have committed. The engine forgets it and the room is free.
- Some try may have committed, or may yet. Then no later refusal proves anything: the room stays
  held and the same Binding is repeated until the pod is seen bound, gone or being deleted.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

from policysched._engine import Bind, Engine, Reason, Wait
from policysched._kube import (
    Client,
    KubeError,
    bind_pod,
    concerns_every_request,
    has_status,
    reread_pod,
    retry_delay,
)
from policysched._live.server.metrics import Metrics
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._model import Pod

log = logging.getLogger(__name__)

_WORKERS = 32
_QUEUE_LIMIT = 4 * _WORKERS
_TRIES = 5
_TRIES_BEFORE_SAYING_WHY = 3


@dataclass(slots=True)
class _Job:
    pod: Pod
    node: str
    bundle_hash: str
    in_gang: bool
    failures: int = 0
    refusals: int = 0
    may_have_committed: bool = False


def log_bind(verb: str, pod: Pod, node: str, bundle_hash: str) -> None:
    fields = {"namespace": pod.namespace, "pod": pod.name, "node": node, "bundle": bundle_hash}
    log.info(verb + " %(namespace)s/%(pod)s to %(node)s (bundle %(bundle)s)", fields)


class Binder:
    def __init__(
        self,
        client: Client,
        engine: Engine,
        reporter: Reporter,
        urgent: UrgentWork,
        metrics: Metrics,
        forget: Callable[[str, str], None],
    ) -> None:
        self._client = client
        self._engine = engine
        self._reporter = reporter
        self._urgent = urgent
        self._metrics = metrics
        self._forget = forget
        self._queue: asyncio.Queue[_Job] = asyncio.Queue()
        self._unsettled = 0
        self._settled = asyncio.Event()
        self._settled.set()
        self._room = asyncio.Event()

    def __len__(self) -> int:
        return self._unsettled

    @property
    def is_full(self) -> bool:
        return self._queue.qsize() >= _QUEUE_LIMIT

    def submit(self, bind: Bind) -> None:
        """Queues all of a gang's binds, even if that exceeds the queue's limit."""
        in_gang = bind.gang is not None
        for placement in bind.placements:
            self._reporter.stopped_waiting(placement.pod.uid)
            self._unsettled += 1
            self._settled.clear()
            self._enqueue(_Job(placement.pod, placement.node, bind.bundle_hash, in_gang))

    async def wait_for_room(self) -> None:
        self._room.clear()
        await self._room.wait()

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WORKERS)))

    async def drain(self) -> None:
        await self._settled.wait()

    def _enqueue(self, job: _Job) -> None:
        self._urgent.begin()
        self._queue.put_nowait(job)

    async def _work(self) -> None:
        while True:
            job = await self._queue.get()
            if self._queue.qsize() <= _QUEUE_LIMIT // 2:
                self._room.set()
            error = await self._try(job)
            self._urgent.end()
            if error is None or self._gives_up(job, error):
                self._unsettled -= 1
                if not self._unsettled:
                    self._settled.set()
            elif concerns_every_request(error):
                await asyncio.sleep(retry_delay(job.failures, error))
                self._enqueue(job)
            else:  # one pod's trouble, such as a failing webhook, must not occupy a worker
                delay = retry_delay(job.failures, error)
                asyncio.get_running_loop().call_later(delay, self._enqueue, job)

    async def _try(self, job: _Job) -> KubeError | None:
        """Returns None if the pod is now known to be bound, gone or being deleted."""
        if self._is_settled_by(job, self._engine.pod(job.pod.uid)):
            return None
        try:
            await bind_pod(self._client, job.pod, job.node, job.bundle_hash)
        except KubeError as error:
            job.may_have_committed |= error.may_have_committed
            if not has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return error
            try:
                current = await reread_pod(self._client, job.pod)
            except KubeError as reading_error:
                return reading_error
            return None if self._is_settled_by(job, current) else error
        self._report_bound(job)
        return None

    def _is_settled_by(self, job: _Job, current: Pod | None) -> bool:
        if current is None:
            return True
        if current.node_name:
            if current.node_name == job.node and job.may_have_committed:
                self._report_bound(job)
            return True
        if current.terminating:  # it cannot be bound, but a finalizer may keep it for long
            self._forget(job.pod.uid, "the pod is being deleted")
        return current.terminating

    def _report_bound(self, job: _Job) -> None:
        log_bind("bound", job.pod, job.node, job.bundle_hash)
        self._metrics.bound(job.pod.uid)
        self._reporter.bound(job.pod, job.node)

    def _gives_up(self, job: _Job, error: KubeError) -> bool:
        job.failures += 1
        job.refusals += not error.transient
        message = f"binding to node {job.node} failed: {error}"
        if job.in_gang:  # other members may be bound already, so a refusal is tried again
            exhausted = job.refusals >= _TRIES
        else:
            exhausted = job.refusals > 0 or job.failures >= _TRIES
        if exhausted and not job.may_have_committed:
            self._forget(job.pod.uid, message)
            return True
        if job.failures == _TRIES_BEFORE_SAYING_WHY:
            note = f"{message}; its room there is held while the bind is tried again"
            self._reporter.waiting(Wait(job.pod, Reason.ERROR, note))
        return False
