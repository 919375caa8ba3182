"""An etcd for one API server, which can be rolled back to a checkpoint."""

import subprocess
from base64 import b64decode, b64encode

import urllib3

from tests.support.api import wait_for
from tests.support.processes import Process, free_port

_TRANSACTION_LIMIT = 128
_API_SERVER_LEASES = b"/registry/leases/kube-system/apiserver-"


class Etcd(Process):
    def __init__(self, binaries, folder, snapshot=None):
        self.url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._pool = urllib3.PoolManager(retries=False, timeout=60)
        self._checkpoint = {}
        self._etcdctl = binaries / "etcdctl"
        member = [
            f"--data-dir={folder / 'etcd'}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        if snapshot:
            self._control("snapshot", "restore", snapshot, *member)
        command = [
            binaries / "etcd",
            *member,
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        ]
        super().__init__(command, folder / "etcd.log")

    def wait_until_ready(self):
        def healthy():
            self.check_running()
            try:
                return self._pool.request("GET", f"{self.url}/health").status == 200
            except urllib3.exceptions.HTTPError:
                return False

        wait_for(healthy, "etcd to start", timeout=60)

    def save(self, path):
        self._control("snapshot", "save", path)

    def checkpoint(self):
        self._checkpoint = self._entries(keys_only=False)

    def roll_back(self):
        """Undoes every write since the checkpoint, which the API server sees as ordinary changes.

        Deleting through the API would need a list of kinds, and controllers to run finalizers.
        """
        entries = self._entries(keys_only=True)
        operations = [
            {"request_delete_range": {"key": key}} for key in entries if key not in self._checkpoint
        ]
        changed = [
            {"request_put": {"key": key, "value": entry["value"]}}
            for key, entry in self._checkpoint.items()
            if entries.get(key, {}).get("mod_revision") != entry["mod_revision"]
        ]
        operations += changed
        for start in range(0, len(operations), _TRANSACTION_LIMIT):
            self._call("txn", {"success": operations[start : start + _TRANSACTION_LIMIT]})
        if changed:
            self.checkpoint()

    def _control(self, *arguments):
        command = [self._etcdctl, f"--endpoints={self.url}", *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def _entries(self, keys_only):
        first, end = (b64encode(key).decode() for key in (b"/registry/", b"/registry0"))
        entries = self._call("range", {"key": first, "range_end": end, "keys_only": keys_only})
        return {
            entry["key"]: entry
            for entry in entries["kvs"]
            if not b64decode(entry["key"]).startswith(_API_SERVER_LEASES)
        }

    def _call(self, method, body):
        response = self._pool.request("POST", f"{self.url}/v3/kv/{method}", json=body)
        assert response.status == 200, response.data
        return response.json()
