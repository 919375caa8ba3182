"""Resources that the API server would refuse. The integration tests put the same cases to one."""

import re

import pytest

from policysched._files import InputError
from tests.support.objects import GPU, pod
from tests.support.offline import run_command
from tests.support.resource_cases import REFUSED, one

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - name: main
          resources:
            limits:
              cpu: 1
              nvidia.com/gpu: 250m
"""


@pytest.mark.parametrize(("manifest", "words"), REFUSED)
def test_a_refusal_names_the_place_and_the_cause(load, manifest, words):
    try:
        said, stopped = "\n".join(load(manifest).warnings), False
    except InputError as error:
        said, stopped = str(error), True
    assert re.search(rf"cluster\.yaml:\d+: .*{re.escape(words)}", said)
    assert stopped == bool(re.search("whole number|0 or more", said))


def test_a_template_is_refused_at_the_line_of_the_amount(load):
    with pytest.raises(InputError, match=r"cluster\.yaml:12: Deployment web: .* is 250m"):
        load(DEPLOYMENT)


def test_a_null_request_is_zero_and_does_not_default_to_the_limit(load_pods):
    (loaded,) = load_pods(one({"cpu": None}, {"cpu": 2, "memory": 5}))
    assert loaded.requests == {"memory": 5}


def test_a_pod_from_a_cluster_is_taken_as_it_is(load_pods):
    dumped = one({GPU: 1})
    dumped["metadata"] |= {"uid": "u", "resourceVersion": "7"}
    assert load_pods(dumped)[0].requests == {GPU: 1}


@pytest.mark.parametrize("value", ["high", "007", "1.5", ""])
def test_a_tolerations_bound_is_a_plain_whole_number(load, value):
    with pytest.raises(InputError, match=r"tolerations\[0\].value must be a whole number for Gt"):
        load(pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": value}]))


def run_test(folder, asked):
    (folder / "a.pol").write_text("# none", "utf-8")
    (folder / "a.test.yaml").write_text(
        "version: 1\npolicies: [a.pol]\n"
        "nodes: [{name: a, gpu: 1, allocatable: {hugepages-2Mi: 2Mi, seats: 1}}]\n"
        f"cases:\n  - name: fits\n    pods: [{{name: p, {asked}}}]\n"
        "    expect: [{pod: p, node: a}]\n",
        "utf-8",
    )
    return run_command("test", folder / "a.test.yaml")


def test_a_policy_test_needs_no_limits(tmp_path):
    done = run_test(tmp_path, "gpu: 1, requests: {hugepages-2Mi: 2Mi, seats: 1}")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_policy_test_cannot_ask_for_part_of_a_gpu(tmp_path):
    done = run_test(tmp_path, "gpu: 250m")
    assert done.returncode != 0
    assert re.search(r"a\.test\.yaml:6: .* must be a whole number", done.stdout + done.stderr)
