"""Devices as the offline commands show them."""

import copy
import re

import pytest

import policysched
from policysched._manifests.snapshot import trimmed
from tests.support.devices import (
    DRIVER,
    claim,
    claim_template,
    claimant,
    device,
    device_class,
    gpus,
    resource_slice,
    using,
    wanted,
)
from tests.support.objects import GPU, gang, manifest, node, pod
from tests.support.workbench import Workbench

MODEL = f'device.attributes["{DRIVER}"].model'
MIXED = [
    device("big", {"model": "h100"}, {"memory": "80Gi"}),
    device("small", {"model": "t4"}, {"memory": "16Gi"}),
]
SMALLEST = 'policy t { prefer small: -device.capacity["memory"] }'


def machines(extended=None, **by_node):
    slices = [
        each for name in by_node for each in (node(name), resource_slice(name, by_node[name]))
    ]
    return [device_class(**({"extendedResourceName": extended} if extended else {})), *slices]


def workload(kind, name, template, **spec):
    labels = {"app": name}
    body = {
        "metadata": {"labels": labels},
        "spec": pod(name, **using(templates=[template]))["spec"],
    }
    api = "batch/v1" if kind == "Job" else "apps/v1"
    spec |= {"selector": {"matchLabels": labels}, "template": body}
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}


def running(name, on, held):
    own, user = claimant(name, node=on)
    result = {"request": "r0", "driver": DRIVER, "pool": on, "device": held}
    user["metadata"]["uid"] = name
    reserved = {"resource": "pods", "name": name, "uid": name}
    own["status"] = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [reserved]}
    return own, user


def names(document):
    return [each["name"] for each in document.get("devices", ())]


def words(text):
    return " ".join(text.split())


def test_the_pods_of_workloads_get_claims_from_templates_and_shares_are_totalled(tmp_path):
    bench = Workbench(
        tmp_path,
        *machines(a=gpus(3, shareable=True)),
        claim_template("whole"),
        claim_template("part", wanted(memory="32Gi")),
        workload("Job", "train", "whole"),
        workload("Deployment", "serve", "part", replicas=3),
    )
    found = bench.json("simulate")
    assert list(map(names, found["pods"])) == [["gpu-0"], ["gpu-1"], ["gpu-1"], ["gpu-2"]]
    assert [each["devices"][0]["consumed"]["memory"] / 2**30 for each in found["pods"]] == [
        80,
        32,
        32,
        32,
    ]
    # Of the 0.2 and 0.6 that are free, one more share takes 0.4.
    assert found["gpus"] == {
        "allocatable": 3,
        "free": 0.8,
        "stranded": 0.4,
        "strandedByNode": {"a": 0.4},
    }
    assert {"resource": "gpu devices", "requested": 2.2, "allocatable": 3} in found["allocation"]
    text = words(bench.run("simulate").stdout)
    assert "a gpu-2 (memory 32Gi)" in text
    assert "gpu devices 2.2 3 73.3%" in text
    assert "Stranded GPUs: 0.4 of the 0.8 that are free" in text
    page = bench.run("simulate", "--format", "html").stdout
    assert "on a: gpu-2 (memory 32Gi)" in page
    assert "gpu devices: 2.2 of 3" in page


def test_a_gpu_is_counted_once_however_it_is_asked_for_and_handed_out(tmp_path):
    objects = [*machines(GPU, a=gpus(4)), node("plugin", gpu=2), *running("old", "a", "gpu-0")]
    found = Workbench(tmp_path, *objects, pod("p", gpu=2), pod("q", gpu=2)).json("simulate")
    assert sorted(map(names, found["pods"])) == [[], ["gpu-1", "gpu-2"]]
    assert found["gpus"] == {"allocatable": 6, "free": 1, "stranded": 0, "strandedByNode": {}}
    totals = {each["resource"]: each["requested"] for each in found["allocation"]}
    assert (totals[GPU], totals["gpu devices"]) == (2, 3)


def test_the_partitions_of_a_gpu_are_one_gpu(tmp_path):
    def part(name, amount):
        taken = [{"counterSet": "gpu", "counters": {"memory": {"value": amount}}}]
        return device(name, consumesCounters=taken)

    counters = [{"name": "gpu", "counters": {"memory": {"value": "4"}}}]
    published = resource_slice(
        "a", [part("quarter", "1"), part("all", "4")], sharedCounters=counters
    )
    found = Workbench(tmp_path, device_class(), node("a"), published, *claimant("p")).json(
        "simulate"
    )
    assert (found["gpus"]["allocatable"], found["gpus"]["free"]) == (1, 0.75)


