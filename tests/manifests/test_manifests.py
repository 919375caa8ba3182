import copy

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from policysched._files import InputError
from policysched._manifests import load_cluster
from tests.support.objects import manifest, node, pod, priority_class
from tests.support.offline import NOW

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  nodeSelector: {disk: ssd}
  tolerations:
  - {key: spot, operator: Exists}
  containers:
  - name: main
    image: nginx
    resources:
      requests:
        memory: 1Gi
"""


def test_unquoted_numbers_times_and_nulls_mean_what_they_look_like(load_pods):
    (web,) = load_pods("""
        apiVersion: v1
        kind: Pod
        metadata:
          name: 007
          creationTimestamp: 2025-01-01T01:00:00+01:00
          labels: {minAvailable: 3, driver: 550.50, spot: yes, bare: }
          annotations:
        spec:
          affinity: ~
          containers: [{name: a, resources: {requests: {cpu: 0.5, memory: 129e6}}}]
    """)
    assert (web.namespace, web.name, web.created) == ("default", "007", 1735689600)
    assert dict(web.labels) == {"minAvailable": "3", "driver": "550.50", "spot": "yes", "bare": ""}
    assert dict(web.requests) == {"cpu": 500, "memory": 129_000_000}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image: nginx", "schedulerName: x", ":11: Pod web: .*belongs at spec.schedulerName"),
        ("nodeSelector", "nodeselector", ':6: .*did you mean "nodeSelector"'),
        ("tolerations", "toleration", ':7: .*did you mean "tolerations"'),
        ("requests", "request", ':13: .*did you mean "requests"'),
        ("operator", "op", ":8: .*its fields are effect, key, operator"),
        ("Exists", "exists", ":8: .*must be one of Equal, Exists"),
        ("  - {key", "    {key", ":7: .*tolerations is a mapping, but must be a list"),
        ("1Gi", "1GB", r":14: .*containers\[0\].resources.requests.memory: '1GB' is not a quan"),
        ("1Gi", "-1Gi", ":14: .*must be 0 or more"),
        ("ssd", "\u201cssd\u201d", ":6: .*curly quotes"),
        ("Pod", "\u201cPod\u201d", ":2: .*curly quotes"),
        ("Pod", "\uff30od", ":2: .*is not a kind"),
        ("Pod", "pod", ':2: .*did you mean "Pod"'),
        ("Pod", "Deployment", "apiVersion must be apps/"),
        ("  name: web", "  namespace: web", ":1: this Pod has no metadata.name"),
        ("nodeSelector: {disk: ssd}", "priorityClassName: high", ':6: .*"high" is not in the'),
        ("1Gi\n", "1Gi\n---\n" + POD, ":16: Pod web: it is defined twice, first at .*:1$"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, old, new, message):
    with pytest.raises(InputError, match=message):
        load(POD.replace(old, new))


def test_pods_that_share_a_uid_are_refused_rather_than_merged(load):
    with pytest.raises(InputError, match="same uid as web"):
        load(*(POD.replace("name: web", f"name: {name}\n  uid: x") for name in ("web", "copy")))


def test_a_field_from_a_newer_cluster_is_one_warning_for_all_its_pods(load):
    pods = [pod(name, nodeSelectors2={}) for name in "abc"]
    for each in pods:
        each["metadata"] |= {"uid": each["metadata"]["name"], "resourceVersion": "7"}
    (warning,) = load(node("n"), *pods).warnings
    assert warning.endswith(
        '"nodeSelectors2" is not a field that policysched knows (2 more like it)'
    )


def test_unrelated_kinds_are_skipped_and_those_that_take_room_earn_a_warning(load):
    loaded = load(
        manifest("v1", "Secret", "a"),
        manifest("example.com/v1", "Job", "b", spec={"tasks": [{"template": pod("")}]}),
        manifest("apps.kruise.io/v1alpha1", "CloneSet", "c", spec={"template": pod("")}),
        node("n"),
    )
    assert [each.kind for each in loaded.objects] == ["Node"]
    (warning,) = loaded.warnings
    assert "Job b: its pods are not made up" in warning
    assert warning.endswith("(1 more like it)")


@pytest.mark.parametrize(
    ("each", "problem"),
    [
        (pod("Web_1"), "would refuse its name"),
        (pod("web", containers=[]), "it has no containers"),
        (POD + "      limits: {memory: 1G}", "over its limit"),
    ],
)
def test_a_pod_that_the_api_server_would_refuse_earns_a_warning(load, each, problem):
    (warning,) = load(node("n"), each).warnings
    assert problem in warning


def test_no_real_core_kind_is_mistaken_for_a_misspelling(load):
    kinds = """Binding ComponentStatus ConfigMap Endpoints Event LimitRange PersistentVolume
        PersistentVolumeClaim PodTemplate ReplicationController ResourceQuota Secret Service
        ServiceAccount Status"""
    loaded = load(*(manifest("v1", kind, "a") for kind in kinds.split()), node("n"))
    assert loaded.objects[-1].name == "n"


def test_pod_groups_are_told_apart_by_their_api_group(load):
    versions = ("scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1")
    loaded = load(*(manifest(each, "PodGroup", "g", spec={"minMember": 3}) for each in versions))
    assert [(each.kind, each.minimum) for each in loaded.objects if each.name == "g"] == [
        ("PodGroup.scheduling.x-k8s.io", 3),
        ("PodGroup.scheduling.volcano.sh", 3),
    ]


def test_a_node_takes_its_capacity_and_warns_if_that_has_no_pods(load):
    loaded = load(manifest("v1", "Node", "n", status={"capacity": {"cpu": 2}}))
    assert dict(loaded.objects[0].allocatable) == {"cpu": 2000}
    assert 'Node n: status.allocatable has no "pods"' in loaded.warnings[0]


def test_a_namespace_that_is_only_named_exists_with_its_name_label(load):
    namespace = load(pod("a", namespace="team")).objects[0]
    assert dict(namespace.labels) == {"kubernetes.io/metadata.name": "team"}


def test_priority_comes_from_the_class_or_the_global_default(load_pods):
    pods = load_pods(
        pod("plain"),
        pod("polite", priorityClassName="polite"),
        pod("system", priorityClassName="system-node-critical"),
        pod("written", priority=7, priorityClassName="absent"),
        priority_class("polite", 100, preemptionPolicy="Never"),
        priority_class("usual", -5, globalDefault=True),
    )
    assert [(each.priority, each.spec.may_preempt) for each in pods] == [
        (-5, True),
        (100, False),
        (2_000_001_000, True),
        (7, True),
    ]


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [({"minAvailable": 1}, 2), ({"minAvailable": "51%"}, 0), ({"maxUnavailable": "26%"}, 1)],
)
def test_a_budget_with_no_status_is_worked_out_from_the_bound_pods(load, spec, allowed):
    labels = {"app": "web"}
    pods = [pod(name, labels=labels, node=None if name == "d" else "n") for name in "abcd"]
    spec = spec | {"selector": {"matchLabels": labels}}
    budget = manifest("policy/v1", "PodDisruptionBudget", "web", spec=spec)
    assert load(*pods, pod("other", node="n"), budget).objects[-1].allowed == allowed


def test_a_folder_is_read_in_name_order(tmp_path):
    for name in ("b.yml", "a.yaml", "c.txt"):
        (tmp_path / name).write_text(yaml.safe_dump(node(name)))
    loaded = load_cluster([str(tmp_path)], NOW)
    assert [each.name for each in loaded.objects] == ["a.yaml", "b.yml"]


def _slots(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


_CLAIM = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
_TEMPLATE = {
    "metadata": {"labels": {"app": "web"}},
    "spec": yaml.safe_load(POD)["spec"]
    | {"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": _CLAIM}}]},
}
_WORKLOAD = {"selector": {"matchLabels": {"app": "web"}}, "template": _TEMPLATE}
_SAMPLES = [
    node("n", taints=["a=b"]),
    pod("p", "1", gpu=1, hostNetwork=True) | {"status": {"phase": "Pending"}},
    priority_class("high", 1),
    manifest("v1", "Service", "web", spec={"selector": {"app": "web"}}),
    manifest("apps/v1", "Deployment", "web", spec=_WORKLOAD),
    manifest("apps/v1", "ReplicaSet", "web", spec=_WORKLOAD),
    manifest("apps/v1", "StatefulSet", "web", spec=_WORKLOAD | {"volumeClaimTemplates": [_CLAIM]}),
    manifest(
        "batch/v1",
        "Job",
        "web",
        spec=_WORKLOAD | {"completionMode": "Indexed", "completions": 3},
        status={"completedIndexes": "0", "conditions": [{"type": "Complete", "status": "False"}]},
    ),
]


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(_SAMPLES), st.data())
def test_a_mangled_manifest_loads_or_is_refused_with_its_place(load, sample, data):
    mangled = copy.deepcopy(sample)
    holder, key = data.draw(st.sampled_from(list(_slots(mangled))))
    holder[key] = data.draw(st.sampled_from([None, "", "x", -1, 1.5, 10**30, True, [], {}, [{}]]))
    try:
        outcome = [each.key for each in load(mangled).objects]
    except InputError as error:
        outcome = ["cluster.yaml:" in str(error)]
    assert all(outcome)
