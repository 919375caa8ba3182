"""Deletes the victims of a preemption, and the members of a gang that is released."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from policysched._engine import Cause, Evict, Placement, Release
from policysched._kube import (
    Client,
    KubeError,
    delete_pod,
    has_status,
    mark_disrupted,
    reread_pod,
    unmark_disrupted,
)
from policysched._live.server.metrics import Metrics
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded, purpose_of
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.retries import with_retries
from policysched._model import Pod

log = logging.getLogger(__name__)

_CALLS_PER_NAMESPACE = 16
_SIGNS_OF_A_POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True, slots=True)
class _Deletion:
    pod: Pod
    reason: str  # of the DisruptionTarget condition
    message: str
    report: Callable[[], None]  # called if we deleted the pod
    grace: int | None = None


@dataclass(frozen=True, slots=True)
class _Eviction:
    deletions: Sequence[_Deletion]
    all_or_none: bool = False


class Evictor:
    def __init__(
        self,
        client: Client,
        reporter: Reporter,
        metrics: Metrics,
        failed: Callable[[str, str], None],
        cancelled: Callable[[str], None],
    ) -> None:
        self._client = client
        self._reporter = reporter
        self._metrics = metrics
        self._failed = failed
        self._cancelled = cancelled
        self._calls = FairQueue(_CALLS_PER_NAMESPACE)
        self._arrivals: asyncio.Queue[_Eviction] = asyncio.Queue()

    def preempt(self, evict: Evict) -> None:
        scheduler = evict.preemptor.spec.scheduler_name
        deletions = []
        for victim, cause in zip(evict.victims, evict.causes, strict=True):
            purpose = purpose_of(evict, victim, cause)
            message = f"{scheduler}: preempting {purpose}"
            report = partial(self._report_preempted, victim, evict.preemptor, cause, purpose)
            deletions.append(
                _Deletion(victim.pod, "PreemptionByScheduler", message, report, victim.grace)
            )
        all_or_none = len(evict.victims) > 1  # if one stays, the others would go in vain
        self._arrivals.put_nowait(_Eviction(deletions, all_or_none))

    def release(self, release: Release) -> None:
        """The gang cannot run anyway, so a member that cannot be deleted spares no other."""
        message = bounded(release.message)
        log.warning("releasing gang %s: %s", bounded(release.gang), message)
        deletions = [
            _Deletion(pod, "GangReleased", message, partial(self._reporter.released, pod, message))
            for pod in (each.pod for each in release.pods)
        ]
        self._arrivals.put_nowait(_Eviction(deletions))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._calls.run())
            while True:
                tasks.create_task(self._carry_out(await self._arrivals.get()))

    async def drain(self) -> None:
        await self._arrivals.join()

    async def _carry_out(self, eviction: _Eviction) -> None:
        if not eviction.all_or_none or await self._passes_dry_run(eviction):
            await asyncio.gather(*map(self._evict, eviction.deletions))
        self._arrivals.task_done()

    async def _passes_dry_run(self, eviction: _Eviction) -> bool:
        async def refusal(deletion: _Deletion) -> KubeError | None:
            try:
                await self._mark_and_delete(deletion, dry_run=True)
            except KubeError as error:
                return error
            return None

        pods = [each.pod for each in eviction.deletions]
        errors = await asyncio.gather(*map(refusal, eviction.deletions))
        if not any(errors):
            return True
        for pod, error in zip(pods, errors, strict=True):
            if error:
                self._report_failed(pod, error)
            else:
                self._cancelled(pod.uid)
        return False

    async def _evict(self, deletion: _Deletion) -> None:
        try:
            was_deleted = await self._mark_and_delete(deletion)
        except KubeError as error:
            if await self._unmark_if_staying(deletion.pod):
                self._report_failed(deletion.pod, error)
                return
            was_deleted = error.may_have_committed
        if was_deleted:
            deletion.report()

    @with_retries
    async def _mark_and_delete(self, deletion: _Deletion, *, dry_run: bool = False) -> bool:
        """Returns False if the pod was gone already."""
        client, pod = self._client, deletion.pod
        async with self._calls.slot(pod.namespace):
            try:
                await mark_disrupted(
                    client, pod, deletion.reason, deletion.message, dry_run=dry_run
                )
                await delete_pod(client, pod, deletion.grace, dry_run=dry_run)
            except KubeError as error:
                if not has_status(error, *_SIGNS_OF_A_POD_GONE) or await reread_pod(client, pod):
                    raise
                return False
        return True

    async def _unmark_if_staying(self, pod: Pod) -> bool:
        """Returns whether the pod stays, as far as we can tell."""
        try:
            return await self._try_unmarking(pod)
        except KubeError as error:
            why = bounded(str(error))
            log.warning("%s may be left with a DisruptionTarget condition: %s", pod.full_name, why)
            return True

    @with_retries
    async def _try_unmarking(self, pod: Pod) -> bool:
        async with self._calls.slot(pod.namespace):
            current = await reread_pod(self._client, pod)
            if current is None or current.terminating:
                return False
            await unmark_disrupted(self._client, pod)
        return True

    def _report_failed(self, pod: Pod, error: KubeError) -> None:
        why = bounded(str(error))
        log.warning("cannot evict %s: %s", pod.full_name, why)
        self._failed(pod.uid, why)

    def _report_preempted(
        self, victim: Placement, preemptor: Pod, cause: Cause, purpose: str
    ) -> None:
        log.info(
            "preempted %s on %s for %s", victim.pod.full_name, victim.node, preemptor.full_name
        )
        self._reporter.preempted(victim.pod, victim.node, preemptor, purpose)
        self._metrics.evicted(victim, cause)
