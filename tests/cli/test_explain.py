import json
import random
import re

import pytest

from policysched._cli.render.explain import print_json, print_records
from policysched._compiler import compile_bundle
from policysched._explain import Explainer, Record
from policysched._files import InputError
from policysched._manifests import load_cluster
from policysched._model import Pod
from policysched._simulator import SimulatedCluster, simulate
from tests.support.objects import container, gang, manifest, node, pod
from tests.support.offline import NOW, ROOT, run_command
from tests.support.workbench import Workbench

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOST}
PORT = [container("main", ports=[{"containerPort": 80, "hostPort": 80}])]


def details(found):
    return [
        (miss["node"], cause["detail"])
        for miss in found["nearestMisses"]
        for cause in miss["causes"]
    ]


def test_each_filter_has_its_place_its_own_count_and_what_is_left(tmp_path):
    nodes = [
        node("a", gpu=3, labels={"pool": "x"}),
        node("b", gpu=8),
        node("c", gpu=1, labels={"pool": "x"}),
        node("d", gpu=1),
    ]
    policy = 'policy p {\n  filter pool: node.labels["pool"] == "x"\n}'
    found = Workbench(tmp_path, *nodes, pod("job", gpu=4)).explain("job", policy)
    steps = {
        each["rule"]: (each["line"], each["passes"], each["left"]) for each in found["filters"]
    }
    assert steps["kubernetes/resources"] == (None, 1, 1)
    assert steps["p/pool"] == (2, 2, 0)
    assert (found["node"], found["reason"]) == (None, "Unschedulable")
    assert details(found)[0] == ("a", "free.gpu is 3, needs 4")
    assert found["nodes"][3]["rejectedBy"] == ["kubernetes/resources", "p/pool"]
    assert found["ifDropped"] == [
        {"rule": "kubernetes/resources", "nodes": 2},
        {"rule": "p/pool", "nodes": 1},
    ]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("node.free.memory >= 32Gi", "free.memory is 16Gi, needs at least 32Gi"),
        ("8 < node.free.cpu", "free.cpu is 4, needs more than 8"),
        (
            "node.free.cpu < pod.requests.cpu",
            "free.cpu is 4, needs less than 0.5 (pod.requests.cpu)",
        ),
        ("not big", "allocatable.cpu is 4, needs at most 2"),
        ('big and node.name == "b"', 'node.name is "a", needs "b"'),
        ('not big or has(node.labels["x"])', 'needs at most 2; or labels["x"] is missing'),
        ('not (big or node.name != "a")', "allocatable.cpu is 4, needs at most 2"),
        ('node.labels["v"] in ["1", "2"]', 'labels["v"] is "535.1", needs one of ["1", "2"]'),
        ('not has(node.labels["v"])', 'labels["v"] is "535.1", needs to be missing'),
        ('version(node.labels["v"]) > version("550")', "is 535.1, needs more than 550"),
        ('matches(node.name, "gpu-*")', 'node.name is "a", needs to match "gpu-*"'),
        ('node.labels["v"] == pod.labels["v"]', '"535.1", and pod.labels["v"] is missing'),
        ("if big then false else true", "allocatable.cpu is 4, needs at most 2"),
        ("if big then node.age > 2h else true", "node.age is 0s, needs more than 2h"),
        ("node.free.memory > 16385Mi", "free.memory is 16Gi, needs more than 16.001Gi"),
        ("count(p in node.pods) > 0", "count(p in node.pods) is 0, needs more than 0"),
        ('not big reason "too large"', "too large: allocatable.cpu is 4, needs at most 2"),
    ],
)
def test_a_filter_is_put_in_words_with_the_values_on_both_sides(tmp_path, rule, words):
    bench = Workbench(tmp_path, node("a", labels={"v": "535.1"}), pod("p", "500m"))
    found = bench.explain("p", f"let big = node.allocatable.cpu > 2\npolicy x {{ filter {rule} }}")
    assert details(found)[0][1].endswith(words)


