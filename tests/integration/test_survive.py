"""`policysched run` when a process dies or stalls, or what it is fed goes bad."""

import math
import signal
import sys

import pytest
import yaml

from tests.support.invariants import assert_invariants, left_waiting, overcommitted, partly_bound
from tests.support.objects import configmap, gang, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

POLICY = """policy gangs {
  gang by pod.labels["groupName"] minAvailable number(pod.labels["minAvailable"])
  order number(pod.labels["urgency"])
}"""
SOURCE, NAMESPACE = "policysched-policies", "policysched"
URGENT = {"urgency": "9"}

# Runs the product with each way into a rule raising for the pod that is named after it.
WITH_FAULTY_RULES = """
from policysched._cli import main
from policysched._compiler import Bundle
from policysched._engine.waiting.order import Order
from policysched._plugins.node_affinity import NodeAffinity
from policysched._plugins.resources import Resources

def curse(owner, method, victim):
    healthy = getattr(owner, method)

    def faulty(self, *arguments):
        if any(getattr(getattr(each, "pod", each), "name", "") == victim for each in arguments):
            print("raising for", victim, flush=True)
            raise ZeroDivisionError("a bug")
        return healthy(self, *arguments)

    setattr(owner, method, faulty)

curse(Bundle, "gang_of", "gang")
curse(Bundle, "rules_for", "when")
curse(Order, "_value", "order")
curse(Resources, "verdicts", "filter")
curse(NodeAffinity, "could_help", "hint")
main()
"""


WITH_A_FAULTY_COMPILER = """
from policysched._cli import main
from policysched._compiler import bundle as _bundle

healthy = _bundle.check_bundle
_bundle.check_bundle = lambda files: 1 / 0 if "cursed.pol" in files else healthy(files)
main()
"""


@pytest.fixture
def proxy(cluster, api):
    api.create(configmap({"gangs.pol": POLICY}))
    api.create_all([node("left", cpu="2"), node("right", cpu="2")])
    with Proxy(cluster) as proxy:
        yield proxy


def members(name, size):
    return [pod(f"{name}-{index}", cpu="1", labels=gang(name, size)) for index in range(size)]


def config(folder, **settings):
    path = folder / "config.yaml"
    content = {"apiVersion": "policysched.io/v1", "kind": "SchedulerConfig", **settings}
    path.write_text(yaml.safe_dump(content))
    return f"--config={path}"


def bound(api):
    return {name for name, place in api.placements().items() if place}


def test_the_checker_sees_each_invariant_broken_and_no_fault_in_a_gang_that_cannot_fit():
    nodes = [node("only", cpu="2")]
    half = [pod("in", cpu="1", node="only", labels=gang("job", 2)), *members("job", 2)[:1]]

    assert overcommitted(nodes, [pod(name, cpu="1500m", node="only") for name in "ab"])
    assert partly_bound(half) == ["gang default/job: 1 bound of at least 2"]
    assert left_waiting(nodes, half) == ["gang default/job fits, and waits"]
    assert left_waiting(nodes, [pod("a", cpu="2"), pod("b", cpu="3"), *members("large", 3)]) == [
        "pod default/a fits, and waits"
    ]


def test_a_gang_cut_in_two_by_kill_9_is_completed_ahead_of_more_urgent_pods(cluster, api, proxy):
    proxy.spoil("/job-[23]/binding", hold=True, times=2)
    api.create_all(members("job", 4))
    scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
    scheduler.wait_for(lambda: bound(api) == {"job-0", "job-1"}, "half of the gang to be bound")
    scheduler.kill()
    api.create_all([pod(name, cpu="1", labels=URGENT) for name in "ab"])

    Scheduler(cluster).wait_until_waiting("b", "Insufficient cpu")

    assert_invariants(api)


def test_an_api_server_killed_mid_bind_leaves_every_node_exactly_full(fresh_cluster):
    cluster, api = fresh_cluster, fresh_cluster.api
    # Packing, so that any room that is wrongly freed is the first to be given away.
    api.create(configmap({"gangs.pol": POLICY, "pack.pol": "policy pack { score -node.free.cpu }"}))
    api.create_all([node(f"node-{index}", cpu="3") for index in range(150)])
    pods = []
    for name in (f"job-{index}" for index in range(30)):  # mixed, so that both sorts are in flight
        pods += members(name, 5) + [pod(f"{name}-lone-{index}", cpu="1") for index in range(15)]
    api.create_all(pods)
    with Proxy(cluster) as proxy:
        # The worst case: binds commit, and neither their replies nor the watch say so.
        proxy.spoil(r"/pods\?watch", hold=True)
        proxy.spoil("/binding", times=101)
        unanswered = proxy.spoil("/binding", times=16, hold_reply=True, lose_reply=True)
        proxy.spoil("/binding", times=16, hold=True)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for(lambda: unanswered.hits == 16, "binds in flight")
        scheduler.wait_for(lambda: len(bound(api)) >= 117, "them to commit")
        assert len(bound(api)) < 450

        cluster.kill_api_server()
        blind = proxy.spoil(r"/pods\?limit", status=503, times=math.inf)
        proxy.release()
        cluster.start_api_server()
        scheduler.wait_for(lambda: blind.hits, "a spell in which binds work and lists do not")
        blind.times = 0

        assert_invariants(api, timeout=60)
        assert len(bound(api)) == 450
        scheduler.check_running()


