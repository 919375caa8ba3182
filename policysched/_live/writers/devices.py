"""Allocates and reserves a pod's device claims as the engine chose, and undoes that.

Devices stay pinned in the engine from before the first write until the watch shows the outcome. A
write that got no answer may yet commit, so the claim is first given a new version, which voids it.
Every write names the version that it expects, and those to one claim go one at a time.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TypeVar
from weakref import WeakValueDictionary

from policysched._engine import Deallocate, Engine, PodState, Reason
from policysched._kube import (
    Client,
    KubeError,
    add_finalizer,
    allocation_for,
    chosen_alternatives,
    create_extended_claim,
    delete_claim,
    fence_claim,
    has_status,
    name_extended_claim,
    read_claim,
    reread_pod,
    reserve_claim,
    retry_delay,
    unreserve_claim,
)
from policysched._live.feeds.signals import Signals
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded
from policysched._live.writers.prebind import PreBindError
from policysched._live.writers.retries import with_retries
from policysched._model import FINALIZER, DeviceChoice, DeviceClaim, Node, Pod

log = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_CONFLICTS = 16


class DeviceWriter:
    activity = "allocating devices"
    reason = Reason.WAITING_FOR_DEVICES
    outcome = "ready"

    def __init__(
        self,
        client: Client,
        engine: Engine,
        signals: Signals,
        calls: FairQueue,
        wake: Callable[[], None],
    ) -> None:
        self._client = client
        self._engine = engine
        self._devices = engine.cluster.devices
        self._signals = signals
        self._calls = calls
        self._wake = wake
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._chores: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._deallocating: set[str] = set()

    def describe(self, choice: DeviceChoice) -> str:
        claim = self._devices.claims.get(choice.claim)
        awaited = f" ({', '.join(claim.awaited)})" if claim and claim.awaited else ""
        return f"resourceclaim {choice.claim}{awaited}"

    async def write(self, choice: DeviceChoice) -> None:
        if choice.given is None or (pod := self._engine.pod(choice.pod_uid)) is None:
            raise PreBindError(f"no devices were found for claim {choice.claim}")
        self._engine.pin_devices(choice, 1)
        try:
            async with self._lock(choice.claim):
                await self._allocate(choice, pod)
            await self._until_ready(choice, pod)
        except BaseException as error:
            self._chores.put_nowait(lambda: self._undo(choice, pod))
            if isinstance(error, KubeError):
                raise PreBindError(f"cannot allocate claim {choice.claim}: {error}") from error
            raise
        self._unpin(choice)

    def check(self, choice: DeviceChoice, node: Node) -> None:
        claim = self._devices.claims.get(choice.claim)
        if claim is None or choice.pod_uid not in claim.reserved or not _has(claim, choice):
            raise PreBindError(f"claim {choice.claim} lost its allocation")

    def deallocate(self, decision: Deallocate) -> None:
        async def chore() -> None:
            try:
                await self._call(
                    decision.claim, lambda: self._release(decision.claim, decision.pods)
                )
            except KubeError as error:  # the pod's next attempt asks again
                log.warning("cannot deallocate claim %s: %s", decision.claim, bounded(str(error)))
            self._deallocating.discard(decision.claim)

        if decision.claim not in self._deallocating:
            self._deallocating.add(decision.claim)
            self._chores.put_nowait(chore)

    async def run(self) -> None:
        async def do(chore: Callable[[], Awaitable[None]]) -> None:
            await chore()
            self._chores.task_done()

        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(do(await self._chores.get()))

    async def drain(self) -> None:
        await self._chores.join()

    async def _allocate(self, choice: DeviceChoice, pod: Pod) -> None:
        known = self._devices.claims.get(choice.claim)
        uid = known.uid if known and not choice.is_extended else None
        # The watch's copy will do for a first try, if a write is going to test its version.
        copies = [] if known and known.given else [known]

        @with_retries
        async def try_once() -> None:
            async with self._calls.slot(pod.namespace):
                claim = copies.pop() if copies else await read_claim(self._client, choice.claim)
                await self._advance(choice, pod, await self._usable(choice, pod, claim, uid))

        for _ in range(_MOST_CONFLICTS):
            try:
                return await try_once()
            except KubeError as error:
                if not has_status(error, HTTPStatus.CONFLICT):
                    raise
        raise PreBindError(f"claim {choice.claim} keeps changing")

    async def _usable(
        self, choice: DeviceChoice, pod: Pod, claim: DeviceClaim | None, uid: str | None
    ) -> DeviceClaim:
        if choice.is_extended and claim and claim.owner != pod.uid:
            raise PreBindError(f"claim {choice.claim} exists, and is not this pod's")
        if choice.is_extended and claim and not claim.given:
            asked = {e.name: e for each in claim.spec.requests for e in each.alternatives}
            if asked != chosen_alternatives(choice):  # it was made for another node
                await delete_claim(self._client, claim)
                claim = None
        if choice.is_extended and claim is None:
            return await create_extended_claim(self._client, choice, pod)
        if claim is None or claim.terminating or uid not in (None, claim.uid):
            raise PreBindError(f"claim {choice.claim} was deleted")
        return claim

    async def _advance(self, choice: DeviceChoice, pod: Pod, claim: DeviceClaim) -> None:
        client, allocation = self._client, None
        if claim.given is None:
            allocation = self._allocation(choice, claim)
            if FINALIZER not in claim.finalizers:
                claim = await add_finalizer(client, claim)
        if allocation or (_has(claim, choice) and pod.uid not in claim.reserved):
            claim = await reserve_claim(client, claim, pod, allocation)
        if not _has(claim, choice):
            raise PreBindError(f"claim {choice.claim} was allocated otherwise meanwhile")
        if choice.is_extended and not await name_extended_claim(client, choice, pod):
            raise PreBindError("this cluster does not have the feature DRAExtendedResource")

    def _allocation(self, choice: DeviceChoice, claim: DeviceClaim) -> dict[str, object]:
        """A claim that was allocated at the decision may have been released since."""
        assert choice.given is not None
        inventory, classes = self._devices.inventory, self._devices.catalogue.classes
        inventory.refresh()
        named = [each.wanted.device_class for each in chosen_alternatives(choice).values()]
        ids = [each.device for each in choice.given.results]
        if not (all(map(inventory.row_of.__contains__, ids)) and all(map(classes.get, named))):
            raise PreBindError(f"a device or class of claim {choice.claim} is gone")
        devices = {each: inventory.device(inventory.row_of[each]) for each in ids}
        return allocation_for(choice, claim, devices, classes)

    async def _until_ready(self, choice: DeviceChoice, pod: Pod) -> None:
        """Until the watch shows the allocation, and the driver its binding conditions."""
        has_shown = False
        while True:
            claim = self._devices.claims.get(choice.claim)
            if claim and pod.uid in claim.reserved and _has(claim, choice):
                has_shown = True
                if claim.failed:
                    raise PreBindError(f"the driver reports {claim.failed[0]}")
                if not claim.awaited:
                    return
            elif has_shown:
                raise PreBindError(f"claim {choice.claim} lost its allocation")
            await self._signals.news_of((DeviceClaim.KIND, choice.claim))

    async def _undo(self, choice: DeviceChoice, pod: Pod) -> None:
        """It never gives up, since until it succeeds the devices may be taken."""
        key, failures = choice.claim, 0
        while True:
            try:
                left = await self._call(key, lambda: self._release(key, [pod], fence=True))
                if left is None or not _has(left, choice) or self._is_shown(choice):
                    break
                await asyncio.sleep(retry_delay(failures := failures + 1))  # others have it too
            except KubeError as error:
                if (failures := failures + 1) == 1:
                    message = "cannot undo claim %s, so its devices stay held: %s"
                    log.warning(message, choice.claim, bounded(str(error)))
                await asyncio.sleep(retry_delay(failures, error))
        self._unpin(choice)

    def _is_shown(self, choice: DeviceChoice) -> bool:
        claim = self._devices.claims.get(choice.claim)
        return claim is not None and _has(claim, choice)

    async def _release(
        self, key: str, pods: Sequence[Pod], *, fence: bool = False
    ) -> DeviceClaim | None:
        client = self._client
        if (claim := await read_claim(client, key)) is None:
            return None
        uids = [each.uid for each in pods if await self._is_without_node(each)]
        is_ours = not claim.reserved or not set(uids).isdisjoint(claim.reserved)
        if claim.given and uids and is_ours:
            claim = await unreserve_claim(client, claim, uids)
        elif fence:
            claim = await fence_claim(client, claim)
        if claim.is_extended and not claim.given and claim.owner in uids:
            await delete_claim(client, claim)
        return claim

    async def _is_without_node(self, pod: Pod) -> bool:
        current = await reread_pod(self._client, pod)
        return (
            not (current and current.node_name)
            and self._engine.state(pod.uid) is not PodState.ASSUMED
        )

    async def _call(self, key: str, action: Callable[[], Awaitable[T]]) -> T:
        conflicts = 0
        async with self._lock(key):
            while True:
                try:
                    async with self._calls.slot(key.partition("/")[0]):
                        return await action()
                except KubeError as error:
                    is_conflict = has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                    if not is_conflict or (conflicts := conflicts + 1) == _MOST_CONFLICTS:
                        raise

    @asynccontextmanager
    async def _lock(self, key: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(key, asyncio.Lock()):
            yield

    def _unpin(self, choice: DeviceChoice) -> None:
        self._engine.pin_devices(choice, -1)
        self._wake()


def _has(claim: DeviceClaim, choice: DeviceChoice) -> bool:
    given, chosen = claim.given, choice.given
    return given is not None and chosen is not None and given.results == chosen.results
