import json
from pathlib import Path

import pytest
import yaml

import policysched
from policysched._files import InputError, Source
from policysched._importer import import_configuration
from policysched._language import check_bundle, format_policy
from tests.support import devices
from tests.support.objects import manifest, namespace, node, pod
from tests.support.offline import as_text, run_command
from tests.support.sites import kueue_job

SAMPLE = Path(__file__).parent / "sites/kueue.yaml"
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


def kai(name="a", gpu=(4, -1, 1), others=(-1, -1, 1), **spec):
    amounts = {"gpu": gpu, "cpu": others, "memory": others}
    keys = "quota", "limit", "overQuotaWeight"
    resources = {key: dict(zip(keys, each, strict=True)) for key, each in amounts.items()}
    return manifest("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources} | spec)


def in_config_map(key, settings):
    return manifest("v1", "ConfigMap", key, data={key: yaml.safe_dump(settings)})


def configuration(version="v1beta2", **fields):
    header = {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration"}
    return in_config_map("controller_manager_config.yaml", header | fields)


def volcano_configuration(actions="enqueue, allocate", *plugins):
    tiers = [{"plugins": [{"name": "proportion"}, *plugins]}]
    return in_config_map("volcano-scheduler.conf", {"actions": actions, "tiers": tiers})


def queued(name, cpu=None, queue="q", **more):
    return pod(name, cpu, labels={LABEL: queue}, **more)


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
    placed = [line for line in result.stderr.splitlines() if SAMPLE.name in line]
    lines = SAMPLE.read_text().splitlines()
    lending, priority = (lines[int(each.split(":")[2]) - 1] for each in placed)
    assert ("lendingLimit" in lending, priority) == (True, "value: 1000")
    assert "`suspend: true` stays suspended" in result.stderr


def test_a_folder_of_files_and_a_json_list_give_what_one_file_gives(tmp_path):
    *objects, listed = yaml.safe_load_all(SAMPLE.read_text())
    (tmp_path / "queues").mkdir()
    for number, each in enumerate(objects):
        (tmp_path / f"queues/{number:02}.yaml").write_text(as_text(each))
    result = run_command("import", tmp_path / "queues", "-", stdin=json.dumps(listed))
    assert result.stdout == SAMPLE.with_suffix(".pol").read_text()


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
    assert {name: settings(result, name) for name in ("top", "left", "a", "b", "c", "alone")} == {
        "top": f"guarantee cpu 129 limit cpu {100 + 13 + 16}",
        "left": f"parent top guarantee cpu 13 keep cpu 11 limit cpu {13 + 20}",
        "a": f"parent left guarantee cpu 4 limit cpu {1 + 4 + 3 + 20}",
        "b": "parent left guarantee cpu 8 keep cpu 5",
        "c": f"parent top guarantee cpu 16 limit cpu {100 + 2 + 16}",
        "alone": "guarantee cpu 32 limit cpu 32",
    }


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
        (GPU, "2500m", "gpu 2"),
    ],
)
def test_amounts_keep_their_value(resource, amount, written):
    result = imported(*kueue(groups(amount, resource)))
    assert settings(result, "a") == f"guarantee {written} limit {written}"


def test_a_cluster_queue_gets_none_of_a_device_that_it_does_not_cover():
    result = imported(cluster_queue("a"), cluster_queue("b", groups(1, GPU)))
    placed, _ = simulate(result, node("n", gpu=8), *(queued(e, queue=e, gpu=1) for e in "ab"))
    assert ("does not cover gpu" in placed["a"], placed["b"]) == (True, "n")


@pytest.mark.parametrize(
    ("resources", "is_refused"),
    [
        ({}, True),
        ({"excludeResourcePrefixes": ["example.com/"]}, False),
        ({"quotaCheckStrategy": "IgnoreUndeclared"}, False),
        ({"transformations": [{"input": "example.com/nic", "strategy": "Replace"}]}, False),
    ],
)
def test_what_only_a_node_names_is_refused_unless_the_configuration_exempts_it(
    resources, is_refused
):
    nic = {"example.com/nic": 1}
    result = imported(
        *kueue(), machine := node("n", resources=nic), configuration(resources=resources)
    )
    placed, _ = simulate(result, machine, queued("p", 1, resources=nic))
    assert "does not cover example.com/nic" in placed["p"] if is_refused else placed["p"] == "n"


def mapped(name, device_class):
    mapping = {"name": name, "deviceClassNames": [device_class]}
    return [*kueue(groups(2, name)), configuration(resources={"deviceClassMappings": [mapping]})]