def test_the_python_api_names_the_devices():
    cluster = policysched.load_cluster([*machines(a=MIXED), *claimant("p")])
    policy = {"a.pol": SMALLEST}
    for result in (
        policysched.simulate(cluster, policy=policy),
        policysched.explain(cluster, "p", policy=policy),
    ):
        assert result.pods[0].devices == (f"{DRIVER}/a/small",)


@pytest.mark.parametrize(
    ("extra", "is_error", "expected"),
    [
        (
            [pod("p", **using(templates=["t"]))],
            False,
            'ResourceClaimTemplate "t" is not in the files',
        ),
        (claimant("p", node="a"), False, "lack its claim's status.allocation"),
        ([claim("c", wanted(cuont=2))], True, "cuont"),
        (
            [claim_template("t", wanted(count=0)), pod("p", **using(templates=["t"]))],
            True,
            "at least 1",
        ),
        ([resource_slice("b", [device("d", capacity={"memory": "lots"})])], True, "lots"),
        ([manifest("resource.k8s.io/v1", "ResourceSlice", "s", spec={})], True, "driver"),
        ([device_class("c", selector=[])], True, "selector"),
    ],
)
def test_a_bad_manifest_is_reported_with_its_place(tmp_path, extra, is_error, expected):
    path = Workbench(tmp_path, *machines(a=MIXED), *extra).cluster
    pattern = rf"cluster\.json:1: (Pod|Resource|Device)\w* \w.*{expected}"
    if is_error:
        with pytest.raises(policysched.InputError, match=pattern):
            policysched.load_cluster(path)
    else:
        [warning] = policysched.load_cluster(path).warnings
        assert re.search(pattern, warning)


def test_the_nearest_miss_is_the_node_whose_device_is_taken(tmp_path):
    objects = [*map(node, "abcde"), *machines(z=MIXED[:1]), *running("old", "z", "big")]
    found = Workbench(tmp_path, *objects, *claimant("p")).explain("p")
    assert [each["node"] for each in found["nearestMisses"]] == ["z", "a", "b", "c"]


def test_explain_says_what_refused_each_device(tmp_path):
    sick = device("sick", {"model": "h100"}, taints=[{"key": "ecc", "effect": "NoSchedule"}])
    objects = [*machines(a=[*MIXED, sick]), *running("old", "a", "big")]
    bench = Workbench(tmp_path, *objects, *claimant("p", wanted(f'{MODEL} == "h100"')))
    [miss] = bench.explain("p")["nearestMisses"]
    assert miss["causes"][0]["detail"] == (
        f"request r0 needs 1 of class {DRIVER}, and 0 would do (big: in use; "
        f'small: refused by selector `{MODEL} == "h100"`; sick: taint ecc is not tolerated)'
    )


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (wanted(capacity={"requests": {"mem": "1"}}), 'has no capacity "mem", only memory'),
        (wanted(memory="90Gi"), "has 80Gi of memory, needs 90Gi"),
        (wanted(memory="50Gi"), "its requestPolicy allows no share as large as 50Gi of memory"),
        (wanted(count=33), "a claim may have at most 32 devices"),
    ],
)
def test_explain_says_why_even_a_free_device_would_not_do(tmp_path, asked, expected):
    memory = {"value": "80Gi", "requestPolicy": {"default": "40Gi", "validValues": ["40Gi"]}}
    objects = machines(a=gpus(33, memory=memory, shareable=True))
    [miss] = Workbench(tmp_path, *objects, *claimant("p", asked)).explain("p")["nearestMisses"]
    assert expected in miss["causes"][0]["detail"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            'device.capacity["memory"] > node.allocatable.memory * 100',
            'big: device.capacity["memory"] is 80Gi, needs more than',
        ),
        (
            'node.name == "z" or not has(device.name)',
            'small: node.name is "b", needs "z"; or device.name is "small"',
        ),
        ("placement.stranded < -5", "big, small: placement.stranded is 0, needs less than -5"),
    ],
)
def test_explain_says_why_a_rule_refused_each_device(tmp_path, rule, expected):
    bench = Workbench(tmp_path, *machines(a=gpus(3), b=MIXED), *claimant("p"))
    policy = f"policy t {{ filter f: {rule} }}"
    [cause] = next(e for e in bench.explain("p", policy)["nearestMisses"] if e["node"] == "b")[
        "causes"
    ]
    assert cause["rule"] == "t/f"
    assert expected in cause["detail"]
    assert "Without t/f, 2 nodes would take it." in bench.text("p", policy)


