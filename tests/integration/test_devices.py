"""Devices on a real API server, with the real resource-claim controller.

One scheduler serves most of the file. Each test has its own node, class and driver.
"""

import asyncio
import itertools
import json
import signal
from datetime import UTC, datetime

import pytest
import yaml

import policysched
from policysched._kube import (
    CredentialSource,
    StatusError,
    Timeouts,
    connect,
    delete_claim,
    unreserve_claim,
)
from policysched._model import FINALIZER
from tests.support import devices
from tests.support.allocations import check_devices, results_of
from tests.support.devices import device, gpus, using
from tests.support.objects import configmap, container, gang, manifest, namespace, node, pod
from tests.support.offline import COMMAND, run_command
from tests.support.processes import Process
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler
from tests.support.world import decode

_serials = itertools.count()


@pytest.fixture(scope="module")
def running(shared_cluster):
    shared_cluster.api.create(configmap({"none.pol": "# No rules."}))
    controller = shared_cluster.start_controllers(["resourceclaim-controller"])
    with Proxy(shared_cluster) as proxy:
        yield Scheduler(shared_cluster, kubeconfig=proxy.kubeconfig), proxy, controller
        shared_cluster.wipe()


@pytest.fixture
def site(shared_cluster, running):
    yield Site(shared_cluster, *running)
    check_devices(shared_cluster.api)
    assert "Traceback" not in running[0].log


class Site:
    def __init__(self, cluster, scheduler, proxy, controller):
        self.cluster, self.api, self.scheduler, self.proxy = cluster, cluster.api, scheduler, proxy
        self.controller = controller
        self.name = f"site-{next(_serials)}"
        self.driver = f"{self.name}.example.com"
        self.api.create(namespace(self.name, {"resource.kubernetes.io/admin-access": "true"}))

    def publish(self, published, **class_fields):
        self.api.create(node(self.name, labels={"site": self.name}))
        self.api.create(devices.device_class(self.driver, **class_fields))
        self.api.create(devices.resource_slice(self.name, published, driver=self.driver))

    def wanted(self, *selectors, **fields):
        return devices.wanted(*selectors, of=self.driver, **fields)

    def pod(self, name, **fields):
        self.api.create(pod(name, namespace=self.name, nodeSelector={"site": self.name}, **fields))

    def claimant(self, name, *requests, **fields):
        self.api.create(devices.claim(name, *requests or [self.wanted()], namespace=self.name))
        self.pod(name, **using(name), **fields)

    def claim(self, name):
        return self.api.get("ResourceClaim", name, self.name)

    def claims(self):
        return self.api.list("ResourceClaim", self.name)

    def bound(self, name):
        """Waits for the pod, and returns what the claim of its name has."""
        self.scheduler.wait_until_bound(name, self.name)
        return results_of(self.claim(name) or {})

    def waits(self, name, saying=""):
        self.scheduler.wait_until_waiting(name, saying, self.name)

    def remove(self, name):
        self.api.delete("Pod", name, self.name, gracePeriodSeconds=0)

    def call(self, write, *arguments):
        """Makes one of the scheduler's own writes."""

        async def connected():
            credentials = CredentialSource(str(self.cluster.kubeconfig), None)
            async with connect(credentials, Timeouts()) as client:
                await write(client, *arguments)

        asyncio.run(connected())

    def report(self, name, condition):
        """As the driver would, once the claim is allocated."""
        [result] = self.scheduler.wait_for(lambda: results_of(self.claim(name)), "an allocation")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        true = {"type": condition, "status": "True", "reason": "Done", "lastTransitionTime": now}
        entry = {key: result[key] for key in ("driver", "pool", "device")}
        status = {"devices": [entry | {"conditions": [true | {"message": ""}]}]}
        self.api.patch("ResourceClaim", name, {"status": status}, self.name, "status")


def names(results):
    return [each["device"] for each in results]


def test_a_claim_from_a_template_takes_three_writes_and_is_freed_by_the_controller(site):
    parameters = {"opaque": {"driver": site.driver, "parameters": {"mode": "fast"}}}
    site.publish(
        [device("old", {"year": 2020}), device("new", {"year": 2025})], config=[parameters]
    )
    recent = site.wanted(f'device.attributes["{site.driver}"].year > 2024')
    site.api.create(devices.claim_template("gpu", recent, namespace=site.name))
    site.pod("first", **using(templates=["gpu"]))
    site.bound("first")

    [claim] = site.claims()
    assert names(results_of(claim)) == ["new"]
    [config] = claim["status"]["allocation"]["devices"]["config"]
    assert config == parameters | {"source": "FromClass", "requests": ["r0"]}
    assert site.proxy.count(f"PATCH .*/{site.name}/resourceclaims/") == 2
    assert site.proxy.count(f"GET .*/{site.name}/") == 0

    site.pod("second", **using(templates=["gpu"]))
    site.waits("second", "cannot allocate")
    site.remove("first")
    site.bound("second")


