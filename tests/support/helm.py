"""Runs Helm against a control plane."""

import subprocess

import pytest
import yaml


def helm(cluster, *arguments, values=None, check=True, program=None):
    """Returns what it printed. With `check=False` it must fail, and that is its complaint."""
    program = program or cluster.binaries / "helm"
    if not program.exists():
        pytest.skip(f"there is no helm in {program.parent}")
    command = [program, f"--kubeconfig={cluster.kubeconfig}", *arguments]
    command += ["--values=-"] if values else []
    text, env = yaml.safe_dump(values), {"HOME": str(cluster.folder)}
    result = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
    assert (result.returncode == 0) is check, result.stderr
    return result.stdout if check else result.stderr
