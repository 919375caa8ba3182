"""LimitRanges and RuntimeClasses in files, against the real API server's admission."""

import json

import pytest
import yaml

from policysched._files import InputError
from policysched._manifests import load_cluster
from policysched._model import KINDS
from tests.support.api import wait_for
from tests.support.objects import container, manifest, namespace, node, pod
from tests.support.offline import NOW, write

LIMITS = {
    "type": "Container",
    "default": {"cpu": 2, "memory": "1Gi"},
    "defaultRequest": {"cpu": 0.5},
    "max": {"cpu": 8, "ephemeral-storage": "2Gi"},
    "min": {"memory": "1Mi"},
}
RANGE = manifest("v1", "LimitRange", "usual", namespace="team", spec={"limits": [LIMITS]})
RUNTIME = manifest("node.k8s.io/v1", "RuntimeClass", "sandboxed") | {
    "handler": "sandboxed",
    "overhead": {"podFixed": {"cpu": "250m"}},
    "scheduling": {
        "nodeSelector": {"sandbox": "yes"},
        "tolerations": [{"key": "sandbox", "operator": "Exists"}],
    },
}


def with_spec(name, where="team", **spec):
    each = pod(name, namespace=where)
    # The test control plane runs without the admission plugin that fills in the account.
    each["spec"] |= {"containers": [container("a")], "serviceAccountName": "default"} | spec
    return each


PODS = [
    with_spec("bare", initContainers=[container("setup", {"cpu": "1"})]),
    with_spec("limited", containers=[container("a") | {"resources": {"limits": {"cpu": "4"}}}]),
    with_spec("sandboxed", runtimeClassName="sandboxed", nodeSelector={"zone": "a"}),
    with_spec("elsewhere", "default"),
]


def load(tmp_path, *objects):
    return load_cluster([write(tmp_path, node("n"), *objects)], NOW)


def test_offline_pods_get_what_admission_gives(cluster, api, tmp_path):
    text = yaml.safe_dump_all([namespace("team"), RANGE, RUNTIME])
    cluster.kubectl("create", "--filename=-", stdin=text)

    def admitted(each):
        path = api.path("Pod", namespace=each["metadata"]["namespace"])
        return json.dumps(api.request("POST", path, each, dryRun="All"))

    wait_for(lambda: "limit-ranger" in admitted(PODS[0]), "admission to see the range")
    pods = [KINDS["Pod"].decode(admitted(each).encode()) for each in PODS]
    live = {each.name: each.spec for each in pods}
    dump = cluster.kubectl("get", "limitranges,runtimeclasses", "-A", "--output=yaml")

    for objects in ([RANGE, RUNTIME], [dump]):
        loaded = load(tmp_path, *objects, *PODS)
        assert {each.name: each.spec for each in loaded.objects if each.kind == "Pod"} == live
        [warning] = loaded.warnings
        assert "its bounds are not enforced" in warning


def test_a_selector_that_contradicts_the_runtime_class_earns_a_warning(tmp_path):
    each = with_spec("torn", runtimeClassName="sandboxed", nodeSelector={"sandbox": "no"})

    [warning] = load(tmp_path, RUNTIME, each).warnings

    assert 'Pod torn: its nodeSelector and its RuntimeClass\'s differ on "sandbox"' in warning


def test_a_bad_default_is_refused_with_its_place(tmp_path):
    bad = RANGE | {"spec": {"limits": [LIMITS | {"default": {"cpu": "lots"}}]}}

    with pytest.raises(InputError, match=r"LimitRange usual: spec\.limits\[0\]\.default"):
        load(tmp_path, bad)
