"""Held binds against the real API server. The tests play the watches, so that they can lag."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from policysched._kube import CredentialSource, Timeouts, connect
from policysched._live.feeds.signals import Signals
from policysched._live.writers import prebind
from policysched._live.writers.fair_queue import FairQueue
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._live.writers.volumes import VolumeWriter
from policysched._model import VolumeChoice
from tests.support.objects import node
from tests.support.storage import (
    DRIVER,
    SELECTED_NODE,
    ZONE,
    among,
    claim,
    migrated,
    storage_class,
    user,
    volume,
)
from tests.support.world import World, decode

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


class Held:
    """The bind of pod `p`, which mounts claim `c`, in a gate."""

    def __init__(self, client, api, objects):
        self._api = api
        api.create_all(objects)
        for name in (each["metadata"]["name"] for each in objects if each["kind"] == VOLUME):
            api.patch(VOLUME, name, {"status": {"phase": "Available"}}, subresource="status")
        stored = [api.get(each["kind"], each["metadata"]["name"]) for each in objects]
        only_node = node("a", labels={"topology.gke.io/zone": "x"})
        world = World(only_node, storage_class(), storage_class("fast", DRIVER), *stored)
        self._engine = world.engine
        self.outcome = asyncio.get_running_loop().create_future()
        self._signals = Signals()
        self.calls = FairQueue(4)
        self.gate = prebind.PreBind(
            world.engine,
            Reporter(client, world.engine, UrgentWork()),
            self._signals,
            self.calls,
            UrgentWork(),
            {VolumeChoice: VolumeWriter(client, world.engine.cluster, self._signals, self.calls)},
            lambda *_: self.outcome.set_result("released"),
            lambda _, message: self.outcome.set_result(message),
        )
        (bind,) = world.add(user("p", "c")).run(confirm=False).decisions
        self.gate.submit(bind, 0.0)
        self._answers = asyncio.Queue()
        self._request, client.request = client.request, self._recorded

    async def _recorded(self, *arguments):
        request = asyncio.ensure_future(self._request(*arguments))
        request.add_done_callback(self._answers.put_nowait)
        return await request

    async def next_write(self):
        error = (await self._answers.get()).exception()
        return error.status if error else 200

    def catch_up(self, kind, name):
        record = decode(self._api.get(kind, name))
        self._engine.upsert(record)
        self._signals.changed(kind, record.key)


@asynccontextmanager
async def holding(cluster, *objects):
    """The gate starts work at the caller's first `await`."""
    credentials = CredentialSource(str(cluster.kubeconfig), None)
    async with asyncio.timeout(30), connect(credentials, Timeouts()) as client:
        held = Held(client, cluster.api, objects)
        running = asyncio.gather(held.gate.run(), held.calls.run())
        try:
            yield held
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)


def test_a_claim_that_is_not_bound_in_time_ends_the_hold_and_is_named(cluster, monkeypatch):
    monkeypatch.setattr(prebind, "_TIMEOUT_SECONDS", 0.05)

    async def scenario():
        async with holding(cluster, claim("c", of="fast")) as held:
            assert held.gate.withheld
            return await held.outcome, held.gate.withheld

    message = "binding volumes failed: claim default/c was not bound within 0.05 s"
    assert asyncio.run(scenario()) == (message, set())


@pytest.mark.parametrize(
    ("objects", "kind", "name", "request_in"),
    [
        ([claim("c", of="fast")], CLAIM, "c", SELECTED_NODE),
        ([claim("c"), volume("v", on="a")], VOLUME, "v", "claimRef"),
    ],
)
def test_a_write_that_conflicts_is_made_again_over_the_newer_version(
    cluster, api, objects, kind, name, request_in
):
    async def scenario():
        async with holding(cluster, *objects) as held:
            api.patch(kind, name, {"metadata": {"labels": {"edited": "meanwhile"}}})
            assert await held.next_write() == 409
            assert request_in not in str(api.get(kind, name))
            held.catch_up(kind, name)
            assert await held.next_write() == 200
            assert request_in in str(api.get(kind, name))
            assert not held.outcome.done()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("objects", "kind", "name", "theirs", "fault"),
    [
        (
            [claim("c", of="fast")],
            CLAIM,
            "c",
            {"metadata": {"annotations": {SELECTED_NODE: "b"}}},
            "claim default/c is meant for node b",
        ),
        (
            [claim("c"), volume("v", on="a")],
            VOLUME,
            "v",
            {"spec": {"claimRef": {"namespace": "default", "name": "rival"}}},
            "volume v is no longer free for claim default/c",
        ),
    ],
)
def test_a_rival_that_wrote_first_is_not_overwritten(
    cluster, api, objects, kind, name, theirs, fault
):
    async def scenario():
        async with holding(cluster, *objects) as held:
            written = api.patch(kind, name, theirs)
            assert await held.next_write() == 409
            held.catch_up(kind, name)
            assert await held.outcome == f"binding volumes failed: {fault}"
            assert api.get(kind, name) == written

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("plugins", "outcome"),
    [
        ("kubernetes.io/gce-pd", "released"),
        ("", "binding volumes failed: volume v cannot be used on node a"),
    ],
)
def test_a_new_in_tree_volume_is_checked_in_its_drivers_keys_on_a_migrated_node(
    cluster, api, plugins, outcome
):
    async def scenario():
        async with holding(cluster, claim("c", of="fast"), migrated("a", plugins)) as held:
            assert await held.next_write() == 200
            disk = {"csi": None, "gcePersistentDisk": {"pdName": "d"}}
            api.create(volume("v", of="fast", on=[among(ZONE, "x")], **disk))
            held.catch_up(VOLUME, "v")
            api.patch(CLAIM, "c", claim("c", of="fast", volume="v"))
            held.catch_up(CLAIM, "c")
            return await held.outcome

    assert asyncio.run(scenario()) == outcome
