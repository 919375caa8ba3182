"""Team queues on a real API server: reclaim, what its victims are told, and the stored usage."""

import asyncio
import json
import math
import sys
from datetime import UTC, datetime

import pytest

from policysched._kube import CredentialSource
from policysched._live import read_usage
from tests.integration.test_election import leader_of, standby_of
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, manifest, namespace, node, pod, usage_configmap
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

USAGE = "policysched-policies-usage"
BY_TEAM = 'policy teams { queue by pod.labels["team"] }'
POLICY = f"""
queue a {{ guarantee cpu 2 }}
queue b {{ guarantee cpu 2 limit cpu 2 }}
queue "*" {{}}
{BY_TEAM}
"""


@pytest.fixture(autouse=True)
def one_node(api):
    api.create_all([node("only", cpu=4), configmap({"queues.pol": POLICY})])


def member(name, cpu=1, **fields):
    """Its queue is the first letter of its name."""
    return pod(name, cpu, labels={"team": name[0]}, **fields)


def job(team, size, **fields):
    template = member(team, restartPolicy="Never", **fields)
    spec = {
        "parallelism": size,
        "template": {"metadata": {"labels": {"team": team}}, "spec": template["spec"]},
    }
    return manifest("batch/v1", "Job", team, namespace="default", spec=spec)


def pods_of(api, team):
    """The names of its bound pods, and of those that were told to wait."""
    pods = api.list("Pod", labelSelector=f"team={team}")
    pods = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
    bound = {each["metadata"]["name"] for each in pods if "nodeName" in each["spec"]}
    told = {each["metadata"]["name"] for each in pods if each["status"].get("conditions")}
    return bound, told - bound


def wait_for_counts(scheduler, api, **wanted):
    def counts():
        return {team: tuple(map(len, pods_of(api, team))) for team in wanted}

    scheduler.wait_for(lambda: counts() == wanted, f"{wanted} pods to be bound and waiting")


def settle(scheduler, api, name):
    """A pod of the lowest rank is told only after all that wait have been tried."""
    api.create(member(f"z-{name}", 100, priority=-1))
    scheduler.wait_until_waiting(f"z-{name}")


def series(scheduler, metric, **labels):
    text = ",".join(f'{key}="{value}"' for key, value in sorted(labels.items()))
    return scheduler.metrics().get(f"policysched_queue_{metric}{{{text}}}")


def entry(queues, name="policysched"):
    return {"schedulerNames": [name], "at": datetime.now(UTC).isoformat(), "queues": queues}


def stored(api):
    found = api.get("ConfigMap", USAGE, "policysched")
    return found and json.loads(found["data"]["usage.json"])


def test_victims_that_their_job_creates_again_do_not_take_the_room_back(cluster, api):
    cluster.start_controllers(["job"])
    scheduler = Scheduler(cluster)
    # Their priority is above that of the pods that will reclaim.
    api.create(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100))
    api.create(job("a", 4, priorityClassName="high"))
    wait_for_counts(scheduler, api, a=(4, 0))
    before, _ = pods_of(api, "a")

    api.create(job("b", 2))

    wait_for_counts(scheduler, api, a=(2, 2), b=(2, 0))
    settle(scheduler, api, "last")
    kept, again = pods_of(api, "a")
    assert kept < before
    assert again.isdisjoint(before)
    assert scheduler.log.count("preempted default/") == 2
    assert scheduler.log.count("bound default/") == 6
    assert_no_overcommit(api)
    assert series(scheduler, "evictions_total", queue="a", cause="reclaim") == 2
    assert series(scheduler, "wait_seconds_count", queue="b") == 2
    assert [series(scheduler, "waiting_pods", queue=each) for each in "ab*"] == [2, 0, 1]
    assert series(scheduler, "requested", queue="a", resource="cpu") == 2
    assert series(scheduler, "guarantee", queue="b", resource="cpu") == 2


