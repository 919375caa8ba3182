"""Makes the real API server refuse or hang chosen requests, as a site's admission rules would.

Each takes a `probe`, a dry run of such a request, to tell when the rule is in force and when not.
"""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from tests.support.api import ApiError, wait_for
from tests.support.objects import manifest

GROUP_VERSION = "admissionregistration.k8s.io/v1"
DENIED = "denied by a test"


def try_binding(api, name, node, namespace="default"):
    """The pod need not exist, since admission comes first."""
    binding = manifest("v1", "Binding", name, target={"name": node})
    return lambda: api.request(
        "POST", api.path("Pod", name, namespace, "binding"), binding, dryRun="All"
    )


def try_deleting(api, name, namespace="default"):
    return lambda: api.delete("Pod", name, namespace, dryRun="All")


def denying_binds(api, *, pod=None, node=None):
    """Denies the binds of one pod, or all binds to one node."""
    allowed = f"object.metadata.name != '{pod}'" if pod else f"object.target.name != '{node}'"
    probe = try_binding(api, pod or "probe", node or "any")
    return _denying(api, _rule("CREATE", "pods/binding"), allowed, probe)


def denying_deletion(api, pod):
    allowed = f"oldObject.metadata.name != '{pod}'"
    return _denying(api, _rule("DELETE", "pods"), allowed, try_deleting(api, pod))


@contextmanager
def hanging_webhook(cluster, namespace, operation, resource, probe, timeout_seconds=30):
    """Answers no such request in the namespace, other than the probe's. Yields their names."""
    held, ended = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            is_scheduler = request["userInfo"]["username"].startswith("system:serviceaccount:")
            if is_scheduler or not request["dryRun"]:
                held.append(request["name"])
                ended.wait()
                return
            verdict = {"uid": request["uid"], "allowed": False, "status": {"message": DENIED}}
            body = json.dumps(review | {"response": verdict}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))
    with Server(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        webhook = {
            "name": "hangs.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(cluster.ca_file.read_bytes()).decode(),
            },
            "rules": [_rule(operation, resource)],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": timeout_seconds,
        }
        kind = "ValidatingWebhookConfiguration"
        try:
            with _in_force(
                cluster.api, [manifest(GROUP_VERSION, kind, "hangs", webhooks=[webhook])], probe
            ):
                yield held
        finally:
            ended.set()
            server.shutdown()


def _rule(operation, resource):
    return {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": [operation],
        "resources": [resource],
    }


def _denying(api, rule, allowed, probe):
    name = f"deny-{uuid4().hex}"
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": allowed, "message": DENIED}],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    objects = [
        manifest(GROUP_VERSION, "ValidatingAdmissionPolicy", name, spec=policy),
        manifest(GROUP_VERSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
    return _in_force(api, objects, probe)


@contextmanager
def _in_force(api, objects, probe):
    def is_denied():
        try:
            probe()
        except ApiError as error:
            return DENIED in str(error)
        return False

    api.create_all(objects)
    try:
        wait_for(is_denied, "the admission rule to take effect")
        yield
    finally:
        for each in objects:
            api.delete(each["kind"], each["metadata"]["name"])
        wait_for(lambda: not is_denied(), "the admission rule to lapse")
