"""Runs a pod's own command line as nearly as a kubelet would without a container engine.

In a private mount namespace, a folder of ours stands at /var/run and the root is read-only. The
user is one that /etc/passwd does not know, as on OKD.
"""

import base64
import random
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3

from tests.support.api import ApiError, wait_for
from tests.support.processes import Process

_PRIVATELY = ["unshare", "--user", "--map-root-user", "--mount"]
_ENTER = """
mount --bind "$0" /var/run
mount -o remount,bind,ro /
exec unshare --user --map-user=1000680000 "$@"
"""


def end_pod(api, pod, exit_code):
    """Reports that its containers have exited, and removes the pod if it is being deleted."""
    metadata, state = pod["metadata"], {"terminated": {"exitCode": exit_code}}
    status = {
        "phase": "Failed" if exit_code else "Succeeded",
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "state": state}
            for each in pod["spec"]["containers"]
        ],
    }
    name, namespace = metadata["name"], metadata["namespace"]
    with suppress(ApiError):  # it has gone meanwhile
        api.patch("Pod", name, {"status": status}, namespace, "status")
        if "deletionTimestamp" in metadata:
            api.delete("Pod", name, namespace, gracePeriodSeconds=0)


def rejection(reason="UnexpectedAdmissionError"):
    """The status of a pod that was not admitted. It is dated long ago, as the Job controller's
    back-off runs from then.
    """
    long_ago = "2020-01-01T00:00:00Z"
    return {
        "phase": "Failed",
        "reason": reason,
        "message": "Pod was rejected: Allocate failed due to no healthy devices present",
        "startTime": long_ago,
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": long_ago}],
    }


class Container(Process):
    """`programs` is the folder that the image would have on its PATH."""

    def __init__(self, cluster, deployment, programs):
        spec = deployment["spec"]["template"]["spec"]
        [self._spec] = spec["containers"]
        self._run = cluster.new_path("run", "")
        self._run.mkdir()
        enter = [*_PRIVATELY, "sh", "-ec", _ENTER, self._run]
        if not shutil.which("unshare") or subprocess.run([*enter, "true"]).returncode:
            pytest.skip("this machine does not allow a private mount namespace")
        self._mount_volumes(cluster, spec, deployment["metadata"]["namespace"])
        self.ip = "127.{}.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 3))
        fields = {"status.podIP": self.ip}
        env = {
            each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            for each in self._spec.get("env", ())
        }
        words = self._spec["command"] + self._spec["args"]
        command = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word) for word in words]
        env |= {
            "PATH": f"{programs}:/usr/bin:/bin",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(cluster.port),
            "HOME": "/",
        }
        super().__init__([*enter, *command], cluster.new_path("pod", ".log"), env=env, cwd="/")
        cluster.adopt(self)

    def wait_for(self, condition, message):
        def holds():
            return condition() or self.check_running()

        return wait_for(holds, lambda: f"{message}. The log ends:\n{self.log[-4000:]}", 60)

    def pass_probes(self):
        for name in ("startupProbe", "livenessProbe", "readinessProbe"):
            self.wait_for(lambda name=name: self._passes(self._spec[name]["httpGet"]), name)

    def _passes(self, probe):
        [port] = (each for each in self._spec["ports"] if each["name"] == probe["port"])
        url = f"{probe['scheme'].lower()}://{self.ip}:{port['containerPort']}{probe['path']}"
        # Trusts the pod's own certificate, whatever name is on it.
        trust = {"ca_certs": next(self._run.rglob("tls.crt"), None), "assert_hostname": False}
        with urllib3.PoolManager(retries=False, timeout=10, **trust) as pool:
            try:
                return pool.request("GET", url).status == 200
            except urllib3.exceptions.HTTPError:
                return False

    def _mount_volumes(self, cluster, spec, namespace):
        account = {
            "token": cluster.token_for(spec["serviceAccountName"], namespace),
            "ca.crt": cluster.ca_file.read_text(),
            "namespace": namespace,
        }
        self._mount("/var/run/secrets/kubernetes.io/serviceaccount", account)
        volumes = {each["name"]: each for each in spec.get("volumes", ())}
        for mount in self._spec.get("volumeMounts", ()):
            volume = volumes[mount["name"]]
            if "secret" in volume:
                data = cluster.api.get("Secret", volume["secret"]["secretName"], namespace)["data"]
                files = {name: base64.b64decode(text).decode() for name, text in data.items()}
            else:
                files = cluster.api.get("ConfigMap", volume["configMap"]["name"], namespace)["data"]
            self._mount(mount["mountPath"], files)

    def _mount(self, path, files):
        folder = self._run / Path(path).relative_to("/var/run")
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
