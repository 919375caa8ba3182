import json
from pathlib import Path

import pytest
import yaml

import policysched
from policysched._files import InputError, Source
from policysched._importer import import_configuration
from policysched._language import check_bundle, format_policy
from tests.support.objects import manifest, namespace, node, pod
from tests.support.offline import as_text, run_command

SAMPLE = Path(__file__).parent / "imported/kueue.yaml"
KUEUE, GPU = "kueue.x-k8s.io/v1beta2", "nvidia.com/gpu"
LABEL = "kueue.x-k8s.io/queue-name"
AS_WE_PREEMPT = {
    "withinClusterQueue": "LowerPriority",
    "reclaimWithinCohort": "Any",
    "borrowWithinCohort": {"policy": "LowerPriority"},
}


def groups(nominal, resource="cpu", flavors=("any",), **limits):
    quota = {"name": resource, "nominalQuota": nominal, **limits}
    quotas = [{"name": flavor, "resources": [quota]} for flavor in flavors]
    return [{"coveredResources": [resource], "flavors": quotas}]


def cluster_queue(name, quotas=None, **spec):
    usual = {"namespaceSelector": {}, "preemption": AS_WE_PREEMPT}
    spec = usual | {"resourceGroups": quotas or groups(4)} | spec
    return manifest(KUEUE, "ClusterQueue", name, spec=spec)


def local_queue(name="q", target="a", **spec):
    return manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": target, **spec})


def flavor(name="any", **spec):
    return manifest(KUEUE, "ResourceFlavor", name, spec=spec)


def kueue(quotas=None, **spec):
    return [cluster_queue("a", quotas, **spec), local_queue(), flavor()]