@pytest.mark.parametrize(
    ("cluster", "spec", "words"),
    [
        ([node("a")], {"cpu": "4500m"}, "free.cpu is 4, needs 4.5"),
        ([node("a")], {"resources": {"x.io/y": 1}}, 'free["x.io/y"] is 0, needs 1'),
        ([node("a", unschedulable=True)], {}, "it is cordoned"),
        ([node("a", taints=["k=v"])], {}, "taint k=v:NoSchedule is not tolerated"),
        ([node("a")], {"nodeSelector": {"k": "v"}}, 'labels["k"] is missing, needs "v"'),
        (
            [node("a"), pod("old", node="a", containers=PORT)],
            {"containers": PORT},
            "host port 80/TCP is taken by default/old",
        ),
        (
            [node("a"), pod("old", node="a", labels={"app": "web"})],
            {"affinity": {"podAntiAffinity": {REQUIRED: [WEB]}}},
            f"{HOST}=a has default/old, which this pod avoids",
        ),
        (
            [node("a"), pod("old", node="a", affinity={"podAntiAffinity": {REQUIRED: [WEB]}})],
            {"labels": {"app": "web"}},
            f"{HOST}=a has default/old, which avoids this pod",
        ),
        (
            [node("a")],
            {"affinity": {"podAffinity": {REQUIRED: [WEB]}}},
            f"{HOST}=a has no pod with app=web, needs one",
        ),
        (
            [node("a"), node("b", pods=0), pod("old", node="a", labels={"app": "web"})],
            {
                "labels": {"app": "web"},
                "topologySpreadConstraints": [
                    WEB | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
                ],
            },
            f"skew would be 2, needs at most 1: {HOST}=a has 1 such pod, the emptiest has 0",
        ),
    ],
)
def test_kubernetes_own_filters_are_put_in_words(tmp_path, cluster, spec, words):
    assert ("a", words) in details(Workbench(tmp_path, *cluster, pod("p", **spec)).explain("p"))


def test_a_quota_is_blamed_once_and_not_on_any_node(tmp_path):
    policy = "policy q { filter sum(p.requests.cpu for p in cluster.pods) + pod.requests.cpu <= 3 }"
    bench = Workbench(tmp_path, node("a"), pod("old", 2, node="a"), pod("p", 2))
    found = bench.explain("p", policy)
    assert (found["reason"], found["nearestMisses"]) == ("RefusedByPolicy", [])
    assert found["refusals"][0]["detail"] == "sum(...) + pod.requests.cpu is 4, needs at most 3"


def test_preemption_names_its_victims_and_evicts_nobody(tmp_path):
    urgent = [pod(name, 3, priority=9) for name in ("p", "q")]
    bench = Workbench(tmp_path, node("a"), pod("old", 3, node="a"), *urgent)
    for found in bench.json("explain", "p", "q")["pods"]:
        assert found["node"] is None
        assert [each["name"] for each in found["preemption"]["victims"]] == ["old"]


def test_other_waiting_pods_count_only_once_they_are_nominated(tmp_path):
    assert Workbench(tmp_path, node("a"), pod("first", 3), pod("p", 3)).explain("p")["node"] == "a"
    nominee = pod("first", 3) | {"status": {"nominatedNodeName": "a"}}
    first, second = Workbench(tmp_path, node("a"), nominee, pod("p", 3)).json(
        "explain", "first", "p"
    )["pods"]
    assert first["node"] == "a"
    assert details(second) == [("a", "free.cpu is 1, needs 3, counting the pods nominated to it")]


def test_a_node_that_a_preemptor_has_closed_is_named_with_the_cause(tmp_path):
    nominee = pod("first", 1, priority=5) | {"status": {"nominatedNodeName": "a"}}
    policy = "policy solo when pod.priority > 0 { filter count(p in node.pods) == 0 }"
    found = Workbench(tmp_path, node("a"), nominee, pod("p", 1)).explain("p", policy)
    assert found["node"] is None
    assert details(found) == [
        ("a", "it is being cleared for a preemptor whose filters read the node's pods")
    ]


def test_the_winner_is_held_against_the_runners_up(tmp_path):
    nodes = [node("a", 2), node("b", 4), node("c", 8), node("d", 64)]
    policy = "policy r { prefer small: node.allocatable.cpu < 9 score big: node.free.cpu weight 2 }"
    found = Workbench(tmp_path, *nodes, pod("p", 1)).explain("p", policy)
    ranking = found["ranking"]
    assert (found["node"], ranking["nodes"], ranking["decidedBy"]) == ("c", [*"cba"], "total")
    big = next(each for each in ranking["criteria"] if each["rule"] == "r/big")
    assert (big["values"], big["points"]) == (["8", "4", "2"], pytest.approx([200, 200 / 3, 0]))
    assert [each["score"] is None for each in found["nodes"]] == [False, False, False, True]
    parts = [each["points"][0] for each in ranking["criteria"] if each["kind"] == "part"]
    assert sum(parts) == found["nodes"][2]["kubeScore"]


