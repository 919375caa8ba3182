"""Allocates and reserves a pod's device claims as the engine chose, and undoes that.

Devices stay pinned in the engine from before the first write until the watch shows the outcome. A
write that got no answer may yet commit, so the claim is first given a new version, which voids it.
Every write names the version that it expects, and those to one claim go one at a time.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar
from weakref import WeakValueDictionary

from policysched._engine import Deallocate, Engine, Reason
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
    unname_extended_claim,
    unreserve_claim,
)
from policysched._live.feeds.signals import Signals
from policysched._live.writers.clashes import describe_clash
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.messages import bounded
from policysched._live.writers.prebind import PreBindError
from policysched._live.writers.retries import with_retries
from policysched._model import (
    FINALIZER,
    DeviceChoice,
    DeviceClaim,
    Node,
    Pod,
    extended_claim_of,
    mappings_of,
)

log = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_CONFLICTS = 16
_OUTDATED = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
_TAKE_OVER_SECONDS = 5.0  # for which no pod is placed, so one namespace must not prolong it
_WATCH_SECONDS = 30.0


@dataclass
class _Turns:
    """What the writers of one claim share, for as long as there are any."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    latest: DeviceClaim | None = None  # from the last reply, which is ahead of the watch


@dataclass(slots=True)
class _Write:
    choice: DeviceChoice
    pod: Pod
    may_have_reserved: bool = False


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
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()
        self._chores: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._deallocations: dict[str, Deallocate] = {}  # those that have not begun

    def describe(self, choice: DeviceChoice) -> str:
        claim = self._devices.claims.get(choice.claim)
        awaited = f" ({', '.join(claim.awaited)})" if claim and claim.awaited else ""
        return f"resourceclaim {choice.claim}{awaited}"

    async def write(self, choice: DeviceChoice) -> None:
        if choice.given is None or (pod := self._engine.pod(choice.pod_uid)) is None:
            raise PreBindError(f"no devices were found for claim {choice.claim}")
        self._give_way(choice)
        write = _Write(choice, pod)
        self._engine.pin_devices(choice, 1)
        try:
            await self._until_shown(await self._allocate(write))
            while self._allocated(choice).awaited:
                await self._signals.news_of((DeviceClaim.KIND, choice.claim))
        except BaseException as error:
            self._chores.put_nowait(lambda: self._undo(write))
            if isinstance(error, KubeError):
                raise PreBindError(f"cannot allocate claim {choice.claim}: {error}") from error
            raise
        self._engine.pin_devices(choice, -1)  # which frees nothing, as the claim has them now

    def check(self, choice: DeviceChoice, node: Node) -> None:
        self._allocated(choice)

    def deallocate(self, decision: Deallocate) -> None:
        key = decision.claim

        @with_retries
        async def release(pods: Sequence[Pod]) -> None:
            await self._call(key, lambda: self._release(key, pods))
            await self._call(key, lambda: self._discard_extended(key, pods))

        async def chore() -> None:
            try:
                await release(self._deallocations.pop(key).pods)
            except KubeError as error:  # the pod's next attempt asks again
                log.warning("cannot deallocate claim %s: %s", key, bounded(str(error)))

        if key not in self._deallocations:
            self._chores.put_nowait(chore)
        self._deallocations[key] = decision

    async def take_over(self) -> None:
        """Voids any allocation that the last scheduler sent, and that has yet to commit.

        It can only be for a claim that has the finalizer, since that is written first.
        """
        claims = self._devices.claims.values()
        unsettled = {e.key for e in claims if FINALIZER in e.finalizers and not e.given}

        @with_retries
        async def settle(key: str) -> None:
            if claim := await self._call(key, lambda: self._release(key, (), fence=True)):
                await self._until_shown(claim)
            unsettled.remove(key)

        with suppress(TimeoutError):
            async with asyncio.timeout(_TAKE_OVER_SECONDS):
                await asyncio.gather(*map(settle, list(unsettled)), return_exceptions=True)
        if unsettled:
            message = "cannot void what the last scheduler may have sent for these claims: %s"
            log.warning(message, bounded(", ".join(sorted(unsettled))))

    async def run(self) -> None:
        async def do(chore: Callable[[], Awaitable[None]]) -> None:
            await chore()
            self._chores.task_done()

        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(do(await self._chores.get()))

    async def drain(self) -> None:
        await self._chores.join()

    async def _allocate(self, write: _Write) -> DeviceClaim:
        choice, pod = write.choice, write.pod
        turns = self._turns.setdefault(choice.claim, _Turns())
        async with turns.lock:
            claim, turns.latest = turns.latest or self._devices.claims.get(choice.claim), None
            # A copy will do for a first try, if a write is going to test its version.
            if not (claim and claim.given) or (
                _has(claim, choice) and pod.uid not in claim.reserved
            ):
                try:
                    async with self._calls.slot(pod.namespace, pod.priority):
                        turns.latest = await self._advance(write, claim)
                except KubeError as error:
                    if not (error.transient or has_status(error, *_OUTDATED)):
                        raise
            turns.latest = turns.latest or await self._read_and_advance(write)
            return turns.latest

    @with_retries
    async def _read_and_advance(self, write: _Write) -> DeviceClaim:
        async def action() -> DeviceClaim:
            return await self._advance(write, await read_claim(self._client, write.choice.claim))

        return await self._despite_conflicts(write.choice.claim, action)

    async def _advance(self, write: _Write, found: DeviceClaim | None) -> DeviceClaim:
        client, choice, pod, allocation = self._client, write.choice, write.pod, None
        claim = await self._usable(choice, pod, found)
        if claim.given is None:
            allocation = self._allocation(choice, claim)
            if FINALIZER not in claim.finalizers:
                claim = await add_finalizer(client, claim)
        if allocation or (_has(claim, choice) and pod.uid not in claim.reserved):
            before, write.may_have_reserved = write.may_have_reserved, True
            try:
                claim = await reserve_claim(client, claim, pod, allocation)
            except KubeError as error:
                write.may_have_reserved = before or error.may_have_committed
                raise
        if not _has(claim, choice):
            raise PreBindError(f"claim {choice.claim} was allocated otherwise meanwhile")
        if choice.is_extended:
            await self._name(choice, pod)
        return claim

    async def _name(self, choice: DeviceChoice, pod: Pod) -> None:
        if (mappings := mappings_of(choice)) is None:
            raise PreBindError(f"claim {choice.claim} has the devices of an earlier attempt")
        try:
            if not await name_extended_claim(self._client, choice, pod):
                raise PreBindError("this cluster does not have the feature DRAExtendedResource")
        except KubeError as error:
            has_several = len({(each.container, each.resource) for each in mappings}) < len(
                mappings
            )
            if not (has_several and has_status(error, HTTPStatus.UNPROCESSABLE_ENTITY)):
                raise
            self._engine.map_one_request()
            raise PreBindError(
                "this cluster allows an init container only one request, so it will get its own"
            ) from error

    async def _usable(
        self, choice: DeviceChoice, pod: Pod, claim: DeviceClaim | None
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
        if claim is None or claim.terminating:
            raise PreBindError(f"claim {choice.claim} was deleted")
        if not choice.is_extended and claim.spec != choice.spec:
            raise PreBindError(f"claim {choice.claim} was replaced")
        return claim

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

    def _allocated(self, choice: DeviceChoice) -> DeviceClaim:
        """The watch's copy. Raises `PreBindError` unless the pod can still use it."""
        claim = self._devices.claims.get(choice.claim)
        if claim is None or choice.pod_uid not in claim.reserved or not _has(claim, choice):
            raise PreBindError(f"claim {choice.claim} lost its allocation")
        if claim.failed:
            raise PreBindError(f"the driver reports {claim.failed[0]}")
        self._give_way(choice)
        return claim

    def _give_way(self, choice: DeviceChoice) -> None:
        """To a claim that another scheduler allocated, whether before our write or after it."""
        assert choice.given is not None
        for clash in self._devices.clashes.of(choice.claim, choice.given):
            raise PreBindError(describe_clash(choice.claim, clash, self._devices.claims))

    async def _until_shown(self, claim: DeviceClaim) -> None:
        """It goes by version, as a watch that lags may show an earlier, equal allocation."""
        while not self._signals.has_reached(DeviceClaim.KIND, claim.version):
            await self._signals.news_of((DeviceClaim.KIND, claim.key))

    async def _undo(self, write: _Write) -> None:
        """It never gives up, since until it succeeds the devices may be taken."""
        key, pods, failures = write.choice.claim, [write.pod], 0
        while write.may_have_reserved:
            try:
                if left := await self._call(key, lambda: self._release(key, pods, fence=True)):
                    await asyncio.wait_for(self._until_shown(left), _WATCH_SECONDS)
                break
            except TimeoutError:  # after an etcd restore, that version may never come
                continue
            except KubeError as error:
                if (failures := failures + 1) == 1:
                    message = "cannot undo claim %s, so its devices stay held: %s"
                    log.warning(message, key, bounded(str(error)))
                await asyncio.sleep(retry_delay(failures, error))
        self._engine.pin_devices(write.choice, -1)
        self._wake()
        if write.choice.is_extended:
            self.deallocate(Deallocate(key, (write.pod,)))

    async def _release(
        self, key: str, pods: Sequence[Pod], *, fence: bool = False
    ) -> DeviceClaim | None:
        if (claim := await read_claim(self._client, key)) is None:
            return None
        uids = [each.uid for each in pods if await self._is_without_node(each)]
        is_ours = not claim.reserved or not set(uids).isdisjoint(claim.reserved)
        if claim.given and uids and is_ours:
            return await unreserve_claim(self._client, claim, uids)
        return await fence_claim(self._client, claim) if fence else claim

    async def _discard_extended(self, key: str, pods: Sequence[Pod]) -> None:
        """On a node with a device plugin, the kubelet must not go looking for the claim."""
        owners = [each for each in pods if each.spec.extended and extended_claim_of(each) == key]
        claim = await read_claim(self._client, key) if owners else None
        if claim is None or claim.given or claim.owner != owners[0].uid:
            return
        if await self._is_without_node(owners[0]):
            await unname_extended_claim(self._client, owners[0])
            await delete_claim(self._client, claim)

    async def _is_without_node(self, pod: Pod) -> bool:
        current = await reread_pod(self._client, pod)
        is_placed = self._engine.cluster.placed(pod.uid) is not None
        return not (is_placed or (current and current.node_name))

    async def _call(self, key: str, action: Callable[[], Awaitable[T]]) -> T:
        turns = self._turns.setdefault(key, _Turns())
        async with turns.lock:
            turns.latest = None
            return await self._despite_conflicts(key, action)

    async def _despite_conflicts(self, key: str, action: Callable[[], Awaitable[T]]) -> T:
        conflicts = 0
        while True:
            try:
                async with self._calls.slot(key.partition("/")[0]):
                    return await action()
            except KubeError as error:
                conflicts += 1
                if not has_status(error, *_OUTDATED) or conflicts == _MOST_CONFLICTS:
                    raise


def _has(claim: DeviceClaim, choice: DeviceChoice) -> bool:
    given, chosen = claim.given, choice.given
    return given is not None and chosen is not None and given.results == chosen.results