def test_explain_gives_the_values_for_the_device_that_each_node_would_give(tmp_path):
    bench = Workbench(tmp_path, *machines(a=gpus(1), b=MIXED), *claimant("p"), pod("plain"))
    policy = SMALLEST.replace("}", 'score placement.stranded score device.free["memory"] }')
    found = bench.explain("p", policy)
    assert (found["node"], names(found)) == ("b", ["small"])
    values = [each["values"] for each in found["ranking"]["criteria"][:3]]
    assert values == [["-16Gi", "-80Gi"], ["0", "0"], ["16Gi", "80Gi"]]
    assert "It would get small." in bench.text("p", policy)
    assert bench.explain("plain", policy)["ranking"]["criteria"][0]["values"] == ["missing"] * 2


def test_explain_and_simulate_agree_on_the_devices_of_a_gang(tmp_path):
    members = [
        *claimant("any", labels=gang("g", 2)),
        *claimant("picky", wanted(f'{MODEL} == "h100"'), labels=gang("g", 2)),
    ]
    bench = Workbench(tmp_path, *machines(a=MIXED), *members)
    assert list(map(names, bench.json("simulate")["pods"])) == [["small"], ["big"]]
    assert [names(bench.explain(each)) for each in ("any", "picky")] == [["small"], ["big"]]


def test_diff_sees_another_device_and_a_running_pod_on_one_that_is_refused(tmp_path):
    objects = [*machines(a=[*MIXED, *gpus(1)]), *running("old", "a", "gpu-0"), *claimant("p")]
    bench = Workbench(tmp_path, *objects)
    new = bench.policy('policy t { filter f: device.capacity["memory"] < 20Gi }', "new.pol")
    arguments = ("diff", bench.policy(""), new)
    found = bench.json(*arguments)
    [move], [refused] = found["waiting"], found["running"]
    assert (move["change"], names(move["old"]), names(move["new"])) == (
        "changesDevices",
        ["big"],
        ["small"],
    )
    assert refused["causes"][0]["detail"].startswith('gpu-0: device.capacity["memory"] is 80Gi')
    assert "default/p: a with big -> a with small" in bench.run(*arguments).stdout


def test_queues_and_validate_count_devices_and_shares(tmp_path):
    shares = [each for name in "pqr" for each in claimant(name, wanted(memory="20Gi"))]
    bench = Workbench(
        tmp_path, *machines(a=gpus(2, shareable=True)), *running("old", "a", "gpu-0"), *shares
    )
    policy = bench.policy(
        'queue q { guarantee gpu 3 } policy t { queue by "q" '
        'filter device.free["memory"] > 0 score -placement.stranded score node.free.gpu }'
    )
    [queue] = bench.json("queues", "--policy", policy)["queues"]
    assert queue["requested"]["gpu"] == 1
    assert "0.25" in bench.run("queues", "q", "--policy", policy).stdout
    [queue_line] = (
        e
        for e in bench.run("simulate", "--policy", policy).stdout.splitlines()
        if e.startswith("q ")
    )
    assert "1.75" in queue_line
    [warning] = bench.json("validate", policy)["diagnostics"]
    assert warning["message"] == "the guarantees add up to 3 gpu, and the cluster has 2"


def as_v1beta1(given):
    old = copy.deepcopy(given) | {"apiVersion": "resource.k8s.io/v1beta1"}
    spec = old["spec"].get("spec", old["spec"])
    if old["kind"] == "ResourceSlice":
        spec["devices"] = [{"name": each.pop("name"), "basic": each} for each in spec["devices"]]
    elif old["kind"] != "DeviceClass":
        for request in spec["devices"]["requests"]:
            request |= request.pop("exactly", {"deviceClassName": ""})
    return old


@pytest.mark.parametrize(
    "convert", [as_v1beta1, lambda each: each | {"apiVersion": "resource.k8s.io/v1beta2"}]
)
def test_the_beta_versions_are_read(tmp_path, convert):
    t4, h100 = (wanted(f'{MODEL} == "{each}"') for each in ("t4", "h100"))
    objects = [device_class(), resource_slice("a", MIXED), claim("c", t4)]
    objects.append(claim_template("t", [wanted(count=3), h100]))
    pods = pod("p", **using("c")), pod("q", **using(templates=["t"]))
    bench = Workbench(tmp_path, node("a"), *map(convert, objects), *pods)
    assert [names(bench.explain(each)) for each in "pq"] == [["small"], ["big"]]