def test_a_gang_is_explained_at_the_member_that_finds_no_node(tmp_path):
    nodes = [node(name, labels={"rack": name}) for name in "ab"]
    members = [pod(f"m{i}", 3, labels=gang("g", 2)) for i in range(2)]
    found = Workbench(tmp_path, *nodes, *members).explain("g", 'policy r { gang within "rack" }')
    assert (found["obstacle"]["seated"], found["obstacle"]["within"]) == (1, "rack=a")
    assert ("a", "free.cpu is 1, needs 3") in details(found["obstacle"])
    assert [each["rule"] for each in found["ifDropped"]] == ["gang within"]
    assert "1 of 2 exist" in Workbench(tmp_path, *nodes, members[0]).text("m0")


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        ({"containers": PORT}, "kubernetes/ports"),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [WEB]}}}, "kubernetes/podAffinity"),
    ],
)
def test_a_gang_whose_members_shun_each_other_is_told_by_which_rule(tmp_path, spec, rule):
    members = [pod(f"m{i}", labels=gang("g", 2) | {"app": "web"}, **spec) for i in range(2)]
    found = Workbench(tmp_path, node("a"), *members).explain("g")
    assert found["ifDropped"] == [{"rule": rule, "nodes": None}]


def test_a_bound_pod_is_judged_as_if_it_waited_and_is_then_put_back(tmp_path):
    bench = Workbench(tmp_path, node("a"), pod("old", 3, node="a"), pod("new", 3))
    old, new = bench.json("explain", "old", "new")["pods"]
    assert (old["boundTo"], old["node"], new["node"]) == ("a", "a", None)
    assert bench.text("old").startswith(
        "default/old is on a. If it were waiting, it would go there"
    )


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ([pod("p")], "No nodes available"),
        ([node("a"), pod("p", schedulingGates=[{"name": "x"}])], "spec.schedulingGates"),
        (
            [node("a"), pod("p", resourceClaims=[{"name": "x", "resourceClaimName": "c"}])],
            '"c" not found',
        ),
        ([node("a"), pod("p", labels=gang("g", "many"))], "not a count of pods"),
        (
            [
                node("a"),
                pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]),
            ],
            '"c" not found',
        ),
    ],
)
def test_a_pod_that_no_node_is_to_blame_for_says_so(tmp_path, cluster, words):
    bench = Workbench(tmp_path, *cluster)
    assert bench.explain("p")["node"] is None
    assert words in bench.text("p")


