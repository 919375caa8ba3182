"""Finds the Kubernetes binaries, installing pinned ones from conda-forge when there are none."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = (
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "kubernetes-helm=4.2.0",
)
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
INSTALLERS = ("micromamba", "mamba", "conda")


class BinariesError(Exception):
    """The binaries were asked for, and cannot be had."""


class NoInstallerError(BinariesError):
    """This machine has neither the binaries nor a way to install them."""


def find_binaries():
    """Returns the folder that holds PROGRAMS."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).resolve()
        if missing := [name for name in PROGRAMS if not shutil.which(folder / name)]:
            raise BinariesError(
                f"KUBEBUILDER_ASSETS is {assets}, which lacks {', '.join(missing)}. "
                "Add them, or unset it to have them installed from conda-forge."
            )
        return folder

    tools = ROOT / ".tools"
    prefix = tools / f"kubernetes-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:8]}"
    finished = prefix / ".installed"
    tools.mkdir(exist_ok=True)
    with (tools / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test workers wait here for the first one.
        if not finished.exists():
            _install(prefix)
            finished.touch()
    return prefix / "bin"


def _install(prefix):
    installer = next(filter(None, map(shutil.which, INSTALLERS)), None)
    if installer is None:
        raise NoInstallerError(
            "no Kubernetes binaries: install micromamba, mamba or conda "
            "(https://mamba.readthedocs.io), which then fetches them, or set KUBEBUILDER_ASSETS "
            f"to a folder that holds {', '.join(PROGRAMS)}"
        )
    print(f"Installing {' '.join(PACKAGES)} into {prefix}", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    channels = ["--override-channels", "--channel", "conda-forge"]
    command = [installer, "create", "--yes", "--quiet", "--prefix", prefix, *channels, *PACKAGES]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise BinariesError(
            f"{installer} could not install {' '.join(PACKAGES)}:\n{result.stdout}{result.stderr}"
        )