def test_a_claim_keeps_its_opaque_parameters_byte_for_byte(site):
    """They are sent with spaces and unsorted keys, as any client but kubectl may send them."""
    site.publish(gpus(1))
    config = {"opaque": {"driver": site.driver, "parameters": {"z": "x" * 200, "a": 1}}}
    claim = devices.claim("c", site.wanted(), namespace=site.name)
    claim["metadata"] |= {"finalizers": ["example.com/kept"], "annotations": {"kept": "yes"}}
    claim["spec"]["devices"]["config"] = [config]
    site.api.create(claim)
    lost = site.proxy.spoil(f"{site.name}/resourceclaims/c/status", status=504, times=float("inf"))
    site.pod("first", **using("c"))
    site.scheduler.wait_for(lambda: lost.hits, "a write that gets no answer")
    site.remove("first")
    site.scheduler.wait_for(
        lambda: site.claim("c")["metadata"]["annotations"].keys() - {"kept"}, "a fence"
    )

    lost.times = 0
    site.pod("c", **using("c"))
    assert names(site.bound("c")) == ["gpu-0"]
    metadata, status = map(site.claim("c").get, ("metadata", "status"))
    assert metadata["finalizers"] == [
        "example.com/kept",
        "resource.kubernetes.io/delete-protection",
    ]
    assert metadata["annotations"].keys() == {"kept", "policysched.io/fenced-at"}
    assert status["allocation"]["devices"]["config"] == [config | {"source": "FromClaim"}]


def test_an_allocation_that_another_wrote_in_loose_json_is_joined_left_and_cleared(site):
    site.publish(gpus(1))
    loose = {"z": "<", "a": 1.0}
    config = {"opaque": {"driver": site.driver, "parameters": loose}}
    claim = devices.claim("c", site.wanted(), namespace=site.name)
    claim["spec"]["devices"]["config"] = [config]
    claim["metadata"]["finalizers"] = [FINALIZER]
    claim = site.api.create(claim)
    place = {"driver": site.driver, "pool": site.name, "device": "gpu-0"}
    given = {"results": [place | {"request": "r0"}], "config": [config | {"source": "FromClaim"}]}
    other = {"apiGroup": "example.com", "resource": "things", "name": "other", "uid": "other"}
    status = {"allocation": {"devices": given}, "reservedFor": [other]}
    path = site.api.path("ResourceClaim", "c", site.name, "status")
    site.api.request("PUT", path, claim | {"status": status})

    def users():
        return [each["name"] for each in site.claim("c")["status"].get("reservedFor", ())]

    site.pod("stays", **using("c"))
    site.bound("stays")
    assert users() == ["other", "stays"]
    site.call(unreserve_claim, decode(site.claim("c")), ["other"])
    assert users() == ["stays"]
    assert json.dumps(loose) in json.dumps(site.claim("c")["status"])

    site.remove("stays")
    site.scheduler.wait_for(lambda: not site.claim("c")["metadata"].get("finalizers"), "release")
    site.api.request("PUT", path, site.claim("c") | {"status": status | {"reservedFor": []}})
    site.pod("too-big", cpu="1000", **using("c"))
    site.scheduler.wait_for(lambda: not results_of(site.claim("c")), "the allocation to go")


def test_a_claim_with_loose_json_can_be_deleted(site):
    """Only the claim of an extended resource is, to which a webhook may have added config."""
    claim = devices.claim("c", site.wanted(), namespace=site.name)
    claim["metadata"]["finalizers"] = [FINALIZER]
    opaque = {"driver": site.driver, "parameters": {"z": 1, "a": 2}}
    claim["spec"]["devices"]["config"] = [{"opaque": opaque}]
    stale = decode(site.api.create(claim))
    site.api.request(
        "PUT",
        site.api.path("ResourceClaim", "c", site.name),
        claim | {"metadata": site.claim("c")["metadata"] | {"labels": {"a": "b"}}},
    )
    with pytest.raises(StatusError, match="has been modified"):
        site.call(delete_claim, stale)
    site.call(delete_claim, decode(site.claim("c")))
    assert not site.claims()