@pytest.mark.parametrize(
    ("objects", "driver", "marks"),
    [
        (kueue(groups(2, GPU)), "gpu.nvidia.com", {LABEL: "q"}),
        (mapped("whole-gpus", "gpu.nvidia.com"), "gpu.nvidia.com", {LABEL: "q"}),
        (mapped("example.com/nic", "nic.example.com"), "nic.example.com", {LABEL: "q"}),
        ([volcano(capability={GPU: 2})], "gpu.nvidia.com", {"volcano.sh/queue-name": "a"}),
        ([kai(gpu=(2, 2, 1))], "gpu.nvidia.com", {"kai.scheduler/queue": "a"}),
        ([elastic("default", max={GPU: 2})], "gpu.nvidia.com", {}),
    ],
)
def test_a_quota_binds_claims(objects, driver, marks):
    offered = devices.resource_slice("n", devices.gpus(4), driver=driver)
    pods = [devices.claimant(f"p{n}", devices.wanted(of=driver), labels=marks) for n in range(3)]
    cluster = node("n"), devices.device_class(driver), offered, *(e for each in pods for e in each)
    placed, _ = simulate(imported(*objects), *cluster)
    assert [each == "n" for each in placed.values()] == [True, True, False]


@pytest.mark.parametrize(
    ("when", "nodes"), [("MayStopSearch", ["x", "x", "y"]), ("TryNextFlavor", ["x", "y", "x"])]
)
def test_a_job_borrows_in_its_first_flavor_unless_it_is_to_try_the_next(when, nodes):
    quotas = groups(1, flavors=["x", "y"])
    result = imported(
        cluster_queue("a", quotas, cohortName="c", flavorFungibility={"whenCanBorrow": when}),
        cluster_queue("idle", quotas, cohortName="c"),
        *(flavor(name, nodeLabels={"kind": name}) for name in "xy"),
    )
    machines = node("x", 4, labels={"kind": "x"}), node("y", 64, labels={"kind": "y"})
    placed, _ = simulate(result, *machines, *(queued(f"p{n}", 1, "a") for n in range(3)))
    assert list(placed.values()) == nodes


def test_a_flavor_with_a_taint_is_only_for_pods_that_tolerate_it():
    spot = flavor(nodeTaints=[{"key": "spot", "value": "yes", "effect": "NoSchedule"}])
    willing = queued("willing", 1, tolerations=[{"key": "spot", "operator": "Exists"}])
    result = imported(cluster_queue("a"), local_queue(), spot)
    placed, _ = simulate(result, node("n"), willing, queued("other", 1))
    assert (placed["willing"], "not of the flavor any" in placed["other"]) == ("n", True)


def borrowing(threshold=None, policy="LowerPriority"):
    within = {"policy": policy, "maxPriorityThreshold": threshold}
    return {"reclaimWithinCohort": "Any", "borrowWithinCohort": within}


@pytest.mark.parametrize(
    ("preemption", "config", "pods", "priority", "victims"),
    [
        ({}, {}, 4, 9, 0),
        ({"reclaimWithinCohort": "LowerPriority"}, {}, 4, 5, 0),
        ({"reclaimWithinCohort": "LowerPriority"}, {}, 4, 9, 4),
        ({"reclaimWithinCohort": "Any"}, {}, 8, 1, 4),
        (borrowing(policy="Never"), {}, 8, 9, 4),
        (borrowing(), {}, 8, 9, 8),
        (borrowing(5), {}, 8, 9, 8),
        (borrowing(4), {}, 8, 9, 4),
        ({"reclaimWithinCohort": "Any"}, {"fairSharing": {"preemptionStrategies": []}}, 8, 5, 6),
        ({}, {"fairSharing": {"preemptionStrategies": []}}, 8, 5, 0),
    ],
)
def test_a_queues_preemption_settings_say_what_it_takes_from_its_cohort(
    preemption, config, pods, priority, victims
):
    result = imported(
        cluster_queue("a", cohortName="c", preemption=preemption),
        *(cluster_queue(name, cohortName="c", preemption={}) for name in ("b", "idle")),
        configuration(**config),
    )
    running = [queued(f"b{n}", 1, "b", node="n", priority=5) for n in range(12)]
    waiting = [queued(f"a{n}", 1, "a", priority=priority) for n in range(pods)]
    assert len(simulate(result, node("n", 12), *running, *waiting)[1]) == victims


