"""`policysched run` when requests to the real API server go wrong."""

import math
import signal

import pytest
import yaml

from tests.support.invariants import assert_invariants
from tests.support.objects import configmap, gang, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

POLICY = """policy gangs {
  gang by pod.labels["groupName"] minAvailable number(pod.labels["minAvailable"])
}"""


@pytest.fixture
def proxy(cluster, api):
    api.create(configmap({"gangs.pol": POLICY}))
    api.create(node("only", cpu="2"))
    with Proxy(cluster) as proxy:
        yield proxy


def start(cluster, proxy):
    return Scheduler(cluster, kubeconfig=proxy.kubeconfig)


def test_a_bind_and_an_event_whose_replies_are_lost_each_happen_once(cluster, api, proxy):
    proxy.spoil(r"/pods\?watch", hold=True)
    proxy.spoil("/a/binding", lose_reply=True)
    proxy.spoil("POST .*/default/events", lose_reply=True)
    api.create(pod("a", cpu="2"))
    api.create(pod("rival", cpu="2"))
    scheduler = start(cluster, proxy)
    scheduler.wait_for(lambda: proxy.count("POST .*/default/events") == 3, "a repeated event")
    assert scheduler.stop() == 0

    assert (proxy.count("/a/binding"), proxy.count("GET .*/pods/a$")) == (2, 1)
    assert [event["reason"] for event in api.events("a")] == ["Scheduled"]
    assert [event["reason"] for event in api.events("rival")] == ["FailedScheduling"]
    assert_invariants(api)


def test_after_an_unknown_outcome_no_refusal_frees_the_room(cluster, api, proxy):
    proxy.spoil("/a/binding", status=504)
    refusals = proxy.spoil("/a/binding", status=403, times=math.inf)
    api.create_all([pod("a", cpu="2")])
    scheduler = start(cluster, proxy)
    assert scheduler.wait_until_waiting("a", "room there is held")["reason"] == "SchedulerError"
    api.create(pod("b", cpu="2"))
    scheduler.wait_until_waiting("b", "Insufficient cpu")

    refusals.times = 0
    assert scheduler.wait_until_bound("a") == "only"
    assert_invariants(api)


def test_a_refused_bind_frees_the_room_and_says_why(cluster, api, proxy):
    proxy.spoil("/a/binding", status=403, times=math.inf)
    api.create(pod("a", cpu="2"))
    scheduler = start(cluster, proxy)
    scheduler.wait_until_waiting("a", "spoilt by the proxy")
    api.create(pod("b", cpu="2"))
    assert scheduler.wait_until_bound("b") == "only"
    assert_invariants(api)


def test_throttling_and_a_refused_member_do_not_break_up_a_gang(cluster, api, proxy):
    faults = [
        proxy.spoil(r"/nodes\?limit", status=429, retry_after=1),
        throttled := proxy.spoil("/a/binding", status=429, retry_after=1),
        proxy.spoil("/b/binding", status=403, times=2),
        repeated := proxy.spoil("/a/binding"),
    ]
    api.create_all([pod(name, cpu="1", labels=gang("pair", 2)) for name in "ab"])
    scheduler = start(cluster, proxy)
    assert [scheduler.wait_until_bound(name) for name in "ab"] == ["only", "only"]
    assert [fault.hits for fault in faults] == [1, 1, 2, 1]
    assert repeated.arrivals[0] - throttled.arrivals[0] >= 1
    assert " waits: " not in scheduler.log
    assert_invariants(api)


@pytest.mark.parametrize("in_stream", [False, True])
def test_what_changed_before_a_410_is_found_by_a_new_list(cluster, api, proxy, in_stream):
    proxy.spoil(r"/pods\?watch", hold=True, status=410, in_stream=in_stream)
    api.create_all([pod("resident", cpu="2", node="only"), pod("a", cpu="1"), pod("c", cpu="1")])
    scheduler = start(cluster, proxy)
    scheduler.wait_until_waiting("a", "Insufficient cpu")
    api.delete("Pod", "resident")
    api.create(pod("newcomer", cpu="1", node="only"))
    proxy.release()
    assert_invariants(api)

    proxy.cut_watches()
    api.create(pod("b"))
    assert scheduler.wait_until_bound("b") == "only"
    assert proxy.count(r"/pods\?limit=500") == 2
    assert_invariants(api)


def test_nothing_is_decided_while_a_watch_is_broken(cluster, api, proxy):
    outage = proxy.spoil(r"/nodes\?watch", status=503, times=math.inf)
    scheduler = start(cluster, proxy)
    scheduler.wait_for_log("cannot follow nodes")
    api.patch("Node", "only", {"spec": {"unschedulable": True}})
    api.create(pod("a"))
    tries = outage.hits
    scheduler.wait_for(lambda: outage.hits >= tries + 2, "two more tries")
    assert api.node_of("a") is None

    api.patch("Node", "only", {"spec": {"unschedulable": False}})
    outage.times = 0
    assert scheduler.wait_until_bound("a") == "only"
    assert_invariants(api)


def test_a_condition_is_written_although_our_copy_of_the_pod_is_stale(cluster, api, proxy):
    proxy.spoil(r"/pods\?watch", hold=True)
    api.create(pod("a", cpu="3"))
    scheduler = start(cluster, proxy)
    first = scheduler.wait_until_waiting("a", "0/1 nodes")
    api.create(node("second", taints=["new=cause"]))
    api.apply(configmap({"gangs.pol": POLICY + "\n"}))
    second = scheduler.wait_until_waiting("a", "0/2 nodes")
    assert second["lastTransitionTime"] == first["lastTransitionTime"]
    assert proxy.count("GET .*/pods/a$") >= 1


def test_sigterm_finishes_the_binds_in_flight(cluster, api, proxy):
    held = proxy.spoil("/b/binding", hold=True)
    api.create_all([pod(name, cpu="1", labels=gang("pair", 2)) for name in "ab"])
    scheduler = start(cluster, proxy)
    scheduler.wait_for(lambda: held.hits, "a bind in flight")
    scheduler.send_signal(signal.SIGTERM)
    scheduler.wait_for_log("stopping")
    api.create(pod("late"))
    proxy.release()
    assert scheduler.wait() == 0
    assert api.placements() == {"a": "only", "b": "only", "late": None}
    assert [event["reason"] for event in api.events("b")] == ["Scheduled"]
    assert_invariants(api, excused=["late"])


def test_a_gang_outlasts_a_token_that_expires_before_it_is_rotated(cluster, api, proxy, tmp_path):
    token = tmp_path / "token"
    token.write_text(cluster.scheduler_token + "\n")
    config = yaml.safe_load(proxy.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    proxy.kubeconfig.write_text(yaml.safe_dump(config))
    scheduler = start(cluster, proxy)
    scheduler.wait_for_log("ready")

    expired = proxy.spoil("", token=cluster.scheduler_token, status=401, times=math.inf)
    api.create_all([pod(name, cpu="1", labels=gang("pair", 2)) for name in "ab"])
    scheduler.wait_for(lambda: expired.hits >= 4, "binds to be refused twice")
    token.write_text(rotated := cluster.token_for("policysched", "policysched"))
    assert_invariants(api)
    assert proxy.tokens[-1] == f"Bearer {rotated}"
