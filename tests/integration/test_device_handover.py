"""Devices where the scheduler dies, may only read, or cannot see resource.k8s.io at all."""

import json

import pytest
import yaml

from tests.support.allocations import check_devices, given_twice, results_of
from tests.support.api import ApiError
from tests.support.binaries import ROOT
from tests.support.devices import (
    API,
    DRIVER,
    claimant,
    device_class,
    gpus,
    resource_slice,
    wanted,
)
from tests.support.objects import configmap, gang, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

NO_RULES = configmap({"none.pol": "# No rules."})
CRASHES = {
    "untouched": ("PATCH .*/resourceclaims/untouched$", "hold"),
    "finalized": ("resourceclaims/finalized/status", "hold"),
    "unanswered": ("resourceclaims/unanswered/status", "hold_reply"),
    "allocated": ("pods/allocated/binding", "hold"),
    "bound": ("pods/bound/binding", "hold_reply"),
}


def create_claimants(api, names, *requests, **fields):
    claims, pods = zip(*(claimant(name, *requests, **fields) for name in names), strict=True)
    api.create_all(claims)
    api.create_all(pods)


def allocated(api):
    claims = api.list("ResourceClaim")
    return {e["metadata"]["name"]: results_of(e) for e in claims if results_of(e)}


def test_the_checker_sees_a_device_and_a_capacity_given_twice():
    def claim(device, **share):
        result = {"driver": DRIVER, "pool": "n", "device": device, **share}
        return {"status": {"allocation": {"devices": {"results": [result]}}}}

    slices = [resource_slice("n", gpus(2))]
    half = claim("gpu-1", shareID="x", consumedCapacity={"memory": "40Gi"})

    assert not given_twice(slices, [claim("gpu-0"), half, half])
    assert len(given_twice(slices, [claim("gpu-0"), claim("gpu-0"), half, half, half])) == 2


@pytest.mark.parametrize("successor", ["restart", "standby"])
def test_a_crash_between_any_two_writes_gives_no_device_twice(cluster, api, successor, tmp_path):
    api.create_all([NO_RULES, node("n"), device_class(), resource_slice("n", gpus(7))])
    election = {"leaderElect": successor == "standby", "leaseDuration": "3s"}
    election |= {"renewDeadline": "2.5s", "retryPeriod": "300ms"}
    header = {"apiVersion": "policysched.io/v1", "kind": "SchedulerConfig"}
    (config := tmp_path / "config.json").write_text(
        json.dumps(header | {"leaderElection": election})
    )
    with Proxy(cluster) as proxy, Proxy(cluster) as lagging:
        faults = [proxy.spoil(pattern, **{how: True}) for pattern, how in CRASHES.values()]
        faults.append(proxy.spoil("resourceclaims/member-1/status", hold=True))
        first = Scheduler(cluster, "--config", config, kubeconfig=proxy.kubeconfig)
        first.wait_for_log("ready: scheduling")
        if successor == "standby":
            lagging.spoil(r"/resourceclaims\?.*watch", hold=True)
            second = Scheduler(cluster, "--config", config, kubeconfig=lagging.kubeconfig)
            second.wait_for_log("standing by")
        create_claimants(api, CRASHES)
        create_claimants(api, ["member-0", "member-1"], labels=gang("g", 2))
        first.wait_for(lambda: all(e.hits for e in faults) and len(allocated(api)) == 4, "writes")
        # After the crash it takes the three free devices, so the gang has to give up its one.
        urgent = {"priority": 10, "preemptionPolicy": "Never"}
        create_claimants(api, ["rival"], wanted(count=3), **urgent)
        first.wait_until_waiting("rival")
        first.kill()
        before, unwritten = allocated(api), api.get("ResourceClaim", "finalized")
        if successor == "restart":
            second = Scheduler(cluster)

        for name in ("rival", "unanswered", "allocated", "bound"):
            second.wait_until_bound(name)
        second.wait_for(lambda: {"untouched", "finalized"} & {*allocated(api)}, "the gang's device")
        after = allocated(api)
        late = {
            "request": "r0",
            "driver": DRIVER,
            "pool": "n",
            "device": after["rival"][0]["device"],
        }
        patch = {"status": {"allocation": {"devices": {"results": [late]}}}}
        patch["metadata"] = {"resourceVersion": unwritten["metadata"]["resourceVersion"]}
        with pytest.raises(ApiError, match="409"):
            api.patch("ResourceClaim", "finalized", patch, subresource="status")

        assert (
            "policysched.io/fenced-at"
            in api.get("ResourceClaim", "member-1")["metadata"]["annotations"]
        )
        assert before.pop("member-0")
        assert "member-0" not in after
        assert before.items() <= after.items()
        check_devices(api)
        second.kill()


def test_a_dry_run_writes_no_claim_and_a_named_driver_counts_as_gpu(cluster, api):
    other = "gpu.example.com"
    policy = configmap({"one.pol": "policy one { filter pod.requests.gpu < 2 }"})
    api.create_all([policy, node("n"), device_class(other)])
    api.create(resource_slice("n", gpus(3), driver=other))
    create_claimants(api, ["one"], wanted(of=other))
    create_claimants(api, ["two"], wanted(of=other, count=2))
    api.patch(
        "ResourceClaim",
        "two",
        {"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}},
    )
    with Proxy(cluster) as proxy:
        flags = ["--dry-run", "--gpu-driver", other]
        scheduler = Scheduler(cluster, *flags, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log("would bind default/one to n")
        scheduler.wait_for(lambda: "would wait" in scheduler.log, "the pod with two GPUs to wait")
        assert scheduler.stop() == 0

    assert {each.split()[0] for each in proxy.requests} == {"GET"}


@pytest.mark.parametrize(("lack", "why"), [("rights", "cannot read now"), ("api", "not found")])
def test_without_resource_k8s_io_only_pods_with_a_claim_wait(cluster, api, lack, why):
    api.create_all([NO_RULES, node("n", gpu=1), resource_slice("n", gpus(1))])
    api.create(device_class(extendedResourceName="nvidia.com/gpu"))
    api.create_all([*claimant("claimant"), pod("plain"), pod("plugin", gpu=1)])
    with Proxy(cluster) as proxy:
        if lack == "rights":
            rbac = yaml.safe_load_all((ROOT / "deploy" / "rbac.yaml").read_text())
            role = next(each for each in rbac if each["kind"] == "ClusterRole")
            rules = [each for each in role["rules"] if each["apiGroups"] != [API.split("/")[0]]]
            api.patch("ClusterRole", "policysched", {"rules": rules})
        else:
            proxy.spoil("/apis/resource.k8s.io", status=404, times=float("inf"))
        scheduler = Scheduler(cluster, "--leader-elect", kubeconfig=proxy.kubeconfig)

        assert [scheduler.wait_until_bound(name) for name in ("plain", "plugin")] == ["n", "n"]
        scheduler.wait_until_waiting("claimant", why)
        api.create(pod("preemptor", gpu=1, priority=10))
        scheduler.wait_until_bound("preemptor")
        scheduler.wait_until_ready()
        scheduler.kill()
