"""Two instances behind one Lease: only one decides, and its successor knows what it did."""

import json
import signal

import pytest

from tests.support.objects import configmap, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

POLICY = "policy memory { score +node.allocatable.memory }\n"
LEADING = 'leader_election_master_status{name="policysched"}'
POD_LIST = r"GET /api/v1/pods\?limit"
POD_WATCH = r"GET /api/v1/pods\?watch"
RELISTING = "listing the pods again"


@pytest.fixture(autouse=True)
def one_node(api):
    api.create_all([node("only", cpu=2), configmap({"memory.pol": POLICY})])


def elected(cluster, *, lease="60s", renew="40s", kubeconfig=None):
    election = {"leaseDuration": lease, "renewDeadline": renew, "retryPeriod": "300ms"}
    config = cluster.new_path("config", ".json")
    header = {"apiVersion": "policysched.io/v1", "kind": "SchedulerConfig"}
    config.write_text(json.dumps(header | {"leaderElection": election}))
    return Scheduler(cluster, "--leader-elect=true", "--config", config, kubeconfig=kubeconfig)


def leader_of(cluster, **how):
    leader = elected(cluster, **how)
    leader.wait_for_log("ready: scheduling")
    return leader


def standby_of(cluster, **how):
    standby = elected(cluster, **how)
    standby.wait_for_log("standing by")
    return standby


def lease(api):
    return api.get("Lease", "policysched", "policysched")["spec"]


def writes(proxy):
    return [request for request in proxy.requests if not request.startswith("GET")]


def test_a_standby_follows_but_writes_nothing_until_the_leader_hands_over(cluster, api):
    leader = leader_of(cluster)
    with Proxy(cluster) as proxy:
        standby = standby_of(cluster, kubeconfig=proxy.kubeconfig)
        standby.wait_until_ready()
        api.apply(configmap({"memory.pol": POLICY.replace("+", "-")}))
        api.create_all([pod("first", 1), pod("huge", 3)])
        leader.wait_until_bound("first")
        standby.wait_for_log("is in force", times=2)
        assert (leader.metrics()[LEADING], standby.metrics()[LEADING]) == (1, 0)
        assert writes(proxy) == []
        holder = lease(api)["holderIdentity"]

        assert leader.stop() == 0
        api.create(pod("second", 1))

        # The Lease would last longer than this waits, so it must have been released.
        assert standby.wait_until_bound("second") == "only"
        assert lease(api)["holderIdentity"] != holder
        assert lease(api)["leaseTransitions"] == 1
        assert proxy.count(POD_LIST) == 1
        standby.kill()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_successor_whose_watch_lags_catches_up_before_it_decides(cluster, api, ending):
    api.create(pod("older", 3))
    leader = leader_of(cluster, lease="3s", renew="2.5s")
    with Proxy(cluster) as proxy:
        proxy.spoil(POD_WATCH, hold=True)
        standby = standby_of(cluster, kubeconfig=proxy.kubeconfig)
        # The standby's watch shows neither this pod nor its bind.
        api.create(pod("unseen", 2))
        leader.wait_until_bound("unseen")
        leader.send_signal(ending)
        leader.wait()
        api.patch("Node", "only", {"status": {"allocatable": {"cpu": "4"}}}, subresource="status")
        api.create(pod("probe", 1, priority=-1))

        standby.wait_for_log("ready: scheduling")

        assert standby.wait_until_bound("probe") == "only"
        assert api.node_of("older") is None
        assert RELISTING in standby.log
        standby.kill()


def test_a_leader_frozen_past_its_lease_exits_without_another_write(cluster, api):
    with Proxy(cluster) as proxy:
        leader = leader_of(cluster, lease="3s", renew="2.5s", kubeconfig=proxy.kubeconfig)
        standby = standby_of(cluster)
        leader.send_signal(signal.SIGSTOP)
        api.create(pod("contested", 2))
        standby.wait_until_bound("contested")
        before = writes(proxy)

        leader.send_signal(signal.SIGCONT)

        assert leader.wait() == 2
        assert "error: lost Lease policysched/policysched: not renewed" in leader.log
        assert "Traceback" not in leader.log
        assert writes(proxy) == before


def test_a_leader_whose_lease_is_taken_exits_and_one_whose_lease_is_deleted_stays(cluster, api):
    leader = leader_of(cluster)
    holder = lease(api)["holderIdentity"]
    api.delete("Lease", "policysched", "policysched")
    leader.wait_for(lambda: api.get("Lease", "policysched", "policysched"), "a new Lease")
    assert lease(api)["holderIdentity"] == holder

    api.patch("Lease", "policysched", {"spec": {"holderIdentity": "rival"}}, "policysched")

    assert leader.wait() == 2
    assert "it is now held by rival" in leader.log


def test_the_lease_is_kept_on_the_way_out_while_a_bind_may_yet_commit(cluster, api):
    with Proxy(cluster) as proxy:
        leader = leader_of(cluster, kubeconfig=proxy.kubeconfig)
        held = proxy.spoil("POST .*/binding", hold=True)
        api.create(pod("slow", 1))
        leader.wait_for(lambda: held.hits, "the bind")

        leader.send_signal(signal.SIGTERM)

        leader.wait_for(lambda: leader.get("/readyz") == (503, "shutting down\n"), "unreadiness")
        assert leader.metrics()["policysched_unsettled_binds"] == 1
        assert leader.wait() == 0
        assert "stopping with 1 binds unsettled" in leader.log
        assert lease(api)["holderIdentity"]


def test_a_lease_that_we_may_not_use_is_one_clear_error(cluster):
    scheduler = Scheduler(cluster, "--leader-elect", "--lock-object-name", "not-ours")

    assert scheduler.wait() == 2
    assert 'leases.coordination.k8s.io "not-ours" is forbidden' in scheduler.log
    assert "Traceback" not in scheduler.log