def volcano(name="a", **spec):
    return manifest("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def elastic(space, name="quota", group="x-k8s.io", **spec):
    version = f"scheduling.{group}/v1alpha1"
    return manifest(version, "ElasticQuota", name, namespace=space, spec=spec)


def imported(*objects):
    result = import_configuration(Source("q.yaml", as_text(*objects)))
    assert check_bundle({"a.pol": result.text}).diagnostics == ()
    assert format_policy("a.pol", result.text) == result.text
    return result


def settings(result, name):
    body = result.text.partition(f"\nqueue {name} {{")[2].partition("}")[0]
    return " ".join(body.split())


def simulate(result, *objects):
    """Each pod's node, or why it waits, and the victims."""
    cluster = policysched.load_cluster(*objects)
    outcome = policysched.simulate(cluster, policy={"a.pol": result.text})
    return {each.name: each.node or each.message for each in outcome.pods}, outcome.preempted


def test_the_command_prints_the_queues_and_warns_of_each_loss_at_its_line():
    result = run_command("import", SAMPLE)
    assert (result.returncode, result.stdout) == (0, SAMPLE.with_suffix(".pol").read_text())
    lines = [line.split(":")[2] for line in result.stderr.splitlines()]
    assert lines == ["19", "23", "59", "48", "47", "47"]


def test_a_folder_of_files_and_a_json_list_give_what_one_file_gives(tmp_path):
    *objects, listed = yaml.safe_load_all(SAMPLE.read_text())
    (tmp_path / "queues").mkdir()
    for number, each in enumerate(objects):
        (tmp_path / f"queues/{number}.yaml").write_text(as_text(each))
    result = run_command("import", tmp_path / "queues", "-", stdin=json.dumps(listed))
    assert result.stdout == SAMPLE.with_suffix(".pol").read_text()


def test_kueues_queues_borrow_up_to_their_limit_on_their_flavors_nodes():
    nodes = [node("a100", gpu=8, labels={"accelerator": "a100"}), node("a10", gpu=8)]
    pods = [pod(f"r{n}", gpu=3, namespace="lab") for n in range(3)] + [
        pod("guest", gpu=1, namespace="guest", labels={LABEL: "gpus"}),
        pod("typo", namespace="shop", labels={LABEL: "gpu"}),
        pod("unlabelled", gpu=8, namespace="shop"),
    ]
    placed, _ = simulate(imported(SAMPLE.read_text()), *nodes, *pods)
    assert [placed[name] for name in ("r0", "r1", "unlabelled")] == ["a100", "a100", "a10"]
    assert "has 6 of its limit of 6" in placed["r2"]
    assert "its namespace may not use this queue" in placed["guest"]
    assert 'queue "shop/gpu" is not declared' in placed["typo"]


def test_a_kueue_queue_reclaims_its_nominal_quota():
    running = [pod(f"r{n}", gpu=3, namespace="lab", node="n") for n in range(2)]
    claimant = pod("p", gpu=4, namespace="shop", labels={LABEL: "gpus"})
    machine = node("n", gpu=8, labels={"accelerator": "a100"})
    outcome = simulate(imported(SAMPLE.read_text()), machine, *running, claimant)
    assert outcome == ({"p": "n"}, ("lab/r1",))


@pytest.mark.parametrize(("version", "key"), [("v1alpha1", "parent"), ("v1beta2", "parentName")])
def test_a_limit_is_the_most_that_the_tree_of_cohorts_could_give(version, key):
    def cohort(name, quotas, **spec):
        spec["resourceGroups"] = quotas
        return manifest(f"kueue.x-k8s.io/{version}", "Cohort", name, spec=spec)

    result = imported(
        cohort("top", groups(100)),
        cohort("left", groups(1, borrowingLimit=20, lendingLimit=2), **{key: "top"}),
        cluster_queue("a", groups(4), cohortName="left"),
        cluster_queue("b", groups(8, lendingLimit=3), cohortName="left"),
        cluster_queue("c", groups(16), cohortName="top"),
        cluster_queue("alone", groups(32)),
    )
    limits = [settings(result, name).split()[-1] for name in ("a", "b", "c", "alone")]
    assert limits == [str(1 + 4 + 3 + 20), str(1 + 4 + 8 + 20), str(100 + 2 + 16), "32"]


@pytest.mark.parametrize(
    ("resource", "amount", "written"),
    [
        ("cpu", "1500m", "cpu 1.5"),
        ("cpu", "1k", "cpu 1000"),
        ("cpu", 0.25, "cpu 0.25"),
        ("memory", "1.5Gi", "memory 1536Mi"),
        ("memory", "2e9", "memory 2G"),
        ("memory", 1234567, "memory 1234.567k"),
        ("memory", 0, "memory 0"),
        ("memory", "9999Ei", "memory 9223372036854775.807k"),
        ("ephemeral-storage", "1Ti", "storage 1Ti"),
        ("hugepages-2Mi", "4Mi", '"hugepages-2Mi" 4Mi'),
        ("pods", "5", "pods 5"),
        (GPU, "2500m", f'"{GPU}" 2'),
    ],
)
def test_amounts_keep_their_value(resource, amount, written):
    result = imported(*kueue(groups(amount, resource)))
    assert settings(result, "a") == f"guarantee {written} limit {written}"


def test_a_cluster_queue_gets_none_of_a_device_that_it_does_not_cover():
    result = imported(cluster_queue("a"), cluster_queue("b", groups(1, GPU)))
    pods = [pod(name, gpu=1, labels={LABEL: name}) for name in "ab"]
    placed, _ = simulate(result, node("n", gpu=8), *pods)
    assert ("limit of 0" in placed["a"], placed["b"]) == (True, "n")


@pytest.mark.parametrize(
    ("objects", "outcome"),
    [
        (kueue(), "n"),
        (kueue(namespaceSelector={"matchLabels": {"team": "x"}}), "n"),
        (
            kueue(
                namespaceSelector={
                    "matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]
                }
            ),
            "may not use",
        ),
        (kueue(namespaceSelector=None), "may not use"),
        (kueue(stopPolicy="Hold"), "is stopped"),
        ([cluster_queue("a"), local_queue(stopPolicy="Hold")], "is stopped"),
        ([cluster_queue("a"), local_queue(), local_queue("other", stopPolicy="Hold")], "n"),
    ],
)
def test_kueue_admits_only_selected_namespaces_to_open_queues(objects, outcome):
    cluster = node("n"), namespace("default", {"team": "x"}), pod("p", 1, labels={LABEL: "q"})
    placed, _ = simulate(imported(*objects), *cluster)
    assert placed["p"] == "n" if outcome == "n" else outcome in placed["p"]


def test_what_an_api_server_adds_to_a_queue_is_no_loss():
    defaults = {
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
    }
    stored = {"dequeueStrategy": "traverse", "guarantee": {}, "parent": "root", "weight": 1}
    objects = [*kueue(**defaults), volcano("root"), volcano("v", deserved={"cpu": 1}, **stored)]
    for each in objects:
        each["metadata"] |= {"uid": "1", "finalizers": ["x"]}
        each["status"] = {"state": "Open", "conditions": [{}]}
    assert imported({"apiVersion": "v1", "kind": "List", "items": objects}).losses == ()


def test_volcanos_amounts_become_guarantees_and_limits():
    result = imported(
        volcano("root", capability={"cpu": 1}),
        volcano("org", parent="root", capability={"cpu": 6}),
        volcano("a", parent="org", deserved={"cpu": 8}, capability={"cpu": 9, "memory": 0}),
        volcano("b", weight=3, deserved={"cpu": 1, GPU: 2}, guarantee={"resource": {"cpu": 2}}),
    )
    assert settings(result, "a") == f'guarantee cpu 6, "{GPU}" 0 limit cpu 6'
    assert settings(result, "b") == f'guarantee cpu 2, "{GPU}" 2 weight 3'
    assert settings(result, "org") == settings(result, "root") == ""


@pytest.mark.parametrize(("reclaimable", "victims"), [(True, ("default/borrower",)), (False, ())])
def test_a_volcano_job_reclaims_only_from_a_reclaimable_queue(reclaimable, victims):
    result = imported(volcano("default", reclaimable=reclaimable), volcano(deserved={"cpu": 4}))
    task = {
        "name": "w",
        "replicas": 2,
        "template": {"spec": pod("w", 2, scheduler="volcano")["spec"]},
    }
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "j", spec={"queue": "a", "tasks": [task]})
    borrower = pod("borrower", 4, node="n", scheduler="volcano")
    assert simulate(result, node("n"), borrower, job)[1] == victims