def test_no_job_is_evicted_for_a_queue_of_another_cohort():
    result = imported(cluster_queue("a", cohortName="x"), cluster_queue("b", groups(1)))
    running = queued("above-its-quota", 4, "b", node="n")
    assert simulate(result, node("n", 4), running, queued("p", 4, "a"))[1] == ()


@pytest.mark.parametrize(
    ("config", "managed"),
    [
        ({}, {"labelled"}),
        ({"manageJobsWithoutQueueName": True}, {"labelled", "plain"}),
        ({"integrations": {"frameworks": ["batch/job"]}}, set()),
        ({"managedJobsNamespaceSelector": {"matchLabels": {"team": "x"}}}, set()),
    ],
)
def test_the_configuration_says_which_pods_are_queued(config, managed):
    pods = queued("labelled", 5), pod("plain", 5), pod("system", 5, namespace="kube-system")
    placed, _ = simulate(imported(*kueue(), configuration(**config)), node("n", 64), *pods)
    assert {name for name, where in placed.items() if where != "n"} == managed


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
    assert settings(result, "org") == "limit cpu 6"
    assert settings(result, "a") == "parent org guarantee cpu 6, gpu 0 limit cpu 9"
    assert settings(result, "b") == "guarantee cpu 2, gpu 2 keep cpu 2"
    assert settings(result, "root") == ""


@pytest.mark.parametrize(("actions", "victims"), [("allocate", 0), ("allocate, reclaim", 3)])
def test_volcanos_weights_evict_only_with_the_action_reclaim(actions, victims):
    result = imported(volcano(weight=3), volcano("b"), volcano_configuration(actions))
    a, b = ({"volcano.sh/queue-name": name} for name in "ab")
    pods = [pod(f"b{n}", 1, labels=b, node="n") for n in range(4)]
    pods += [pod(f"a{n}", 1, labels=a, priority=9) for n in range(4)]
    assert len(simulate(result, node("n"), *pods)[1]) == victims


def test_kais_amounts_are_in_its_units_and_children_are_scaled_down_at_every_level():
    result = imported(
        kai("top", (4, 8, 1), (2500, -1, 1)),
        *(kai(name, (n, -1, 1), parentQueue="top") for name, n in (("mid", 6), ("side", 2))),
        *(kai(name, (n, -1, 1), parentQueue="mid") for name, n in (("a", 4), ("b", 2))),
        kai("unlimited", (-1, -1, 1)),
        kai("empty", resources=None, priority=50),
    )
    assert (
        settings(result, "top") == "guarantee gpu 4, cpu 2.5, memory 2500M limit gpu 8 priority 100"
    )
    scaled = {name: settings(result, name).split()[-1] for name in ("mid", "side", "a", "b")}
    assert scaled == {"mid": "3", "side": "1", "a": "2", "b": "1"}
    assert "Queue mid, side: spec: its gpu and its siblings' add up" in result.losses[0].message
    assert settings(result, "unlimited") == "guarantee gpu 1000000, cpu 1000000 priority 100"
    assert "limit gpu 0, cpu 0, memory 0 priority 50 weight 0" in settings(result, "empty")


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
        (kueue(preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}), "own priority"),
        (kueue(preemption={"future": 1}), "spec.preemption.future"),
        (kueue(flavorFungibility={"future": 1}), "spec.flavorFungibility.future"),
        ([*kueue(), configuration(future=1)], "Configuration: future"),
        ([*kueue(), configuration(waitForPodsReady={"timeout": "5m"})], "not requeued"),
        ([*kueue(), configuration("v1beta1", fairSharing={"enable": True})], "dominant"),
        ([*kueue(), configuration(integrations={"frameworks": ["a/spark"]})], "pods of spark"),
        ([*kueue(), flavor("b", topologyName="gone")], "Topology is not in the input"),
        ([*kueue(), manifest(KUEUE, "AdmissionCheck", "c")], "AdmissionCheck c: this kind"),
        (kueue(cohort="v1beta1s-name"), 'did you mean "cohortName"?'),
        (kueue(groups(1, flavors=["gone"])), "ResourceFlavor gone is not in the input"),
        ([*kueue(groups(1, flavors=["any", "b"])), flavor("b")], "are added up"),
        ([*kueue(), flavor("b", tolerations=[{}])], "ResourceFlavor b: spec.tolerations"),
        ([*kueue(), local_queue("b", "gone")], "LocalQueue default/b: spec: its ClusterQueue"),
        ([*kueue(), cluster_queue("b"), cluster_queue("c")], "ClusterQueue b, c: spec: no Local"),
        ([*kueue(), manifest(KUEUE, "WorkloadPriorityClass", "w", value=-1)], "PriorityClass"),
        ([kai(), kai("b", parentQueue="gone")], "KAI ignores what is beneath it"),
        ([kai(gpu=(0.5, -1, 1))], "rounded down"),
        ([kai(gpu=(4, 2, 1))], "lowered to the queue's limit"),
        ([kai(future=1)], "spec.future"),
        ([kai(), kai("b") | {"kind": "QUEUE"}], "did you mean `Queue`?"),
        ([kai(), manifest("kai.scheduler/v1", "SchedulingShard", "s")], "SchedulingShard s"),
        ([volcano(capability={GPU: 1, "amd.com/gpu": 1})], "by a claim count in none"),
        ([volcano(), volcano_configuration("allocate, shuffle")], "nothing like shuffle"),
        ([volcano(), volcano_configuration("allocate", {"name": "tdm"})], "the plugin tdm"),
        (
            [volcano(), volcano_configuration("", {"name": "gang", "enableJobReady": False})],
            "Ready",
        ),
        ([volcano() | {"metadata": {"name": "a", "labels": {"volcano.sh/x": ""}}}], "volcano.sh/x"),
        ([*kueue(), KOORDINATORS], "Koordinator's"),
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
        ([local_queue()], "the input has no ClusterQueue"),
        ([cluster_queue("*")], "must be a name that Kubernetes allows"),
        (kueue(cohortName='x" } policy y {'), "must be a name that Kubernetes allows"),
        (kueue(preemption={"reclaimWithinCohort": "never"}), "must be one of Never"),
        ([volcano(deserved={"gpu in x": 1})], "must be a name that Kubernetes allows"),
        ([kai(reclaimMinRuntime="soon")], "spec.reclaimMinRuntime must be a duration"),
        ([kai(gpu=(-2, -1, 1))], "spec.resources.gpu.quota must not be negative"),
        ([kai(f"q{n}", parentQueue=f"q{n + 1}") for n in range(20)], "more than 16 levels"),
    ],
)
def test_a_mistake_is_refused_with_its_place(objects, message):
    with pytest.raises(InputError) as refusal:
        imported(*objects)
    assert message in str(refusal.value)


