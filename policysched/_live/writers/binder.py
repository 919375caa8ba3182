"""Carries out binds. They queue without limit, so that slow ones never stop decisions.

The engine holds a pod's room from the decision on, and a bind ends in one of three ways:

- The pod is bound, or gone. The watch tells the engine so.
- It is refused, and no try can have committed. The engine forgets it and the room is free.
- Some try may have committed, or may yet. Then no later refusal proves anything: the room stays
  held and the same Binding is repeated until the pod is seen bound, gone or being deleted.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._model import CHOICE_ANNOTATION, WORKLOAD_ANNOTATION, Choice, Pod, note_on

log = logging.getLogger(__name__)

_BINDS_PER_NAMESPACE = 32
_PROMPT_SECONDS = 0.25
_TRIES = 5
_TRIES_BEFORE_SAYING_WHY = 3


@dataclass(slots=True)
class _Batch:
    """What the pods of one `Bind` share."""

    bind: Bind
    attempt_started: float
    has_begun: bool = False


@dataclass(slots=True)
class _Job:
    pod: Pod
    node: str
    queue: str | None
    choice: Choice | None
    batch: _Batch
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
        self._queue = FairQueue(_BINDS_PER_NAMESPACE)
        self._closed = False
        self.unsettled: set[str] = set()  # the UIDs of the pods whose binds are queued or in flight

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, bind: Bind, attempt_started: float) -> None:
        batch = _Batch(bind, attempt_started)
        priority = bind.placements[0].pod.priority  # one for the gang, to keep its binds together
        for placement in bind.placements:
            pod = placement.pod
            self._reporter.stopped_waiting(pod.uid)
            job = _Job(pod, placement.node, placement.queue, placement.choice, batch)
            self.unsettled.add(pod.uid)
            self._queue.put(pod.namespace, partial(self._take_turn, job), priority)

    def close(self) -> None:
        """Finishes the binds and gangs that have begun, and leaves the rest to the next leader."""
        self._closed = True
        if self._queue:
            log.warning("leaving the binds that have not begun to the next leader")

    async def run(self) -> None:
        await self._queue.run()

    async def drain(self) -> None:
        await self._queue.drain()

    async def _take_turn(self, job: _Job) -> float | None:
        if (delay := await self._send(job)) is None:
            self.unsettled.discard(job.pod.uid)
        return delay

    async def _send(self, job: _Job) -> float | None:
        if self._closed and not job.batch.has_begun:
            self._forget(job.pod.uid, "the scheduler is stopping")
            return None
        job.batch.has_begun = True
        started = time.monotonic()
        error = await self._try(job)
        if error is None:
            is_prompt = time.monotonic() - started < _PROMPT_SECONDS
            if is_prompt and self._queue.waiting_in(job.pod.namespace):
                self._urgent.note_progress()
            return None
        if self._gives_up(job, error):
            return None
        delay = retry_delay(job.failures, error)
        if concerns_every_request(error):
            await asyncio.sleep(delay)  # keeps the slot, so that the other binds slow down
            return 0.0
        return delay

    async def _try(self, job: _Job) -> KubeError | None:
        """Returns None if the pod is now known to be bound, gone or being deleted."""
        if self._is_settled_by(job, self._engine.pod(job.pod.uid)):
            return None
        bind = job.batch.bind
        annotations = {
            **bind.annotations,
            CHOICE_ANNOTATION: job.choice.encode() if job.choice else "",
        }
        if job.pod.workload or WORKLOAD_ANNOTATION in job.pod.annotations:
            keys = self._engine.bundle.workload_keys
            annotations[WORKLOAD_ANNOTATION] = note_on(job.pod.workload, job.pod.labels, keys)
        try:
            await bind_pod(self._client, job.pod, job.node, bind.bundle_hash, annotations)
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
        log_bind("bound", job.pod, job.node, job.batch.bind.bundle_hash)
        self._metrics.bound(job.pod, job.queue, job.batch.attempt_started)
        self._reporter.bound(job.pod, job.node)

    def _gives_up(self, job: _Job, error: KubeError) -> bool:
        job.failures += 1
        job.refusals += not (error.may_have_committed or concerns_every_request(error))
        message = f"binding to node {job.node} failed: {error}"
        if (
            job.batch.bind.gang is not None
        ):  # other members may be bound already, so a refusal is tried again
            exhausted = job.refusals >= _TRIES
        else:
            exhausted = not error.transient or job.failures >= _TRIES
        if exhausted and not job.may_have_committed:
            self._forget(job.pod.uid, message)
            return True
        if job.failures == _TRIES_BEFORE_SAYING_WHY:
            note = f"{message}; its room there is held while the bind is tried again"
            self._reporter.waiting(Wait(job.pod, Reason.ERROR, note))
        return False
