"""Past each stated limit, the real command refuses in plain words, with little memory and time."""

import os
import subprocess
import sys

import pytest

from tests.support.offline import ROOT

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (600 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from policysched._cli import main
main()
"""
DOUBLING = "".join(f"let x{n + 1} = x{n} + x{n}\n" for n in range(200))
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
LONG_ALIASES = f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50_000}]"
DEEP_YAML = "a: " + "[" * 200_000
DEEP_JSON = '{"a": ' * 200_000
SIMULATE = ["simulate", "-f"]
YAML_READERS = {
    "manifest": SIMULATE,
    "configmap": ["validate"],
    "config": ["run", "--config"],
    "test": ["test"],
    "import": ["import"],
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")


def capped(*arguments):
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        # Each of NumPy's threads reserves address space, and there is one for each core.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "KUBECONFIG": os.devnull},
        check=False,
    )
    output = result.stdout + result.stderr
    assert len(output) < 2000
    assert "Traceback" not in output
    return result.returncode, output


def saved(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("#" * 2**21, id="size"),
        pytest.param("policy a { filter " + "(" * 20_000 + "true" + ")" * 20_000 + "}", id="depth"),
        pytest.param(f"policy a {{ let x0 = 1\n{DOUBLING} filter x200 > 0 }}", id="let"),
    ],
)
def test_an_oversized_policy_is_one_diagnostic(tmp_path, text):
    code, output = capped("validate", saved(tmp_path / "a.pol", text))
    assert (code, output.count("error[limit-exceeded]")) == (1, 1)


@pytest.mark.parametrize("reader", ["configmap", "config"])
def test_a_file_larger_than_memory_is_not_read_to_its_end(tmp_path, reader):
    path = saved(tmp_path / "huge.yaml", "a: b")
    os.truncate(path, 2**31)
    message = f"error: {path}: it is larger than the limit of 16 MiB\n"
    assert capped(*YAML_READERS[reader], path) == (2, message)


def test_a_dump_larger_than_memory_says_so(tmp_path):
    path = saved(tmp_path / "huge.yaml", "a: b")
    os.truncate(path, 2**31)
    assert capped(*SIMULATE, path) == (2, f"error: {path}: it does not fit in memory\n")


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        *((reader, ALIASES, "more than 2,000,000 values") for reader in YAML_READERS),
        *((reader, DEEP_YAML, "more than 100 levels deep") for reader in YAML_READERS),
        ("manifest", LONG_ALIASES, "more than 2,000,000 values"),
        ("manifest", DEEP_JSON, "more than 100 levels deep"),
    ],
    ids=lambda value: value[:12],
)
def test_aliases_and_nesting_are_bounded_in_every_file(tmp_path, reader, text, message):
    path = saved(tmp_path / "a.test.yaml", text)
    code, output = capped(*YAML_READERS[reader], path)
    assert code == 2
    assert f"error: {path}:" in output
    assert message in output


@pytest.mark.parametrize(
    "workloads",
    [
        [("Deployment", "replicas: 1000000000")],
        [("Job", "parallelism: 1000000000")],
        [("ReplicaSet", "replicas: 400000"), ("StatefulSet", "replicas: 400000")],
    ],
)
def test_too_many_pods_are_refused_before_any_is_made(tmp_path, workloads):
    template = "template: {spec: {containers: [{name: a}]}}"
    text = "".join(
        f"---\n{{kind: {kind}, metadata: {{name: a}}, spec: {{{size}, {template}}}}}\n"
        for kind, size in workloads
    )
    code, output = capped(*SIMULATE, saved(tmp_path / "a.yaml", text))
    assert code == 2
    assert f"{workloads[-1][0]} a: the workloads come to more than 500,000 pods" in output