def test_config_of_a_class_does_not_stop_a_second_pod_from_sharing_our_allocation(site):
    parameters = {"z": "<", "a": [1.0, 1e21, -0.0, 2**63 - 1]}
    site.publish(gpus(1), config=[{"opaque": {"driver": site.driver, "parameters": parameters}}])
    site.claimant("c")
    site.bound("c")
    site.pod("second", **using("c"))
    site.bound("second")
    [config] = site.claim("c")["status"]["allocation"]["devices"]["config"]
    assert config["opaque"]["parameters"] == parameters


def test_pods_share_a_claim_and_claims_share_a_device(site):
    site.publish(gpus(1, shareable=True))
    site.api.create(devices.claim("common", site.wanted(memory="30Gi"), namespace=site.name))
    for name in "abc":
        site.pod(name, **using("common"))
    site.claimant("rest", site.wanted(memory="50Gi"))
    assert [each["consumedCapacity"] for each in site.bound("rest")] == [{"memory": "50Gi"}]
    for name in "abc":
        site.bound(name)
    assert len(site.claim("common")["status"]["reservedFor"]) == 3

    site.claimant("more", site.wanted(memory="1Gi"))
    site.waits("more", "cannot allocate")
    site.remove("rest")
    site.bound("more")


def test_alternatives_admin_access_and_a_selector_that_fails(site):
    site.publish([device("big", {"big": True}), device("small", {"big": False})])
    attributes = f'device.attributes["{site.driver}"]'
    site.claimant("broken", site.wanted(f"{attributes}.absent"))
    site.waits("broken", "absent")

    for name, expected in (("first", ("r0/s0", "big")), ("second", ("r0/s1", "small"))):
        site.claimant(name, [site.wanted(f"{attributes}.big"), site.wanted()])
        assert [(each["request"], each["device"]) for each in site.bound(name)] == [expected]
    site.claimant("monitor", site.wanted(count="All", adminAccess=True))
    assert [each["adminAccess"] for each in site.bound("monitor")] == [True, True]


