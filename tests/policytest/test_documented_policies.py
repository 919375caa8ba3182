import re

import pytest

from policysched._engine import Reason
from policysched._policytest import load_suite
from policysched._simulator import SimulatedCluster, simulate
from tests.support.offline import ROOT

POLICIES = [
    pytest.param(block, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, (language, block) in enumerate(
        re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    )
    if language == "pol" or re.match(r"(\s*(#|let |version ).*\n)*\s*policy [\w-]+ ", block)
]
CLUSTER = """
version: 1
nodes:
  - {name: plain, replicas: 2}
  - name: gpu
    replicas: 2
    gpu: 8
    labels: {driver: 560.1, rack: a, example.com/rack: a, topology.kubernetes.io/zone: a}
pods:
  - {name: running, node: gpu-0, gpu: 1, cpu: 1}
  - {name: web, replicas: 2, cpu: 1, labels: {app: web}}
  - name: train
    replicas: 2
    gpu: 2
    owner: Job/train
    labels: {job: train, workers: 2}
    annotations: {example.com/workers: 2}
objects:
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train}
    spec:
      parallelism: 2
      template: {spec: {restartPolicy: Never, containers: [{name: main, image: main}]}}
cases: [{name: any, expect: [{evicted: []}]}]
"""


@pytest.mark.parametrize("text", POLICIES)
def test_a_policy_in_the_docs_decides_every_pod_of_a_mixed_cluster(text, tmp_path):
    (tmp_path / "a.pol").write_text(text, encoding="utf-8")
    (tmp_path / "a.test.yaml").write_text(CLUSTER)
    suite = load_suite(tmp_path / "a.test.yaml")
    given = suite.cases[0].given
    outcomes = simulate(
        SimulatedCluster(suite.bundle, given.objects, given.now.timestamp())
    ).outcomes
    assert [each.message for each in outcomes if each.reason == Reason.ERROR] == []
    assert any(each.node for each in outcomes)