def test_a_new_leader_finishes_a_reclaim_evicts_nobody_more_and_keeps_the_usage(cluster, api):
    api.create_all([usage_configmap(json.dumps([entry({"past": {"cpu": 3000}})])), namespace("b")])
    for name, priority in (("a0", 0), ("a1", 0), ("a2", 0), ("a3", -1)):
        api.create(member(name, node="only", priority=priority, terminationGracePeriodSeconds=600))
    leader = leader_of(cluster, lease="3s", renew="2.5s")
    standby = standby_of(cluster)
    claimant = api.create(member("b0", namespace="b"))
    leader.wait_for_log("preempted default/a3")
    leader.wait_for(lambda: api.get("Pod", "b0", "b")["status"].get("nominatedNodeName"), "b0")
    [event] = leader.wait_for(lambda: api.events("a3"), "the victim's event")
    leader.wait_for(lambda: "a" in stored(api)[0]["queues"], "the leader to store the usage")
    assert series(standby, "usage", queue="*", resource="cpu") == 0

    leader.kill()
    api.create(member("a-again", priority=100, preemptionPolicy="Never"))
    standby.wait_until_waiting("a-again")
    [condition] = api.get("Pod", "a3")["status"]["conditions"]
    api.delete("Pod", "a3", gracePeriodSeconds=0)

    assert standby.wait_until_bound("b0", "b") == "only"
    settle(standby, api, "last")
    assert pods_of(api, "a") == ({"a0", "a1", "a2"}, {"a-again"})
    assert "preempted" not in standby.log
    assert standby.log.index("restored the usage") < standby.log.index("ready: scheduling")
    assert series(standby, "usage", queue="*", resource="cpu") == pytest.approx(3, rel=1e-3)
    why = "to give queue b its guarantee, as queue a was borrowing"
    assert condition["message"] == f"policysched: preempting {why}"
    assert event["message"] == f"Preempted by pod {claimant['metadata']['uid']} on node only {why}"

    api.create(member("b1"))  # the one borrower that is left goes, as it would have before
    standby.wait_for_log("preempted default/a2")
    assert pods_of(api, "a")[0] == {"a0", "a1"}


def test_a_pod_at_its_limit_calls_no_autoscaler_and_an_urgent_one_displaces_its_own(cluster, api):
    api.create(member("b-low", 2, node="only"))
    api.create(member("b-more"))
    scheduler = Scheduler(cluster)
    condition = scheduler.wait_until_waiting("b-more", "limit")
    assert condition["reason"] == "RefusedByPolicy"

    api.create(member("b-urgent", 2, priority=10))

    assert scheduler.wait_until_bound("b-urgent") == "only"
    [event] = scheduler.wait_for(lambda: api.events("b-low"), "the victim's event")
    assert event["message"].endswith("within the limit of queue b; the preemptor is b-urgent")
    assert series(scheduler, "evictions_total", queue="b", cause="limit") == 1


TREE = f"""
pool h100 when node.labels["model"] == "h100"
pool a100 when node.labels["model"] == "a100"
queue science {{ guarantee gpu 4 in h100 }}
queue a {{ parent science  guarantee gpu 2 in h100 }}
queue b {{ parent science  guarantee gpu 2 in h100 }}
queue c {{ guarantee gpu 2 in h100 }}
queue "*" {{}}
{BY_TEAM}
"""


def use_tree(api, *pods):
    nodes = [node(model, 16, gpu=6, labels={"model": model}) for model in ("h100", "a100")]
    api.create_all([*nodes, *pods])
    api.apply(configmap({"queues.pol": TREE}))


def test_a_team_reclaims_in_its_pool_from_its_own_department(cluster, api):
    # The cheapest victim would be the one in the other pool, where b has no guarantee.
    use_tree(
        api,
        member("a-own", gpu=2, node="h100", priority=9),
        member("a-extra", gpu=2, node="h100", priority=5),
        member("c-own", gpu=2, node="h100"),
        member("a-elsewhere", gpu=6, node="a100", priority=1),
    )
    scheduler = Scheduler(cluster)

    api.create(member("b0", gpu=2))

    assert scheduler.wait_until_bound("b0") == "h100"
    [event] = scheduler.wait_for(lambda: api.events("a-extra"), "the victim's event")
    assert "to give queue b its guarantee, as queue a was borrowing" in event["message"]
    settle(scheduler, api, "last")
    assert (pods_of(api, "a")[0], pods_of(api, "c")[0]) == ({"a-own", "a-elsewhere"}, {"c-own"})
    assert_no_overcommit(api)
    department = (
        'policysched_department_pool_requested{department="science",pool="%s",resource="gpu"}'
    )
    assert [scheduler.metrics()[department % pool] for pool in ("h100", "a100")] == [4, 6]
    scheduler.wait_for(
        lambda: series(scheduler, "gpu_seconds_total", queue="b", pool="h100"), "use"
    )