@pytest.mark.parametrize(
    ("given", "version", "expected"),
    [
        (claim("c"), "v1alpha3", "v1alpha3 is not read; use one of v1, v1beta2, v1beta1"),
        (device_class(), "v2", "v2 is not read"),
        (claim_template("t"), "v1beta1", 'v1beta1 a request has no field "exactly"'),
        (resource_slice("a", MIXED), "v1beta1", "v1beta1 a device has only a name, and a mapping"),
    ],
)
def test_an_object_is_refused_by_its_version(tmp_path, given, version, expected):
    path = Workbench(tmp_path, given | {"apiVersion": f"resource.k8s.io/{version}"}).cluster
    with pytest.raises(policysched.InputError, match=rf"cluster\.json:1: .*{expected}"):
        policysched.load_cluster(path)


def test_newer_fields_survive_a_snapshot_and_explain_names_them(tmp_path):
    hungry = device("hungry", nodeAllocatableResources={"cpu": {}})
    listed = device("listed", {"numa": {"ints": [0, 1]}})
    piece = resource_slice("a", [hungry, listed], skipNodeOperations=["*"])
    kept = trimmed(piece["apiVersion"], piece["kind"], piece)
    assert kept["spec"] == piece["spec"]
    matching = claimant("p", constraints=[{"matchAttribute": f"{DRIVER}/numa"}])
    objects = [device_class(), node("a"), kept, *matching, *claimant("q", wanted(count=2))]
    bench = Workbench(tmp_path, *objects)
    assert f'the attribute "{DRIVER}/numa" is a list' in words(bench.text("p"))
    assert "hungry: it takes some of the node's own resources" in words(bench.text("q"))


def test_a_compute_domain_gives_its_template_and_keeps_its_gang_in_one_clique(tmp_path):
    driver, clique = "compute-domain.nvidia.com", "nvidia.com/gpu.clique"
    cluster = [device_class("compute-domain-default-channel.nvidia.com", driver)]
    for name, own in zip("abc", "xyx", strict=True):
        cluster.append(node(name, labels={clique: own}))
        cluster.append(resource_slice(name, [device("channel-0")], driver=driver))
    job = [pod(name, labels=gang("job", 2), **using(templates=["imex"])) for name in "pq"]

    def bench(**spec):
        domain = manifest("resource.nvidia.com/v1beta1", "ComputeDomain", "cd", spec=spec)
        return Workbench(tmp_path, *cluster, domain, *job)

    whole = bench(numNodes=0, channel={"resourceClaimTemplate": {"name": "imex"}})
    found = whole.json("simulate")["pods"]
    assert sorted((e["node"], *names(e)) for e in found) == [("a", "channel-0"), ("c", "channel-0")]
    assert f"{clique}=x" in whole.text("p")
    for broken in ({}, {"channel": None}, {"channel": {"resourceClaimTemplate": {}}}):
        with pytest.raises(policysched.InputError, match=r"ComputeDomain cd: .* no spec\.channel"):
            policysched.load_cluster(bench(**broken).cluster)


def test_a_template_that_a_pod_group_declares_gives_one_claim_for_each_group(tmp_path):
    entry, objects = using(templates=["gpu"]), []
    for group in "xy":
        spec = {"schedulingPolicy": {"gang": {"minCount": 2}}, **entry}
        objects.append(manifest("scheduling.k8s.io/v1alpha2", "PodGroup", group, spec=spec))
        objects += [pod(group + i, schedulingGroup={"podGroupName": group}, **entry) for i in "01"]
    bench = Workbench(tmp_path, *machines(a=gpus(2)), claim_template("gpu"), *objects)
    found = bench.json("simulate")["pods"]
    assert list(map(names, found)) == [["gpu-0"], ["gpu-0"], ["gpu-1"], ["gpu-1"]]

    objects[0]["spec"]["resourceClaims"] = ["gpu"]
    with pytest.raises(policysched.InputError, match=r"PodGroup x: spec\.resourceClaims must be"):
        policysched.load_cluster(Workbench(tmp_path, *objects).cluster)
