"""What test files can say about devices."""

import re
from pathlib import Path

import pytest

from policysched._files import InputError
from policysched._policytest import load_suite

ROOT = "resource.kubernetes.io/pcieRoot"
NODES = f"""
  - name: a
    devices:
      - {{name: gpu, replicas: 2, shareable: true, attributes: {{model: h100, {ROOT}: p0}}}}
      - {{name: t4, capacity: {{memory: 16Gi}}, attributes: {{model: t4, cuda: 7.5.0, {ROOT}: p1}}}}
      - {{name: sick, taints: [ecc:NoSchedule], attributes: {{model: old}}}}
      - {{name: nic, driver: dra.net, attributes: {{{ROOT}: p1}}}}
  - {{name: b}}"""
IS = """selector: 'device.attributes["gpu.nvidia.com"].model == "%s"'"""


def failures(folder, pods, expect, policy="", nodes=NODES):
    text = f"version: 1\nnodes: {nodes}\npods: [{pods}]\ncases: [{{name: c, expect: [{expect}]}}]"
    return run(folder, text, policy)


def run(folder, text, policy=""):
    (folder / "p.pol").write_text(f"policy p {{ {policy} }}")
    (folder / "p.test.yaml").write_text(text)
    suite = load_suite(folder / "p.test.yaml")
    return suite.cases[0].failures(suite.bundle)


@pytest.mark.parametrize(
    ("pods", "expect"),
    [
        ("{name: p, devices: [{count: 2}]}", "node: a, devices: [gpu-0, gpu-1]"),
        ("{name: p, replicas: 3, devices: [{share: 0.5}]}", "devices: [gpu-0, gpu-0, gpu-1]"),
        (f"{{name: p, devices: [{{{IS % 't4'}}}]}}", "devices: t4"),
        (f"{{name: p, devices: [{{{IS % 'old'}}}]}}", "refusedBy: kubernetes/devices"),
        (f"{{name: p, devices: [{{{IS % 'old'}, tolerates: [ecc]}}]}}", "devices: sick"),
        (
            f"{{name: p, devices: [{{}}, {{class: dra.net}}], matchAttribute: {ROOT}}}",
            "devices: [t4, nic]",
        ),
        ("{name: p}", "devices: []"),
        (
            "{name: r, node: a, devices: [{has: [gpu-0, t4]}]},"
            "{name: v, node: a, priority: -1, devices: [{has: gpu-1}]},"
            "{name: p, devices: [{}]}",
            "devices: gpu-1, evicted: [v]",
        ),
    ],
)
def test_a_pod_gets_the_devices_that_the_shorthand_describes(tmp_path, pods, expect):
    assert failures(tmp_path, pods, f"{{pod: p, {expect}}}") == []


def test_the_documented_example_passes(tmp_path):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    assert run(tmp_path, re.search(r"## Devices.*?```yaml\n(.*?)```", page, re.S)[1]) == []


def test_a_failure_names_the_devices_and_the_rule_that_chose_them(tmp_path):
    pods, rule = "{name: p, devices: [{}]}", 'prefer small: -device.capacity["memory"]'
    [found] = failures(tmp_path, pods, "{pod: p, devices: gpu-0}", rule)
    assert (found.expected, found.got) == ("p with gpu-0", "p with t4")
    assert "ranked by p/small" in found.why


def test_a_failure_counts_the_devices_of_earlier_pods(tmp_path):
    nodes = "[{name: n, replicas: 2, devices: [{name: gpu}]}]"
    pods = "{name: p, replicas: 2, devices: [{}]}"
    [found] = failures(tmp_path, pods, "{pod: p-1, node: n-0}", nodes=nodes)
    assert found.why == "kubernetes/devices refuses n-0: cannot allocate all claims"


@pytest.mark.parametrize(
    ("pod", "error"),
    [
        ("devices: [{class: dra.nett}]", 'no device class "dra.nett"; did you mean "dra.net"'),
        ("devices: [{has: t4}]", '"has" is for a pod that already runs'),
        ("node: a, devices: [{}]", 'name its devices with "has"'),
        ("node: b, devices: [{has: t4}]", 'its node has no device "t4"'),
        ("node: a, devices: [{has: t4, count: 2}]", 'the count is 2, and "has" names 1'),
        ("node: a, replicas: 2, devices: [{has: t4}]", "leave too little of t4"),
        ("node: a, replicas: 3, devices: [{has: gpu-0, share: 0.4}]", "too little of gpu-0"),
        ("node: a, devices: [{has: t4, capacity: {memory: 17Gi}}]", "does not have the capacity"),
        ("devices: [{share: 0.5, capacity: {memory: 1Gi}}]", "keep one"),
        ("devices: [{share: 2}]", "above 0 and at most 1"),
        ("devices: [{capacity: {memory: lots}}]", "capacity.memory"),
    ],
)
def test_a_mistake_is_reported_at_its_line(tmp_path, pod, error):
    with pytest.raises(InputError, match=rf"p\.test\.yaml:10\b.*{re.escape(error)}"):
        failures(tmp_path, f"{{name: r, {pod}}}, {{name: p}}", "{pod: p, placed: 1}")


def test_an_expected_device_must_exist(tmp_path):
    with pytest.raises(InputError, match='there is no device "gpu-2"'):
        failures(tmp_path, "{name: p}", "{pod: p, devices: gpu-2}")


def test_the_words_of_a_test_file_do_not_turn_the_numbers_of_a_slice_into_text(tmp_path):
    text = """
version: 1
nodes: [{name: 1.10}]
objects:
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: s}
    spec:
      driver: gpu.nvidia.com
      nodeName: 1.10
      pool: {name: 1.10, generation: 1, resourceSliceCount: 1}
      devices: [{name: gpu, attributes: {node: {int: 0}, queue: {bool: true}}}]
pods: [{name: 2.10, devices: [{}]}]
cases: [{name: c, expect: [{pod: 2.10, node: 1.10, devices: gpu}]}]
"""
    assert run(tmp_path, text) == []
