"""What a scheduler writes about a backlog that it inherits."""

from tests.support.binaries import ROOT
from tests.support.objects import configmap, gang, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler


def test_a_restart_writes_only_to_the_pods_whose_reason_has_changed(cluster, api):
    names = [f"p{i}" for i in range(40)]
    api.create(configmap({"memory.pol": (ROOT / "policies" / "memory.pol").read_text()}))
    api.create_all([node("a"), *(pod(name, cpu="9") for name in names[:32])])
    api.create_all([pod(name, cpu="9", labels=gang("g", 8)) for name in names[32:]])
    first = Scheduler(cluster)
    for name in names:
        first.wait_until_waiting(name, "Insufficient cpu")
    assert first.stop() == 0
    assert first.log.count(" waits: ") == 32 + 1

    api.create_all([node("b"), node("c"), pod("new", cpu="9")])
    with Proxy(cluster) as proxy:
        second = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        second.wait_for_log("0/3 nodes are available: 3 Insufficient cpu", times=32 + 1 + 1)
        second.wait_until_waiting("new")
        assert second.metrics()["policysched_oldest_untried_pod_age_seconds"] == 0
        assert second.stop() == 0
    # Each pod is reminded once in 1,800 seconds, so the turn of one or two may have come.
    assert proxy.count("PATCH .*/pods/new/status") == 1
    assert proxy.count(r"PATCH .*/pods/p\d+/status") <= 5
    assert proxy.count("POST .*/default/events") <= 1 + 5
