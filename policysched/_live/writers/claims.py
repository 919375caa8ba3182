"""Gets one claim bound as the engine chose: one write, and then the controllers' answer."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from policysched._kube import Client, KubeError, has_status, retry_delay, select_node, set_claim_ref
from policysched._live.feeds.signals import Signals
from policysched._model import Claim, ClusterReader, Volume, VolumeChoice

_CONCURRENT_WRITES = 16
_TRIES = 5

_Write = Callable[[], Awaitable[None]]


class VolumeError(Exception):
    """Why the pods that wait for some volumes must be placed afresh."""


class ClaimBinder:
    def __init__(self, client: Client, cluster: ClusterReader, signals: Signals) -> None:
        self._client = client
        self._cluster = cluster
        self._signals = signals
        self._writers = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def bind(self, choice: VolumeChoice) -> Volume:
        """Returns the claim's volume, which need not be the chosen one."""
        uid = self._claim(choice).uid
        asked = False  # our request has been in place
        written_over = None  # a version that the watch may still show after our write
        while True:
            claim = self._claim(choice, uid)
            if claim.bound:
                if volume := self._volume(claim.volume_name):
                    return volume
            elif (needed := self._write_needed(choice, claim)) is None:
                asked = True
            elif needed[0] != written_over:
                if asked:
                    raise VolumeError(_withdrawn(choice))
                written_over, write = needed
                asked = await self._send(write, choice)
                continue
            volume_name = claim.volume_name or choice.volume
            await self._signals.news_of((Claim.KIND, claim.key), (Volume.KIND, volume_name))

    def _write_needed(self, choice: VolumeChoice, claim: Claim) -> tuple[str, _Write] | None:
        """The version to write over, and the write. None where the choice is in place."""
        if choice.node:
            if claim.selected_node == choice.node:
                return None
            if claim.selected_node:
                raise VolumeError(f"claim {claim.key} is meant for node {claim.selected_node}")
            return claim.version, partial(select_node, self._client, claim, choice.node)
        volume = self._volume(choice.volume)
        if volume is None or not (volume.free or volume.is_for(claim)):
            raise VolumeError(f"volume {choice.volume} is no longer free for claim {claim.key}")
        if volume.claim_uid:
            return None
        return volume.version, partial(set_claim_ref, self._client, volume, claim)

    async def _send(self, write: _Write, choice: VolumeChoice) -> bool:
        """False if the object has changed meanwhile, and the watch is about to say how."""
        failures = 0
        while True:
            try:
                async with self._writers:
                    await write()
            except KubeError as error:
                if has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    return False
                failures += 1
                if not error.transient or failures == _TRIES:
                    raise VolumeError(f"cannot bind claim {choice.claim}: {error}") from error
                await asyncio.sleep(retry_delay(failures, error))
            else:
                return True

    def _claim(self, choice: VolumeChoice, uid: str | None = None) -> Claim:
        namespace, _, name = choice.claim.partition("/")
        claim = self._cluster.record(Claim.KIND, Claim, name, namespace)
        if claim is None or claim.terminating or uid not in (None, claim.uid):
            raise VolumeError(f"claim {choice.claim} was deleted")
        return claim

    def _volume(self, name: str) -> Volume | None:
        return self._cluster.record(Volume.KIND, Volume, name)


def _withdrawn(choice: VolumeChoice) -> str:
    if choice.node:
        return f"provisioning failed for claim {choice.claim} on node {choice.node}"
    return f"volume {choice.volume} was taken back from claim {choice.claim}"
