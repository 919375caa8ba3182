"""A real etcd and kube-apiserver on loopback, for tests, benchmarks and the sandbox."""

import itertools
import secrets
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import urllib3
import yaml

from tests.support.api import Api, ApiError, wait_for
from tests.support.binaries import ROOT, find_binaries
from tests.support.etcd import Etcd
from tests.support.processes import Process, free_port

CONTROLLERS = (
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "resourceclaim-controller",
    "statefulset",
)
# The parts of dynamic resource allocation that are on by default only from Kubernetes 1.36.
_DEVICE_FEATURES = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
)
DEVICE_GATES = "--feature-gates=" + ",".join(f"{each}=true" for each in _DEVICE_FEATURES)
_SYSTEM_NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}


class ControlPlane:
    """A context manager. `api`, `kubeconfig` and `kubectl` act as the cluster's administrator.

    It starts with the namespace and RBAC of deploy/, and `scheduler_kubeconfig` holds the token
    of that ServiceAccount. There is no kubelet, and no controller until one is started.
    """

    def __init__(self, binaries=None, api_server_flags=(), snapshot=None):
        """A control plane started from what `save` wrote has those objects, and no `wipe`."""
        self._snapshot = snapshot
        self.binaries = binaries or find_binaries()
        self.port = free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.admin_token = secrets.token_hex(16)
        self._api_server_flags = api_server_flags
        self._serial = itertools.count(1)
        self._clients = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
            self.ca_file = self.folder / "certificates" / "apiserver.crt"
            self._etcd = stack.enter_context(Etcd(self.binaries, self.folder, self._snapshot))
            self._write_credentials()
            self._etcd.wait_until_ready()
            self.api = self.api_server = None
            stack.callback(self._shut_down)
            self.start_api_server()
            self.kubeconfig = self.kubeconfig_for(self.admin_token)
            if not self._snapshot:
                self._install_rbac()
                self._etcd.checkpoint()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def save(self, path):
        self._etcd.save(path)

    def restore(self, path):
        """Restarts etcd from what `save` wrote, revision and all. `wipe` no longer works."""
        self.kill_api_server()
        self._etcd.kill()
        (folder := self.new_path("restored", "")).mkdir()
        self._etcd = self._stack.enter_context(Etcd(self.binaries, folder, path))
        self._etcd.wait_until_ready()
        self.start_api_server()

    def wipe(self):
        """Stops every process started by `spawn`, and returns to the objects we began with."""
        self._clients.close()
        self._etcd.roll_back()

        def cached():
            kinds = ("Pod", "Node", "ResourceClaim", "ResourceSlice", "CustomResourceDefinition")
            return any(self.api.list(kind, resourceVersion=0) for kind in kinds)

        wait_for(lambda: not cached(), "the API server's caches to catch up")

    def start_api_server(self):
        key = self.folder / "service-account.key"
        command = [
            self.binaries / "kube-apiserver",
            f"--etcd-servers={self._etcd.url}",
            f"--cert-dir={self.ca_file.parent}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--runtime-config=resource.k8s.io/v1alpha3=true",  # for DeviceTaintRule
            DEVICE_GATES,
            *self._api_server_flags,
        ]
        self.api_server = Process(command, self.folder / "kube-apiserver.log")
        wait_for(self._api_server_is_ready, "kube-apiserver to start", timeout=120)

    def kill_api_server(self):
        self.api_server.kill()
        self.api.close()

    def restart_api_server(self):
        self.kill_api_server()
        self.start_api_server()

    def token_for(self, service_account, namespace):
        path = self.api.path("ServiceAccount", service_account, namespace, "token")
        reply = self.api.request("POST", path, {"spec": {"expirationSeconds": 30 * 86400}})
        return reply["status"]["token"]

    def api_for(self, token):
        return Api(self.server, token, self.ca_file)

    def kubeconfig_for(self, token, server=None):
        """Writes a kubeconfig and returns its path. Give `server` to go through a proxy."""
        cluster = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        }
        return self._write_yaml("kubeconfig", config)

    def kubectl(self, *arguments, stdin=None, check=True):
        """Returns what kubectl printed. With `check=False`, that includes its errors."""
        command = [self.binaries / "kubectl", f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.folder / 'kubectl'}", *map(str, arguments)]
        result = subprocess.run(command, input=stdin or "", capture_output=True, text=True)
        assert not (check and result.returncode), f"kubectl {arguments}: {result.stderr}"
        return result.stdout if check else result.stdout + result.stderr

    def adopt(self, process):
        """Kills the process at the next `wipe`, or with the control plane."""
        return self._clients.enter_context(process)

    def new_path(self, stem, suffix):
        return self.folder / f"{stem}-{next(self._serial)}{suffix}"

    def spawn(self, program, *flags):
        command = [self.binaries / program, "--secure-port=0", "--leader-elect=false", *flags]
        return self.adopt(Process(command, self.new_path(program, ".log")))

    def start_controllers(self, controllers=CONTROLLERS):
        return self.spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            DEVICE_GATES,
        )

    def start_kube_scheduler(self, config=None, flags=()):
        """`config` holds fields of a KubeSchedulerConfiguration. The rate limit is lifted."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            **(config or {}),
        }
        connection = {"kubeconfig": str(self.kubeconfig), "qps": 10000, "burst": 10000}
        config["clientConnection"] = connection | config.get("clientConnection", {})
        path = self._write_yaml("kube-scheduler", config)
        return self.spawn("kube-scheduler", f"--config={path}", *flags)

    def _write_yaml(self, stem, content):
        path = self.new_path(stem, ".yaml")
        path.write_text(yaml.safe_dump(content))
        return path

    def _write_credentials(self):
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        command = ["openssl", "genrsa", "-out", self.folder / "service-account.key", "2048"]
        subprocess.run(command, check=True, capture_output=True)

    def _api_server_is_ready(self):
        self.api_server.check_running()
        # The key is written second, so once it exists the certificate is whole.
        if not self.ca_file.with_suffix(".key").exists():
            return False
        self.api = self.api or self.api_for(self.admin_token)
        try:
            self.api.request("GET", "/readyz")
            namespaces = self.api.request("GET", "/api/v1/namespaces")["items"]
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return {each["metadata"]["name"] for each in namespaces} >= _SYSTEM_NAMESPACES

    def _install_rbac(self):
        for name in ("namespace.yaml", "rbac.yaml"):
            for manifest in yaml.safe_load_all((ROOT / "deploy" / name).read_text()):
                self.api.create(manifest)
        self.scheduler_token = self.token_for("policysched", "policysched")
        self.scheduler_kubeconfig = self.kubeconfig_for(self.scheduler_token)

    def _shut_down(self):
        self._clients.close()
        if self.api_server:
            self.api_server.kill()
        if self.api:
            self.api.close()