def test_jobs_that_would_escape_their_queue_or_never_start_are_named():
    models = [flavor(name, nodeLabels={"model": name}) for name in "xy"]
    pooled = [*kueue(groups(1, GPU, flavors="xy")), *models]
    said = [" ".join(imported(*each).cautions) for each in (pooled, kueue(), [kai()])]
    assert ["needs two never starts" in each for each in said] == [True, False, False]
    assert all("a kind that is not read" in each for each in said)


def test_any_names_become_queues_and_distinct_policies():
    names = ["ml.prod", "ml-prod", "1st", "by", "limit", "kueue", "a--b", "2024", "in", "top"]
    queues = [cluster_queue(name, groups(4, borrowingLimit=0), cohortName=name) for name in names]
    objects = [*queues, *(local_queue(name, name) for name in names)]
    pods = [pod(f"p{n}", 5, labels={LABEL: name}) for n, name in enumerate(names)]
    placed, _ = simulate(imported(as_text(*objects).replace("'2024'", "2024")), node("n", 8), *pods)
    assert all(f"queue {name}-cohort has 0" in placed[f"p{n}"] for n, name in enumerate(names))


def test_a_label_that_looks_like_policy_text_stays_a_value():
    value = 'x" or true # {same_queue}\n'
    result = imported(cluster_queue("a"), local_queue(), flavor(nodeLabels={value: value}))
    assert "not of the flavor any" in simulate(result, node("n"), queued("p", 1))[0]["p"]


def test_three_projects_share_one_file():
    result = imported(SAMPLE.read_text(), volcano("v"), kai("k"))
    assert all(f"\nqueue {name} {{" in result.text for name in ("vision", "v", "k"))


@pytest.mark.parametrize("suspend", [True, False])
def test_simulate_says_that_a_suspended_job_stays_so(suspend):
    job = kueue_job("default", "j", 2)
    job["spec"]["suspend"] = suspend
    warnings = policysched.load_cluster(node("n"), job).warnings
    assert ["policysched does not resume it" in each for each in warnings] == [True] * suspend


def test_a_configuration_and_queues_share_one_file():
    result = imported((SAMPLE.parents[1] / "imported/profiles.yaml").read_text(), volcano())
    assert ("when pod.schedulerName" in result.text, "queue a {" in result.text) == (True, True)


@pytest.mark.parametrize(
    "queue", [cluster_queue("a"), local_queue(), volcano(), kai(), elastic("a")]
)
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
