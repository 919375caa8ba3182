"""The writes to one victim. Each names the version that it saw, so a late one undoes nothing."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from msgspec.structs import replace

from policysched._kube import (
    Client,
    EvictionRefusedError,
    KubeError,
    delete_pod,
    evict_pod,
    has_status,
    mark_disrupted,
    reread_pod,
    unmark_disrupted,
)
from policysched._live.writers.eviction.marks import Mark, mark_on
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.retries import with_retries
from policysched._model import Pod

_SIGNS_OF_A_CHANGE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_TRIES_WITH_A_VERSION = 4  # or a pod that is edited without pause could never be evicted


class VictimWriter:
    """The calls of one eviction. In a namespace, those of a higher priority go first."""

    def __init__(self, client: Client, calls: FairQueue, eviction: str, priority: int) -> None:
        self.eviction = eviction
        self._client = client
        self._calls = calls
        self.priority = priority

    async def rehearse(self, pod: Pod, mark: Mark) -> None:
        remove = evict_pod if mark.obeys_budgets else delete_pod
        await self._on_latest(pod, lambda pod: remove(self._client, pod, mark.grace, dry_run=True))

    async def mark(self, pod: Pod, mark: Mark, reason: str, message: str) -> Pod | None:
        """Returns the marked pod, or None if it has finished or gone."""

        async def write(pod: Pod) -> Pod | None:
            earlier = mark_on(pod)
            if pod.finished and not earlier:
                return None
            untracked = pod.tracked or bool(earlier and earlier.untracked)
            text = str(replace(mark, untracked=untracked))
            return await mark_disrupted(self._client, pod, reason, message, text)

        return await self._on_latest(pod, write)

    async def delete(self, pod: Pod, mark: Mark, *, if_marked: bool) -> None:
        asks_budget = mark.obeys_budgets

        async def write(pod: Pod) -> None:
            nonlocal asks_budget
            if if_marked and not self._our_mark_on(pod):
                return
            try:
                await (evict_pod if asks_budget else delete_pod)(self._client, pod, mark.grace)
            except EvictionRefusedError:
                if not mark.follows:
                    raise
                # The rest of a gang that has lost a member would crash, and count as failed.
                await delete_pod(self._client, pod, mark.grace)
            except KubeError as error:
                # The server charges the budget before it compares versions, and would refuse a
                # second try for the allowance that the first has used.
                asks_budget &= not has_status(error, HTTPStatus.CONFLICT)
                raise

        await self._on_latest(pod, write)

    async def unmark(self, pod: Pod) -> bool:
        """Returns whether the pod stays."""

        async def write(pod: Pod) -> Pod | None:
            if pod.terminating:
                return None
            if mark := self._our_mark_on(pod):
                return await unmark_disrupted(self._client, pod, track=mark.untracked)
            return pod

        return await self._on_latest(pod, write, is_stale=True) is not None

    def _our_mark_on(self, pod: Pod) -> Mark | None:
        mark = mark_on(pod)
        return mark if mark and mark.eviction == self.eviction else None

    @with_retries
    async def _on_latest(
        self, pod: Pod, write: Callable[[Pod], Awaitable[Pod | None]], *, is_stale: bool = False
    ) -> Pod | None:
        """Writes again if the pod has changed meanwhile. Returns None if it is gone."""
        async with self._calls.slot(pod.namespace, self.priority):
            latest = await reread_pod(self._client, pod) if is_stale else pod
            for _ in range(_TRIES_WITH_A_VERSION):
                if latest is None:
                    break
                try:
                    return await write(latest)
                except KubeError as error:
                    if not has_status(error, *_SIGNS_OF_A_CHANGE):
                        raise
                    tried, latest = latest, await reread_pod(self._client, pod)
                    if latest and latest.version == tried.version:
                        raise
            return latest and await write(replace(latest, version=""))