def test_taints_from_a_slice_and_from_a_rule(site):
    taint = {"key": "broken", "effect": "NoSchedule"}
    spec = {
        "deviceSelector": {"driver": site.driver, "device": "ruled"},
        "taint": taint | {"key": "x"},
    }
    site.api.create(manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", site.name, spec=spec))
    site.publish([device("ruled"), device("tainted", taints=[taint])])
    toleration = {"key": "broken", "operator": "Exists"}
    site.claimant("tolerant", site.wanted(tolerations=[toleration]))
    [result] = site.bound("tolerant")
    assert (result["device"], result["tolerations"]) == ("tainted", [toleration])

    site.claimant("plain")
    site.waits("plain", "cannot allocate")
    site.api.delete("DeviceTaintRule", site.name)
    assert names(site.bound("plain")) == ["ruled"]


def test_a_bind_waits_for_binding_conditions_and_starts_afresh_if_one_fails(site):
    site.publish(gpus(1, bindingConditions=["Attached"], bindingFailureConditions=["Failed"]))
    site.claimant("p")
    site.report("p", "Failed")
    site.waits("p", "the driver reports Failed of gpu-0")
    site.scheduler.wait_for(lambda: "devices" not in site.claim("p")["status"], "the release")
    assert site.proxy.count(f"{site.name}/pods/p/binding") == 0

    site.report("p", "Attached")
    assert names(site.bound("p")) == ["gpu-0"]


def test_an_extended_resource_gets_a_claim_that_goes_if_the_bind_fails(site):
    resource = f"{site.driver}/gpu"
    site.publish(gpus(2), extendedResourceName=resource)
    refusal = site.proxy.spoil(f"{site.name}/pods/p/binding", status=403, times=float("inf"))
    site.pod("p", resources={resource: 2})
    site.scheduler.wait_for(lambda: refusal.hits and not site.claims(), "the claim to be deleted")

    refusal.times = 0
    site.bound("p")
    [claim] = site.claims()
    status = site.api.get("Pod", "p", site.name)["status"]["extendedResourceClaimStatus"]
    assert status["resourceClaimName"] == claim["metadata"]["name"]
    assert [each["requestName"] for each in status["requestMappings"]] == ["container-0-request-0"]
    assert sorted(names(results_of(claim))) == ["gpu-0", "gpu-1"]


def test_an_init_container_reuses_the_devices_that_this_api_server_lets_it(site):
    resource = f"{site.driver}/gpu"
    site.publish(gpus(4), extendedResourceName=resource)

    def requests_of(name, init):
        """By container, how many devices each of its requests has."""
        warm = container("init", {resource: str(init)})
        site.pod(name, resources={resource: 1}, initContainers=[warm])
        site.bound(name)
        status = site.api.get("Pod", name, site.name)["status"]["extendedResourceClaimStatus"]
        given = [each["request"] for each in results_of(site.claim(status["resourceClaimName"]))]
        uses = [(e["containerName"], e["requestName"]) for e in status["requestMappings"]]
        return sorted((each, given.count(request)) for each, request in uses), len(given)

    assert requests_of("same", 1) == ([("init", 1), ("main", 1)], 1)
    # 1.34 refuses two requests for one container, which 1.35 would write here.
    assert requests_of("larger", 2) == ([("init", 2), ("main", 1)], 3)


@pytest.mark.parametrize("refused", ["pods/m./binding", "resourceclaims/m1/status"])
def test_a_gang_that_does_not_start_leaves_nothing_allocated(site, refused):
    site.publish(gpus(2))
    refusal = site.proxy.spoil(f"{site.name}/{refused}", status=403, times=float("inf"))
    for name in ("m0", "m1"):
        site.claimant(name, labels=gang("g", 2))
    site.waits("m0", "spoilt by the proxy")
    site.scheduler.wait_for(lambda: not any(map(results_of, site.claims())), "the release")

    refusal.times = 0
    assert sorted(names(site.bound("m0") + site.bound("m1"))) == ["gpu-0", "gpu-1"]


def test_a_gang_gives_way_to_another_scheduler_until_it_is_bound_and_then_says_so(site):
    def allocate_elsewhere(name, taken):
        claim = site.api.create(devices.claim(name, site.wanted(), namespace=site.name))
        result = {"request": "r0", "driver": site.driver, "pool": site.name, "device": taken}
        user = {"apiGroup": "example.com", "resource": "things", "name": name, "uid": name}
        status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
        path = site.api.path("ResourceClaim", name, site.name, "status")
        site.api.request("PUT", path, claim | {"status": status})

    def warned():
        events = site.api.list("Event", site.name)
        return [e["involvedObject"]["name"] for e in events if e["reason"] == "DeviceClash"]

    def until_clashes(count):
        metrics = site.scheduler.metrics
        site.scheduler.wait_for(lambda: metrics()["policysched_device_clashes"] == count, "a count")

    site.publish(gpus(2))
    slow = site.proxy.spoil(f"{site.name}/resourceclaims/m./status", times=2, hold=True)
    for name in ("m0", "m1"):
        site.claimant(name, labels=gang("g", 2))
    site.scheduler.wait_for(lambda: slow.hits == 2, "both allocations to be under way")
    allocate_elsewhere("early", "gpu-1")
    site.proxy.release()
    site.waits("m0", 'resourceclaim "early" also holds device')
    site.scheduler.wait_for(
        lambda: not (results_of(site.claim("m0")) or results_of(site.claim("m1"))), "the release"
    )
    assert site.proxy.count(f"{site.name}/pods/m./binding") == 0

    site.api.delete("ResourceClaim", "early", site.name)
    holder = {names(site.bound(name))[0]: name for name in ("m0", "m1")}
    assert not warned()
    allocate_elsewhere("late", "gpu-0")
    site.scheduler.wait_for(warned, "an event, with nobody reading the metrics")
    until_clashes(1)
    allocate_elsewhere("later", "gpu-1")
    until_clashes(2)
    site.scheduler.wait_for(lambda: holder["gpu-1"] in warned(), "the second event")
    assert sorted(warned()) == ["m0", "m1"]
    for name in ("late", "later"):
        site.api.delete("ResourceClaim", name, site.name)
    until_clashes(0)


def test_a_gang_takes_a_device_that_spans_hosts_from_another_gang(site):
    hosts = [f"{site.name}-{each}" for each in "ab"]
    site.api.create_all([node(each, labels={"site": site.name, "host": each}) for each in hosts])
    site.api.create(devices.device_class(site.driver))
    for name, reached in (("half", hosts[:1]), ("whole", hosts)):
        term = {"matchExpressions": [{"key": "host", "operator": "In", "values": reached}]}
        reach = {"name": f"{site.name}-{name}", "nodeSelector": {"nodeSelectorTerms": [term]}}
        site.api.create(devices.resource_slice(None, [device(name)], driver=site.driver, **reach))
    site.api.create(manifest("scheduling.k8s.io/v1", "PriorityClass", site.name, value=9))

    for name, urgency in (("low", {}), ("high", {"priorityClassName": site.name})):
        site.api.create(devices.claim(name, site.wanted(), namespace=site.name))
        fields = {"labels": gang(name, 2), "terminationGracePeriodSeconds": 0, **urgency}
        for member in (name, f"{name}-1"):
            site.pod(member, cpu="3", **using(name), **fields)
        site.bound(f"{name}-1")
        assert names(site.bound(name)) == ["whole"]
    assert not results_of(site.claim("low"))


def test_a_namespace_whose_claims_cannot_be_written_holds_no_device(site):
    site.publish(gpus(1))
    site.proxy.spoil(f"{site.name}/resourceclaims/refused", status=403, times=float("inf"))
    site.claimant("refused")
    site.waits("refused", "spoilt by the proxy")

    site.claimant("other")
    assert names(site.bound("other")) == ["gpu-0"]


def test_a_preemptor_waits_until_its_victims_claim_is_released(site):
    site.publish(gpus(2))
    for name, priority in (("low", 1), ("middle", 5)):
        site.claimant(name, priority=priority)
    freed, _ = site.bound("low"), site.bound("middle")
    site.controller.send_signal(signal.SIGSTOP)
    try:
        site.claimant("high", priority=10)
        site.scheduler.wait_for(lambda: "low" not in site.api.placements(site.name), "the victim")
        site.pod("later")
        site.bound("later")
        assert not results_of(site.claim("high"))
    finally:
        site.controller.send_signal(signal.SIGCONT)

    assert names(site.bound("high")) == names(freed)
    assert set(site.api.placements(site.name)) == {"high", "later", "middle"}


@pytest.mark.parametrize("loss", [{"lose_reply": True}, {"status": 504}], ids=["reply", "request"])
def test_whichever_write_is_lost_each_device_is_given_once(site, loss):
    site.publish([*gpus(3), device("shared", capacity={"cores": 100}, shareable=True)])
    writes = ("PATCH .*/resourceclaims/p.$", "PATCH .*/resourceclaims/p./status", "p./binding")
    faults = [site.proxy.spoil(each, times=3, **loss) for each in writes]
    share = site.wanted(capacity={"requests": {"cores": "50"}})
    whole = site.wanted("!device.allowMultipleAllocations")
    for index, request in enumerate([share] * 3 + [whole] * 4):
        site.claimant(f"p{index}", request)

    def bound():
        check_devices(site.api)
        return sum(map(bool, site.api.placements(site.name).values()))

    site.scheduler.wait_for(lambda: bound() == 5, "five pods to be bound")
    assert [each.hits for each in faults] == [3, 3, 3]


def test_a_snapshot_and_a_recording_play_out_as_the_cluster_did(site, tmp_path):
    site.publish(gpus(2))
    site.api.create(devices.claim_template("gpu", site.wanted(), namespace=site.name))
    kubeconfig = ["--kubeconfig", site.cluster.scheduler_kubeconfig]
    command = [*COMMAND, "record", "-o", tmp_path / "trace", *kubeconfig]
    with Process(command, tmp_path / "log") as recorder:
        site.scheduler.wait_for(lambda: "recording" in recorder.log, "the recorder")
        site.scheduler.wait_until_ready()
        site.claimant("held")
        site.bound("held")
        assert run_command("snapshot", "-o", tmp_path / "cluster.json", *kubeconfig).stderr == ""
        site.pod("fits", **using(templates=["gpu"]))
        site.bound("fits")
        site.pod("waits", **using(templates=["gpu"]))
        site.waits("waits", "cannot allocate")
        site.api.set_phase("held", "Succeeded", site.name)
        site.bound("waits")
        uid = site.api.get("Pod", "waits", site.name)["metadata"]["uid"]

        def is_recorded():
            lines = (tmp_path / "trace").read_text().splitlines()
            return any('"bound"' in line and uid in line for line in lines)

        site.scheduler.wait_for(is_recorded, "the last bind to be recorded")
    site.remove("held")

    new = [pod(name, namespace=site.name, **using(templates=["gpu"])) for name in ("fits", "waits")]
    (tmp_path / "new.yaml").write_text(yaml.safe_dump_all(new))
    files = [tmp_path / "cluster.json", tmp_path / "new.yaml"]
    pods = json.loads(run_command("simulate", "-f", *files, "--format=json").stdout)["pods"]
    placed = {each["name"]: each["node"] for each in pods if each["namespace"] == site.name}
    assert placed == {"fits": site.name, "waits": None}

    jobs = {job.name: job for job in policysched.replay(tmp_path / "trace").runs[0].jobs}
    three = [jobs[name] for name in ("held", "fits", "waits")]
    assert max(job.start for job in three) >= min(job.end for job in three)  # on two devices