def test_a_volcano_queue_keeps_to_its_node_groups_and_a_closed_one_takes_nothing():
    required, preferred = (
        f"{e}DuringSchedulingIgnoredDuringExecution" for e in ("required", "preferred")
    )
    affinity = {
        "nodeGroupAffinity": {required: ["c", "refused"], preferred: ["b"]},
        "nodeGroupAntiAffinity": {required: ["refused"], preferred: ["a"]},
    }
    result = imported(volcano(affinity=affinity), volcano("z") | {"status": {"state": "Closed"}})
    names = ("a", "b", "c", "other", "refused")
    nodes = [node(name, labels={"volcano.sh/nodegroup-name": name}) for name in names]
    key = "scheduling.volcano.sh/queue-name"
    pods = [pod(f"p{n}", 4, annotations={key: "a"}) for n in range(4)]
    placed, _ = simulate(result, *nodes, *pods, pod("late", annotations={key: "z"}))
    assert [placed[f"p{n}"] for n in range(3)] == ["c", "b", "a"]
    assert ("0/5 nodes" in placed["p3"], "is closed" in placed["late"]) == (True, True)


@pytest.mark.parametrize("group", ["x-k8s.io", "sigs.k8s.io"])
def test_an_elastic_quota_governs_its_namespace(group):
    quotas = [elastic(each, group=group, min={"cpu": 2}, max={"cpu": 4}) for each in "ab"]
    running = [pod(f"a{n}", 2, namespace="a", node="n") for n in range(2)]
    waiting = pod("b", 2, namespace="b"), pod("large", 5, namespace="b"), pod("free")
    placed, victims = simulate(imported(*quotas), node("n"), *running, *waiting)
    assert (placed["b"], placed["free"], victims) == ("n", "n", ("a/a1",))
    assert "limit of 4 cpu" in placed["large"]


KOORDINATORS = elastic("k", min={"cpu": 1}) | {
    "metadata": {"name": "k", "labels": {"quota.scheduling.koordinator.sh/parent": "p"}}
}