def test_a_watch_that_goes_silent_is_replaced_and_nothing_is_missed(cluster, api, proxy, tmp_path):
    flag = config(tmp_path, clientConnection={"watchSilenceTimeout": "2s"})
    api.create_all([pod("resident", cpu="2", node="left"), *members("job", 3)])
    scheduler = Scheduler(cluster, flag, kubeconfig=proxy.kubeconfig)
    scheduler.wait_until_waiting("job-0")
    silent = proxy.spoil(r"/pods\?watch", fall_silent=True)
    scheduler.wait_for(lambda: silent.hits, "the next watch")

    api.delete("Pod", "resident")
    api.create_all([pod(name, cpu="1") for name in "ab"])

    assert_invariants(api)
    assert "cannot follow pods" in scheduler.log


def test_a_leader_frozen_past_its_lease_sends_none_of_its_old_binds(cluster, api, proxy, tmp_path):
    timing = {"leaseDuration": "3s", "renewDeadline": "2500ms", "retryPeriod": "200ms"}
    flags = ["--leader-elect", config(tmp_path, leaderElection=timing)]
    throttled = proxy.spoil("/binding", status=429, times=math.inf)
    leader = Scheduler(cluster, *flags, kubeconfig=proxy.kubeconfig)
    leader.wait_for_log("ready: scheduling")
    standby = Scheduler(cluster, *flags)
    standby.wait_until_ready()
    api.create_all(members("job", 4))
    leader.wait_for_log("its room there is held", times=4)

    leader.send_signal(signal.SIGSTOP)
    api.create_all([pod(name, cpu="2", labels=URGENT) for name in "ab"])
    for name in "ab":  # they take the room that the frozen leader believes is the gang's
        standby.wait_until_bound(name)
    throttled.times = 0
    leader.send_signal(signal.SIGCONT)

    assert leader.wait() != 0
    assert "lost Lease" in leader.log
    assert proxy.count("/binding") == throttled.hits
    assert_invariants(api)


def test_the_last_good_policies_outlive_each_kind_of_damage_and_a_restart(cluster, api, proxy):
    source = api.path("ConfigMap", SOURCE, NAMESPACE)
    good = {"gangs.pol": POLICY, "right.pol": 'policy right { prefer node.name == "right" }'}
    api.request("PUT", source, configmap(good))
    program = [sys.executable, "-c", WITH_A_FAULTY_COMPILER]
    scheduler = Scheduler(cluster, program=program)
    scheduler.wait_for(lambda: api.get("ConfigMap", f"{SOURCE}-active", NAMESPACE), "the copy")
    damages = [
        ("PUT", configmap({"broken.pol": "policy {"}), "broken.pol:1:"),
        ("PUT", configmap({"cursed.pol": "# valid"}), "internal error"),
        ("PUT", configmap({}), "no .pol file"),
        ("DELETE", None, "does not exist"),
    ]
    for index, (method, body, complaint) in enumerate(damages):
        api.request(method, source, body)
        scheduler.wait_for_log(complaint)
        scheduler.kill()
        labels = gang(f"job-{index}", 2)
        api.create_all([pod(f"{name}-{index}", cpu="10m", labels=labels) for name in "ab"])
        scheduler = Scheduler(cluster, program=program)
        scheduler.wait_for_log(complaint)
        assert_invariants(api)

    assert set(api.placements().values()) == {"right"}


def test_pods_that_cannot_be_decoded_say_so_keep_their_room_and_stop_nobody(cluster, api, proxy):
    proxy.spoil(r"GET .*/pods", rewrite=(b'"1999m"', b'{"from": "the future"}'), times=math.inf)
    api.create(pod("listed", cpu="1999m", node="left"))
    scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
    scheduler.wait_for_log("ready")

    api.create(pod("watched", cpu="1999m"))
    scheduler.wait_until_waiting("watched", "cannot understand")
    api.create_all([pod(name, cpu="1") for name in "abc"])

    for name in "abc":
        scheduler.wait_for(lambda name=name: api.scheduled_condition(name), f"{name} to be tried")
    assert_invariants(api)


def test_pods_that_make_a_rule_raise_say_so_and_stop_nobody(cluster, api, proxy):
    cursed = ["gang", "when", "order", "filter"]
    api.create_all([pod(name, cpu="1", labels=URGENT) for name in cursed])
    api.create_all([pod(name, cpu="2", node=name) for name in ("left", "right")])
    api.create_all([*members("job", 2), pod("hint", nodeSelector={"a": "b"})])

    scheduler = Scheduler(cluster, program=[sys.executable, "-c", WITH_FAULTY_RULES])

    for name in cursed:
        assert scheduler.wait_until_waiting(name, "a bug")["reason"] == "SchedulerError"
    scheduler.wait_until_waiting("hint", "node affinity/selector")
    api.patch("Node", "left", {"metadata": {"labels": {"a": "b"}}})
    api.delete("Pod", "left")
    api.delete("Pod", "right")
    assert_invariants(api, excused=cursed)
    assert "raising for hint" in scheduler.log
