"""Finds the binaries of Kubernetes and Prometheus, installing them when there are none."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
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

    name = f"kubernetes-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:8]}"
    return _installed_once(name, _install) / "bin"


def find_prometheus():
    """Returns the folder that holds `prometheus` and `promtool`."""
    promtool = shutil.which("promtool")
    if promtool and shutil.which(Path(promtool).with_name("prometheus")):
        return Path(promtool).parent
    return _installed_once("prometheus", _unpack_prometheus) / "usr" / "bin"


def _installed_once(name, install):
    tools = ROOT / ".tools"
    prefix = tools / name
    finished = prefix / ".installed"
    tools.mkdir(exist_ok=True)
    with (tools / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test workers wait here for the first one.
        if not finished.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            install(prefix)
            finished.touch()
    return prefix


def _install(prefix):
    installer = next(filter(None, map(shutil.which, INSTALLERS)), None)
    if installer is None:
        raise NoInstallerError(
            "no Kubernetes binaries: install micromamba, mamba or conda "
            "(https://mamba.readthedocs.io), which then fetches them, or set KUBEBUILDER_ASSETS "
            f"to a folder that holds {', '.join(PROGRAMS)}"
        )
    print(f"Installing {' '.join(PACKAGES)} into {prefix}", file=sys.stderr, flush=True)
    channels = ["--override-channels", "--channel", "conda-forge"]
    command = [installer, "create", "--yes", "--quiet", "--prefix", prefix, *channels, *PACKAGES]
    _run(command, " ".join(PACKAGES))


def _unpack_prometheus(prefix):
    """Debian's, as conda-forge's has no promtool. Unpacking needs no root, and starts nothing."""
    if not shutil.which("apt-get"):
        raise NoInstallerError("no Prometheus: put prometheus and promtool in a folder on PATH")
    print(f"Unpacking Prometheus into {prefix}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}"]
        Path(folder, "partial").mkdir()
        _run([*apt, "update"], "Prometheus")
        # Later releases of Debian give promtool a package of its own.
        both = "?or(?exact-name(prometheus),?exact-name(promtool))"
        _run([*apt, "download", both], "Prometheus", cwd=folder)
        for package in Path(folder).glob("*.deb"):
            _run(["dpkg-deb", "--extract", package, prefix], "Prometheus")
    if not (prefix / "usr" / "bin" / "promtool").exists():
        raise BinariesError("apt-get found no package with promtool")


def _run(command, what, cwd=None):
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    if result.returncode:
        output = result.stdout + result.stderr
        raise BinariesError(f"{command[0]} could not install {what}:\n{output}")