@pytest.mark.parametrize(
    ("objects", "named"),
    [
        (kueue(queueingStrategy="StrictFIFO"), "never blocks"),
        (kueue(admissionChecksStrategy={"admissionChecks": [{}]}), "nothing is checked"),
        (kueue(stopPolicy="HoldAndDrain"), "are not evicted"),
        (kueue(fairSharing={"weight": "100u"}), "becomes 0.001"),
        (kueue(preemption=None), "withinClusterQueue"),
        (kueue(cohort="v1beta1s-name"), 'did you mean "cohortName"?'),
        (kueue(groups(1, flavors=["gone"])), "ResourceFlavor gone is not in the input"),
        ([*kueue(groups(1, flavors=["any", "b"])), flavor("b")], "are added up"),
        ([*kueue(), flavor("b", tolerations=[{}])], "ResourceFlavor b: spec.tolerations"),
        ([*kueue(), local_queue("b", "gone")], "LocalQueue default/b: spec: its ClusterQueue"),
        ([*kueue(), cluster_queue("b"), cluster_queue("c")], "ClusterQueue b, c: spec: no Local"),
        ([*kueue(), manifest(KUEUE, "WorkloadPriorityClass", "w")], "use a PriorityClass"),
        ([*kueue(), manifest("scheduling.run.ai/v2", "Queue", "k")], "KAI's queues"),
        ([*kueue(), KOORDINATORS], "Koordinator's"),
        ([volcano(weight=2)], "no share to reclaim"),
        ([volcano(deserved={"cpu": 2}, guarantee={"resource": {"cpu": 1}})], "not kept idle"),
        ([volcano(deserved={"cpu": 1}, priority=5)], "`priority` is not imported"),
        ([volcano(deserved={"cpu": 1}, parent="gone")], "not in the input"),
        ([volcano(deserved={"cpu": 1}, extendClusters=[{}])], "extendClusters"),
        ([elastic("a", min={"cpu": 1})], "the sum of every `min`"),
    ],
)
def test_what_cannot_be_carried_over_is_named_in_the_text_too(objects, named):
    result = imported(*objects)
    [loss] = result.losses
    assert named in loss.message
    assert named in " ".join(result.text.partition("version 1")[0].replace("#", "").split())


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (kueue(groups("4 GB")), "nominalQuota is wrong: '4 GB' is not a quantity"),
        (kueue(groups(-1)), "must not be negative"),
        (kueue(groups(None)), "nominalQuota is missing"),
        (kueue(groups(1, flavors=["any", "any"])), "a second quota of cpu"),
        ([cluster_queue("a") | {"apiVersion": "kueue.x-k8s.io/v1alpha2"}], "must be one of"),
        ([volcano(), volcano()], "q.yaml:8: the Queue a is also at q.yaml:1"),
        ([volcano(), cluster_queue("a")], 'would both be the queue "a"'),
        ([elastic("a"), elastic("a", "second")], 'would both be the queue "a"'),
        ([volcano(parent="b"), volcano("b", parent="a")], "makes a cycle: a, b, a"),
        ([volcano(reclaimable="false")], "must be true or false"),
        ([volcano(deserved=["cpu"])], "spec.deserved must be a mapping"),
        ([local_queue()], "its ClusterQueue is not in the input"),
        ([manifest("scheduling.run.ai/v2", "Queue", "k")], "KAI's queues are not imported"),
    ],
)
def test_a_mistake_is_refused_with_its_place(objects, message):
    with pytest.raises(InputError) as refusal:
        imported(*objects)
    assert message in str(refusal.value)


def test_any_names_become_queues_and_distinct_policies():
    names = ["ml.prod", "ml-prod", "1st", "by", "limit", "kueue", "a--b", "2024"]
    objects = [each for name in names for each in (cluster_queue(name), local_queue(name, name))]
    pods = [pod(f"p{n}", 5, labels={LABEL: name}) for n, name in enumerate(names)]
    placed, _ = simulate(imported(as_text(*objects).replace("'2024'", "2024")), node("n", 8), *pods)
    assert all(f"queue {name} has 0" in placed[f"p{n}"] for n, name in enumerate(names))


def test_a_configuration_and_queues_share_one_file():
    result = imported(SAMPLE.with_name("profiles.yaml").read_text(), volcano())
    assert ("when pod.schedulerName" in result.text, "queue a {" in result.text) == (True, True)


@pytest.mark.parametrize("queue", [cluster_queue("a"), local_queue(), volcano(), elastic("a")])
def test_a_queue_among_a_clusters_files_points_to_import(queue):
    [warning] = policysched.load_cluster(node("n"), queue).warnings
    assert "`policysched import`" in warning


def test_a_weight_of_0_is_kept():
    result = imported(*kueue(fairSharing={"weight": 0}))
    assert (settings(result, "a").endswith("weight 0"), result.losses) == (True, ())


@pytest.mark.parametrize(
    ("least", "borrowing"),
    [({"cpu": 4}, [False, True]), ({GPU: 4}, [True, False]), ({"cpu": 4, GPU: 4}, [False, False])],
)
def test_an_imported_guarantee_covers_only_the_jobs_that_it_names(least, borrowing):
    cluster = policysched.load_cluster(node("n", gpu=8), pod("plain", 1), pod("train", 1, gpu=1))
    policy = {"a.pol": imported(elastic("default", min=least)).text}
    assert [e.borrowing for e in policysched.simulate(cluster, policy=policy).pods] == borrowing
