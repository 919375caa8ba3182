"""Parts of the live scheduler, each on its own against the real API server."""

import asyncio
import json
from contextlib import asynccontextmanager

from policysched._compiler import compile_bundle
from policysched._engine import Cause, Engine, Evict, Placement, Reason, Settings, Wait
from policysched._kube import CredentialSource, Reflector, Resource, Timeouts, connect
from policysched._live import FromConfigMap
from policysched._live.server.metrics import Metrics
from policysched._live.writers.eviction.evictor import Evictor
from policysched._live.writers.eviction.pace import PaceKeeper
from policysched._live.writers.reporter import Reporter
from policysched._live.writers.urgent import UrgentWork
from policysched._model import KINDS
from tests.support.api import wait_for
from tests.support.objects import manifest, node, pod
from tests.support.proxy import Proxy

GROUP = "scheduling.x-k8s.io"


class Names:
    def __init__(self):
        self.names, self.lists = set(), 0

    def begin_list(self):
        self.names = set()

    def end_list(self):
        self.lists += 1

    def failed(self, error):
        pass

    def watching(self):
        pass

    def needs_list(self):
        return False

    def put(self, raw):
        self.names.add(json.loads(raw)["metadata"]["name"])

    def delete(self, raw):
        self.names.remove(json.loads(raw)["metadata"]["name"])


def decoded(created):
    return KINDS["Pod"].decode(json.dumps(created).encode())


def client_of(kubeconfig, **timeouts):
    return connect(CredentialSource(str(kubeconfig), None), Timeouts(**timeouts))


async def until(condition, message):
    await asyncio.to_thread(wait_for, condition, message)


@asynccontextmanager
async def running(*jobs):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        yield
        for task in tasks:
            task.cancel()


def new_engine():
    return Engine(compile_bundle({}), Settings(scheduler_names=None), 0.0)


def test_an_optional_kind_may_appear_in_another_version_and_vanish(cluster, api):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v9", "served": True, "storage": True, "schema": schema}],
    }
    name, kind = f"podgroups.{GROUP}", "CustomResourceDefinition"
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    definition = manifest("apiextensions.k8s.io/v1", kind, name, annotations=approval, spec=spec)

    async def scenario():
        sink, resource = Names(), Resource(GROUP, "v1alpha1", "podgroups", optional=True)
        async with (
            client_of(cluster.scheduler_kubeconfig) as client,
            running(Reflector(client, resource, sink).run(fail_at_start=True)),
        ):
            await until(lambda: sink.lists, "an empty list")
            api.create(definition)
            api.create(manifest(f"{GROUP}/v9", "PodGroup", "g", namespace="default"))
            await until(lambda: sink.names == {"g"}, "the group to appear")
            lists = sink.lists
            api.delete(kind, name)
            await until(lambda: sink.lists > lists and not sink.names, "the kind to vanish")

    asyncio.run(scenario())


def test_an_optional_kind_is_not_taken_for_gone_when_it_is_forbidden_for_a_moment(cluster, api):
    async def scenario(proxy):
        sink, resource = Names(), Resource("storage.k8s.io", "v1", "csinodes", optional=True)
        api.create(manifest("storage.k8s.io/v1", "CSINode", "n", spec={"drivers": []}))
        async with (
            client_of(proxy.kubeconfig) as client,
            running(Reflector(client, resource, sink).run(fail_at_start=True)),
        ):
            await until(lambda: proxy.count("watch=true"), "the watch")
            proxy.spoil("csinodes", status=403, times=2)
            await asyncio.to_thread(proxy.cut_watches)
            await until(lambda: sink.lists > 1, "another list")
            assert sink.names == {"n"}

    with Proxy(cluster) as proxy:
        asyncio.run(scenario(proxy))


def test_a_silent_watch_is_given_up_and_resumed_without_a_list(cluster, api):
    async def scenario(proxy):
        sink, silence = Names(), proxy.spoil("watch", hold=True)
        async with (
            client_of(proxy.kubeconfig, watch_silence=0.5) as client,
            running(Reflector(client, Resource("", "v1", "nodes"), sink).run(fail_at_start=True)),
        ):
            await until(lambda: silence.hits, "a watch")
            api.create(node("late"))
            await until(lambda: sink.names == {"late"}, "the node")
        assert sink.lists == 1

    with Proxy(cluster) as proxy:
        asyncio.run(scenario(proxy))


def test_victims_are_marked_and_deleted_but_never_a_namesake(cluster, api):
    def assigned(name):
        return decoded(api.create(pod(name, node="n", terminationGracePeriodSeconds=30)))

    victims = [assigned(name) for name in ("victim", "replaced", "guarded")]
    api.delete("Pod", "replaced", gracePeriodSeconds=0)
    assigned("replaced")
    preemptor = decoded(api.create(pod("important")))
    failed, engine = [], new_engine()
    engine.eviction_failed = lambda uid, _: failed.append(uid)

    async def scenario(proxy):
        proxy.spoil("DELETE .*/victim", status=500)
        proxy.spoil("DELETE .*/guarded", status=403)
        async with client_of(proxy.kubeconfig) as client:
            reporter = Reporter(client, new_engine(), UrgentWork())
            evictor = Evictor(
                client,
                new_engine(),
                reporter,
                UrgentWork(),
                Metrics("", None),
                PaceKeeper(client, engine, FromConfigMap("policysched", "policies"), ()),
                lambda: engine,
            )
            async with running(reporter.run(), evictor.run()):
                for each in victims:  # together, the one that is refused would spare the others
                    alone = (Placement(each, "n"),)
                    evictor.preempt(Evict(alone, preemptor, causes=(Cause.PRIORITY,)))
                await evictor.drain()
                await reporter.drain()

    with Proxy(cluster) as proxy:
        asyncio.run(scenario(proxy))

    victim, namesake = api.get("Pod", "victim"), api.get("Pod", "replaced")
    assert victim["metadata"]["deletionTimestamp"]
    assert [each["reason"] for each in victim["status"]["conditions"]] == ["PreemptionByScheduler"]
    assert [each["message"] for each in api.events("victim")] == [
        f"Preempted by pod {preemptor.uid} on node n to accommodate a higher priority pod; "
        "the preemptor is important"
    ]
    assert "deletionTimestamp" not in namesake["metadata"]
    assert "conditions" not in namesake["status"]
    assert failed == [victims[2].uid]


def test_a_nomination_is_set_and_cleared_and_a_late_write_spares_a_bound_pod(cluster, api):
    waiting = decoded(api.create(pod("a")))
    engine = new_engine()
    engine.upsert(waiting)

    async def scenario():
        async with client_of(cluster.scheduler_kubeconfig) as client:
            reporter = Reporter(client, engine, UrgentWork())

            async def report(message, nominated=""):
                reporter.waiting(Wait(waiting, Reason.UNSCHEDULABLE, message, nominated))
                await reporter.drain()
                return api.get("Pod", "a")["status"]

            async with running(reporter.run()):
                assert (await report("€" * 2000, "n"))["nominatedNodeName"] == "n"
                assert [each["message"] for each in api.events("a")] == ["€" * 340 + " ..."]
                assert "nominatedNodeName" not in await report("no room")
                binding = manifest("v1", "Binding", "a", target={"name": "n"})
                api.request("POST", api.path("Pod", "a", subresource="binding"), binding)
                assert [each["status"] for each in (await report("late"))["conditions"]] == ["True"]

    asyncio.run(scenario())
