"""Runs the real `policysched run` against a control plane."""

import sys
import urllib.error
import urllib.request

from tests.support.api import wait_for
from tests.support.processes import Process, free_port


class Scheduler(Process):
    """Has the rights of deploy/'s ServiceAccount only, and ends at the cluster's next wipe."""

    def __init__(self, cluster, *flags, kubeconfig=None, program=None, env=None):
        program = program or (sys.executable, "-m", "policysched")
        kubeconfig = kubeconfig or cluster.scheduler_kubeconfig
        self.address = f"127.0.0.1:{free_port()}"
        command = [*program, "run", "--kubeconfig", kubeconfig, *flags, "--listen", self.address]
        log_path = cluster.new_path("policysched", ".log")
        super().__init__(command, log_path, env=env, cwd=cluster.folder)
        self._api = cluster.api
        cluster.adopt(self)

    def wait_for(self, condition, message, timeout=30):
        """Like `api.wait_for`, but fails as soon as the scheduler dies, and shows its log."""

        def holds():
            return condition() or self.check_running()

        return wait_for(holds, lambda: f"{message}. The log ends:\n{self.log[-4000:]}", timeout)

    def get(self, path, tls=None):
        """The status and the text that an endpoint answers, or (None, "") before it listens."""
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        url = f"{'https' if tls else 'http'}://{self.address}{path}"
        try:
            with urllib.request.build_opener(*handlers).open(url, timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read().decode()
        except urllib.error.URLError:
            return None, ""

    def metrics(self):
        """Maps each series, spelt as in the exposition, to its value."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if line[0] != "#"]
        return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines}

    def wait_until_ready(self):
        self.wait_for(lambda: self.get("/readyz")[0] == 200, "readiness")

    def wait_for_log(self, text, times=1):
        self.wait_for(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    def wait_until_bound(self, name, namespace="default"):
        """Returns the pod's node."""
        return self.wait_for(lambda: self._api.node_of(name, namespace), f"{name} to be bound")

    def wait_until_waiting(self, name, saying="", namespace="default"):
        """Returns the pod's PodScheduled condition, once it is False with these words."""

        def refusal():
            condition = self._api.scheduled_condition(name, namespace) or {}
            refused = condition.get("status") == "False"
            return condition if refused and saying in condition.get("message", "") else None

        return self.wait_for(refusal, f"{name} to wait, saying {saying!r}")
