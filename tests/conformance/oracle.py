"""Asks a real kube-scheduler about one pod after another, in a cluster that never changes.

It reads from the real API server, through a redirect. Its writes (bindings, evictions, volume
claims, statuses) are noted as its answer and go no further, so no probe affects the next.
"""

import contextlib
import json
import queue
import re
import ssl
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.controlplane import DEVICE_GATES

_POD = re.compile(r"/api/v1/namespaces/([^/]+)/pods/([^/?]+)")
_SCORE = re.compile(r'"Plugin scored node for pod".* plugin="(\w+)" node="(.+?)" score=(\d+)')
_TOTAL = re.compile(r'final score for pod".* node="(.+?)" score=(\d+)')
_CHOSEN = re.compile(
    r'(?:"Attempting to bind pod to node"|"AssumePodVolumes"|"Plugin failed".*"DynamicResources")'
    r'.* node="(.+?)"'
)
_FLAGS = (
    "--vmodule=schedule_one=10,default_binder=3,binder=4",
    # Both change only when things happen: victims go before the status is written, and a pod
    # that has had its answer stays in its back-off.
    "--feature-gates=SchedulerAsyncPreemption=false,SchedulerPopFromBackoffQ=false",
)
# Not for other clusters: with DRAExtendedResource, 1.34 lets huge pages onto a node that has none.
# With DRAConsumableCapacity it panics on some claims.
_DEVICE_FLAGS = (DEVICE_GATES, "--feature-gates=DRAConsumableCapacity=false")
_A_DAY = 86400


@dataclass
class Answer:
    """What a scheduler makes of one pod. Scores are weighted, and absent where one node fits."""

    feasible: set = field(default_factory=set)
    totals: dict = field(default_factory=dict)
    scores: dict = field(default_factory=dict)
    message: str = ""
    nominated: str = ""
    victims: set = field(default_factory=set)


class Oracle:
    """A context manager. Enter it once the cluster is built: it starts with full caches."""

    def __init__(self, cluster, with_devices):
        self._cluster = cluster
        self._flags = (*_FLAGS, *_DEVICE_FLAGS) if with_devices else _FLAGS

    def __enter__(self):
        cluster = self._cluster
        self._front = _Front(cluster)
        threading.Thread(target=self._front.serve_forever, args=(0.01,), daemon=True).start()
        server = f"https://127.0.0.1:{self._front.server_port}"
        connection = {
            "kubeconfig": str(cluster.kubeconfig_for(cluster.admin_token, server)),
            "contentType": "application/json",
        }
        config = {
            "clientConnection": connection,
            "podInitialBackoffSeconds": _A_DAY,
            "podMaxBackoffSeconds": _A_DAY,
        }
        self._process = cluster.start_kube_scheduler(config, self._flags)
        self._log = self._process.log_path.open()
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._log.close()
        self._process.log_path.unlink()
        self._front.shutdown()
        self._front.server_close()

    def answer(self, name, nominated_before=""):
        """Waits for the attempt at `namespace/name`, which always ends in a write to its status."""
        answer = Answer()
        while True:
            method, pod, body = self._next_write(name)
            if method == "DELETE":
                answer.victims.add(pod)
            elif pod == name:
                break
        status = json.loads(body)["status"]
        self._read_log(name, answer)
        if not answer.feasible:
            answer.message = status["conditions"][0]["message"]
            unchanged = nominated_before if answer.victims else ""  # a patch leaves it out
            answer.nominated = status.get("nominatedNodeName", unchanged) or ""
        return answer

    def _next_write(self, name):
        for _ in range(120):
            with contextlib.suppress(queue.Empty):
                return self._front.writes.get(timeout=1)
            self._process.check_running()
        log = self._process.log[-4000:]
        raise AssertionError(f"kube-scheduler never answered for {name}:\n{log}")

    def _read_log(self, name, answer):
        scores = defaultdict(dict)
        for line in self._log.read().splitlines():
            if f'pod="{name}"' not in line:
                continue
            if found := _SCORE.search(line):
                scores[found[1]][found[2]] = int(found[3])
            elif found := _TOTAL.search(line):
                answer.totals[found[1]] = int(found[2])
            elif found := _CHOSEN.search(line):
                answer.feasible.add(found[1])
        answer.feasible |= answer.totals.keys()
        answer.scores = dict(scores)


class _Front(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api_server = cluster.server
        self.writes = queue.Queue()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))
        self.socket = context.wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):  # kube-scheduler was killed
            super().finish_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        self._reply(307, {}, Location=self.server.api_server + self.path)

    def _write(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pod = _POD.match(self.path)
        if pod and self.command != "POST":
            self.server.writes.put((self.command, f"{pod[1]}/{pod[2]}", body))
            self._reply(200, {"apiVersion": "v1", "kind": "Pod"})
        else:  # a refused binding makes it give back the room before it writes the status
            self._reply(403, {})

    do_POST = do_PUT = do_PATCH = do_DELETE = _write  # noqa: N815

    def _reply(self, status, content, **headers):
        body = json.dumps(content).encode()
        self.send_response_only(status)
        headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
        for key, value in headers.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)