def test_a_workload_finds_its_pods_and_a_wrong_name_gets_a_suggestion(tmp_path):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("x")["spec"]}
    spec = {"replicas": 3, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    web = manifest("apps/v1", "Deployment", "website", namespace="shop", spec=spec)
    bench = Workbench(tmp_path, node("a"), web, pod("p", namespace="x"), pod("p", namespace="y"))
    assert len(bench.json("explain", "website")["pods"]) == 3
    assert "2 more pods not shown" in bench.text("shop/website")
    with pytest.raises(InputError, match="x/p or y/p"):
        bench.run("explain", "p")
    assert bench.explain("p", "", "-n", "y")["namespace"] == "y"
    result = run_command("explain", "websit", "-f", bench.cluster)
    assert (result.returncode, result.stdout) == (2, "")
    assert 'did you mean "shop/website"?' in result.stderr


def test_a_gang_in_the_home_namespace_comes_before_a_pod_of_that_name_elsewhere(tmp_path):
    member = pod("member", labels={"g": "train"})
    bench = Workbench(tmp_path, node("a"), member, pod("train", namespace="x"))
    assert bench.explain("train", 'policy p { gang by pod.labels["g"] }')["name"] == "member"


def test_the_text_is_short_and_narrow_however_large_the_cluster_and_long_the_names(tmp_path):
    long = "gke-production-europe-west4-highmem-pool-8d1f0c2a-node"
    nodes = [node(f"{long}-{i}", 1 + i % 7) for i in range(300)]
    bench = Workbench(tmp_path, *nodes, pod("fits", 1), pod("waits", 99))
    policy = f"policy {long} {{ filter node.free.cpu > 1 score node.free.cpu }}"
    for name in ("fits", "waits"):
        lines = bench.text(name, policy).splitlines()
        assert len(lines) < 30
        assert max(map(len, lines)) <= 100


POLICIES = [
    "",
    'policy a { prefer node.labels["rack"] == "r1" score -node.free.cpu }',
    'policy a { gang within "rack" score node.free.memory weight 2 score node.free.cpu raw }',
    "policy a { filter count(p in node.pods) < 2 }",
]


@pytest.mark.parametrize("seed", range(40))
def test_explain_gives_the_node_that_the_engine_decides(tmp_path, seed):
    pick = random.Random(seed).choice
    nodes = [
        node(f"n{i}", pick([2, 4, 8]), pick(["4Gi", "8Gi"]), labels={"rack": f"r{i % 3}"})
        for i in range(6)
    ]
    running = [pod(f"r{i}", 1, node=f"n{pick(range(6))}") for i in range(4)]
    size = pick([1, 1, 3, 5])
    labels = gang("g", size) if size > 1 else None
    waiting = [pod(f"w{i}", pick([1, 2, 4, 7]), "1Gi", labels=labels) for i in range(size)]
    objects = load_cluster(
        [str(Workbench(tmp_path, *nodes, *running, *waiting).cluster)], NOW
    ).objects
    bundle = compile_bundle({"a.pol": POLICIES[seed % 4]})
    cluster = SimulatedCluster(bundle, objects, NOW.timestamp())
    engine = cluster.engine
    pods = [each for each in objects if isinstance(each, Pod)]
    explained = {each.name: Explainer(engine).explain(each) for each in pods}
    for decided in simulate(cluster).outcomes:
        found = explained[decided.pod.name]
        assert (found.node, found.message) == (decided.node, decided.message)
        if found.node:
            assert found.filtering.feasible[engine.cluster.nodes.row_of[found.node]]
            assert size > 1 or found.ranking.decided_by is not None


EDITABLE = ["policysched.io/bundle", "policysched.io/choice"]
CAVEAT = f"That rests on the annotations {' and '.join(EDITABLE)}, which the pod's owner can edit."
MADE_UP = dict(zip(EDITABLE, ["abc", '{"by":"p/luck","runnerUp":"b","version":1}'], strict=True))
REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def test_only_an_account_from_annotations_says_that_the_owner_can_edit_it(tmp_path):
    placed = pod("placed", node="a", annotations=MADE_UP)
    waiting = pod("waiting", cpu=99, annotations=MADE_UP) | {"status": REFUSED}
    bench = Workbench(tmp_path, node("a"), placed, waiting)

    text = " ".join(bench.text("placed").split())
    assert f"Under bundle abc, it beat b on p/luck. {CAVEAT}" in text
    assert bench.explain("placed")["record"]["editable"] == EDITABLE
    assert "annotations" not in bench.text("waiting")
    assert bench.explain("waiting")["record"]["editable"] == []


@pytest.mark.parametrize("annotations", [MADE_UP, {}], ids=["added", "removed"])
def test_a_user_with_one_namespace_is_told_so_too(tmp_path, capsys, annotations):
    bench = Workbench(tmp_path, node("a"), pod("placed", node="a", annotations=annotations))
    pods = [each for each in load_cluster([bench.cluster], NOW).objects if isinstance(each, Pod)]

    print_records([], [pods], "403")
    assert CAVEAT in " ".join(capsys.readouterr().out.split())
    print_json([], [map(Record.of, pods)])
    assert json.loads(capsys.readouterr().out)["records"][0]["editable"] == EDITABLE


def test_the_samples_in_the_manual_are_what_explain_prints(tmp_path, monkeypatch):
    page = (ROOT / "docs/workbench.md").read_text("utf-8")
    policy, *samples = re.findall(r"^```\w*\n((?:policy |default/).*?)^```", page, re.M | re.S)
    nodes = [
        node(
            f"node-{i}",
            32,
            "128Gi",
            8,
            labels={"driver": "535.104" if i in (2, 3) else "550.90"},
            taints=["spot=true"] if i == 4 else (),
        )
        for i in range(1, 9)
    ]
    used = {1: 8, 5: 6, 6: 7, 7: 5, 8: 6}
    running = [pod(f"run-{i}", i, "8Gi", gpu, node=f"node-{i}") for i, gpu in used.items()]
    bench = Workbench(tmp_path, *nodes, *running, pod("train", 4, gpu=4), pod("tune", 4, gpu=1))
    bench.policy(policy, "gpu.pol")
    monkeypatch.chdir(tmp_path)
    printed = [
        bench.run("explain", name, "--policy", "gpu.pol").stdout for name in ("train", "tune")
    ]
    assert samples == printed