def test_a_reload_with_a_bad_tree_leaves_the_bundle_in_force(cluster, api):
    use_tree(api, member("a-large", gpu=6, node="h100"), member("a-rest", gpu=6, node="a100"))
    scheduler = Scheduler(cluster)
    scheduler.wait_until_ready()

    def bundles():
        return [each for each in scheduler.metrics() if each.startswith("policysched_bundle_info")]

    before = bundles()
    bad_edits = {
        "queues.pol:4": TREE.replace("gpu 4 in h100", "gpu 3 in h100"),
        "queues.pol:7": TREE.replace("c { guarantee gpu 2 in h100", "c { guarantee gpu 2 in h200"),
    }
    for place, text in bad_edits.items():
        api.apply(configmap({"queues.pol": text}))
        scheduler.wait_for_log(place)

    api.create(member("b0", gpu=2))
    assert scheduler.wait_until_bound("b0") == "h100"
    assert len(before) == 1
    assert bundles() == before
    assert scheduler.metrics()['policysched_reloads_total{result="refused"}'] == 2


def test_usage_is_stored_on_the_way_out_beside_another_shards_and_can_be_read(cluster, api):
    other = entry({"a": {"memory": 5.0}}, "other")
    api.create_all([usage_configmap(json.dumps([other])), member("a0", 2)])
    scheduler = Scheduler(cluster)
    scheduler.wait_until_bound("a0")
    used = scheduler.wait_for(lambda: series(scheduler, "usage", queue="a", resource="cpu"), "use")

    assert scheduler.stop() == 0

    source = CredentialSource(str(cluster.kubeconfig), None)
    means, _ = asyncio.run(read_usage(source, "policysched", "policysched-policies", pytest.fail))
    assert used * 1000 <= means["a"]["cpu"] < 1
    assert means["a"]["memory"] == 5


def test_usage_is_touched_only_once_there_are_queues_and_never_written_by_a_dry_run(cluster, api):
    api.patch("ConfigMap", "policysched-policies", {"data": {"queues.pol": "#"}}, "policysched")
    api.create_all([usage_configmap(json.dumps([entry({"a": {"cpu": 1}})])), member("a0")])
    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_until_bound("a0")
        assert (scheduler.stop(), proxy.count(USAGE)) == (0, 0)

        dry = Scheduler(cluster, "--dry-run", kubeconfig=proxy.kubeconfig)
        dry.wait_for_log("ready: scheduling")
        api.patch(
            "ConfigMap", "policysched-policies", {"data": {"queues.pol": POLICY}}, "policysched"
        )
        dry.wait_for_log("restored the usage of 1 queues")
        assert (dry.stop(), proxy.count(USAGE)) == (0, 1)


def test_usage_that_can_be_read_only_later_is_not_overwritten_and_is_then_kept_fresh(cluster, api):
    api.create_all([usage_configmap(json.dumps([entry({"b": {"cpu": 1000}})])), member("a0")])
    hurried = (
        "import runpy; from policysched._live.usage import keeper; keeper._STORE_SECONDS = 1; "
        "runpy.run_module('policysched', run_name='__main__')"
    )
    with Proxy(cluster) as proxy:
        proxy.spoil(f"GET .*{USAGE}", status=403, times=2)
        program = (sys.executable, "-c", hurried)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig, program=program)

        def used_by_a():
            return stored(api)[0]["queues"].get("a", {}).get("cpu", 0)

        first = scheduler.wait_for(used_by_a, "usage to be stored")
        scheduler.wait_for(lambda: used_by_a() > first, "it to be stored again")
        scheduler.kill()
    assert stored(api)[0]["queues"]["b"]["cpu"] == pytest.approx(1000, rel=1e-3)
    assert scheduler.log.count("403 Forbidden") == 1


@pytest.mark.parametrize(
    ("text", "version", "status", "said", "is_replaced"),
    [
        ("[{", "1", None, "usage.json is damaged", True),
        ("[{", "2", None, "this version reads '1'", False),
        ("[]", "1", 403, "403", False),
    ],
)
def test_usage_that_cannot_be_read_stops_nothing(
    cluster, api, text, version, status, said, is_replaced
):
    api.create_all([usage_configmap(text, version), member("a0")])
    with Proxy(cluster) as proxy:
        proxy.spoil(USAGE, status=status, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)

        assert scheduler.wait_until_bound("a0") == "only"

        assert scheduler.stop() == 0
    assert said in scheduler.log
    now = api.get("ConfigMap", USAGE, "policysched")["data"]["usage.json"]
    assert (now != text) == is_replaced
