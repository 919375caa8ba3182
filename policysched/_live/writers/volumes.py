"""Gets a claim bound as the engine chose: makes one write, and waits for the controllers."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from policysched._engine import Reason
from policysched._kube import Client, KubeError, has_status, select_node, set_claim_ref
from policysched._live.feeds.signals import Signals
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.prebind import PreBindError
from policysched._live.writers.retries import with_retries
from policysched._model import (
    Claim,
    ClusterReader,
    Node,
    NodeDrivers,
    Volume,
    VolumeChoice,
    reaches,
)

_Write = Callable[[], Awaitable[None]]


class VolumeWriter:
    activity = "binding volumes"
    reason = Reason.WAITING_FOR_VOLUMES
    outcome = "bound"

    def __init__(
        self, client: Client, cluster: ClusterReader, signals: Signals, calls: FairQueue
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._signals = signals
        self._calls = calls

    def describe(self, choice: VolumeChoice) -> str:
        return f"claim {choice.claim}"

    async def write(self, choice: VolumeChoice) -> None:
        uid = self._claim(choice).uid
        was_in_place = False  # if it then needs writing again, somebody has undone it
        written_over = None  # a version that the watch may still show after our write
        while True:
            claim = self._claim(choice, uid)
            if claim.bound:
                if self._volume(claim.volume_name):
                    return
            elif (needed := self._write_needed(choice, claim)) is None:
                was_in_place = True
            elif needed[0] != written_over:
                if was_in_place:
                    raise PreBindError(_why_undone(choice))
                written_over, write = needed
                try:
                    await self._send(claim.namespace, write)
                    was_in_place = True
                except KubeError as error:  # after a conflict, the watch brings the newer version
                    if not has_status(error, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                        raise PreBindError(f"cannot bind claim {choice.claim}: {error}") from error
                continue
            volume_name = claim.volume_name or choice.volume
            await self._signals.news_of((Claim.KIND, claim.key), (Volume.KIND, volume_name))

    def check(self, choice: VolumeChoice, node: Node) -> None:
        """The claim's volume may be newly provisioned, or another than the chosen one."""
        name = self._claim(choice).volume_name
        volume = self._volume(name)
        drivers = self._cluster.record(NodeDrivers.KIND, NodeDrivers, node.name)
        if volume is None or not reaches(volume.reach_with(drivers), node.labels):
            raise PreBindError(f"volume {name} cannot be used on node {node.name}")

    def _write_needed(self, choice: VolumeChoice, claim: Claim) -> tuple[str, _Write] | None:
        """The version to write over, and the write. None where the choice is in place."""
        if choice.node:
            if claim.selected_node == choice.node:
                return None
            if claim.selected_node:
                raise PreBindError(f"claim {claim.key} is meant for node {claim.selected_node}")
            return claim.version, partial(select_node, self._client, claim, choice.node)
        volume = self._volume(choice.volume)
        if volume is None or not (volume.free or volume.is_for(claim)):
            raise PreBindError(f"volume {choice.volume} is no longer free for claim {claim.key}")
        if volume.claim_uid:
            return None
        return volume.version, partial(set_claim_ref, self._client, volume, claim)

    @with_retries
    async def _send(self, namespace: str, write: _Write) -> None:
        async with self._calls.slot(namespace):
            await write()

    def _claim(self, choice: VolumeChoice, uid: str | None = None) -> Claim:
        namespace, _, name = choice.claim.partition("/")
        claim = self._cluster.record(Claim.KIND, Claim, name, namespace)
        if claim is None or claim.terminating or uid not in (None, claim.uid):
            raise PreBindError(f"claim {choice.claim} was deleted")
        return claim

    def _volume(self, name: str) -> Volume | None:
        return self._cluster.record(Volume.KIND, Volume, name)


def _why_undone(choice: VolumeChoice) -> str:
    if choice.node:
        return f"provisioning failed for claim {choice.claim} on node {choice.node}"
    return f"volume {choice.volume} was taken back from claim {choice.claim}"
