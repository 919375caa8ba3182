"""A small synchronous client of the API server. It shares no code with the product."""

import json
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

import urllib3

from tests.support import objects

_CONNECTIONS = 16
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def wait_for(condition, message, timeout=30):
    """Returns the first true value of `condition()`. `message` may be a function, called late."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            awaited = message() if callable(message) else message
            raise AssertionError(f"waited {timeout} s in vain for {awaited}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


class Api:
    """A `kind` is "Pod", or "group/version/Kind" where the bare name is ambiguous."""

    def __init__(self, server, token, ca_file):
        self._server = server
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            ssl_context=ssl.create_default_context(cafile=ca_file),
            retries=False,
            timeout=60,
        )
        self._kinds = {}

    def close(self):
        self._pool.clear()

    def request(self, method, path, body=None, content_type="application/json", **query):
        response = self._pool.request(
            method,
            f"{self._server}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers=self._headers | {"Content-Type": content_type},
        )
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {response.data.decode()}")
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.json() if is_json else response.data.decode()

    def path(self, kind, name=None, namespace="default", subresource=None):
        if kind not in self._kinds:
            wait_for(lambda: kind in self._discover(), f"the API server to serve {kind}", 10)
        prefix, plural, namespaced = self._kinds[kind]
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(filter(None, (prefix, scope, plural, name, subresource)))

    def create(self, manifest):
        kind, _, namespace = _identity(manifest)
        spec = manifest.get("spec", {})
        if kind == "v1/Pod" and spec.get("priority") and "priorityClassName" not in spec:
            return self._create_with_priority_class(manifest)
        created = self.request("POST", self.path(kind, namespace=namespace), manifest)
        if manifest["kind"] == "CustomResourceDefinition":
            wait_for(lambda: self._serves(spec), f"the API server to serve {spec['names']['kind']}")
        return created

    def create_all(self, manifests):
        """Creates concurrently, so in no particular order. The results keep the order given."""
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return list(pool.map(self.create, manifests))

    def apply(self, manifest):
        """Creates or updates, by server-side apply."""
        kind, name, namespace = _identity(manifest)
        return self.patch(
            kind, name, manifest, namespace, how="apply", fieldManager="tests", force="true"
        )

    def get(self, kind, name, namespace="default"):
        """Returns None if there is no such object."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        return self.request("GET", self.path(kind, namespace=namespace), **query)["items"]

    @contextmanager
    def changes(self, kind):
        """Yields a list, which after the block has the watch events of all that happened in it.

        It watches throughout, because the API server soon forgets where a late watch would begin.
        """
        path, events = self.path(kind, namespace=None), []

        def versions(found):
            return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in found}

        def has_caught_up():
            seen = versions(first["items"])
            for event in list(events):
                assert event["type"] != "ERROR", event
                seen |= versions([event["object"]])
                if event["type"] == "DELETED":
                    del seen[event["object"]["metadata"]["uid"]]
            return seen == versions(self.request("GET", path)["items"])

        def follow():
            with suppress(urllib3.exceptions.ProtocolError):  # how the shutdown below ends it
                for line in watch:
                    events.append(json.loads(line))

        first = self.request("GET", path)
        query = f"watch=true&resourceVersion={first['metadata']['resourceVersion']}"
        url = f"{self._server}{path}?{query}"
        watch = self._pool.request(
            "GET", url, headers=self._headers, preload_content=False, timeout=None
        )
        with closing(watch), ThreadPoolExecutor(1) as thread:
            thread.submit(follow)
            try:
                yield events
                wait_for(has_caught_up, f"the watch of {kind} to catch up")
            finally:
                watch.shutdown()

    def patch(self, kind, name, body, namespace="default", subresource=None, how="merge", **query):
        path = self.path(kind, name, namespace, subresource)
        return self.request("PATCH", path, body, _PATCH_TYPES[how], **query)

    def delete(self, kind, name, namespace="default", **query):
        return self.request("DELETE", self.path(kind, name, namespace), **query)

    def set_phase(self, name, phase="Running", namespace="default"):
        """Reports on a pod as its kubelet would."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now}
        status = {"phase": phase, "startTime": now, "conditions": [ready]}
        return self.patch("Pod", name, {"status": status}, namespace, "status", how="strategic")

    def node_of(self, name, namespace="default"):
        """The node that a pod is bound to, or None."""
        return self.get("Pod", name, namespace)["spec"].get("nodeName")

    def placements(self, namespace=None):
        """Maps each pod's name to its node, or to None."""
        pods = self.list("Pod", namespace)
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}

    def scheduled_condition(self, name, namespace="default"):
        conditions = self.get("Pod", name, namespace)["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == "PodScheduled"), None)

    def events(self, name, namespace="default"):
        """The events about an object, in the core form that `kubectl describe` reads."""
        return self.list("v1/Event", namespace, fieldSelector=f"involvedObject.name={name}")

    def _create_with_priority_class(self, pod):
        """The API server takes a priority only from a class, and learns of a new class late."""
        value = pod["spec"]["priority"]
        name = f"priority-{value}".replace("--", "-minus-")
        pod = pod | {"spec": pod["spec"] | {"priorityClassName": name}}
        fields = {key: pod["spec"][key] for key in ("preemptionPolicy",) if key in pod["spec"]}
        if fields:
            name = pod["spec"]["priorityClassName"] = f"{name}-{fields['preemptionPolicy'].lower()}"

        def attempt():
            try:
                return self.create(pod)
            except ApiError as error:
                if "no PriorityClass" not in str(error):
                    raise
            self.apply(objects.priority_class(name, value, **fields))
            return None

        return wait_for(attempt, f"the PriorityClass {name} to take effect")

    def _serves(self, definition):
        version = next(each["name"] for each in definition["versions"] if each["served"])
        plural = definition["names"]["plural"]
        try:
            return self.request("GET", f"/apis/{definition['group']}/{version}/{plural}")
        except ApiError:
            return None

    def _discover(self):
        accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        headers = self._headers | {"Accept": accept}
        kinds = {}
        for root in ("/api", "/apis"):
            reply = self._pool.request("GET", self._server + root, headers=headers)
            for group in reply.json()["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}"
                    api_version = api_version.removeprefix("/")
                    for resource in version.get("resources", ()):
                        kind = resource.get("responseKind", {}).get("kind")
                        namespaced = resource["scope"] == "Namespaced"
                        entry = (f"{root}/{api_version}", resource["resource"], namespaced)
                        kinds[f"{api_version}/{kind}"] = entry
                        kinds.setdefault(kind, entry)
        self._kinds |= kinds
        return self._kinds


def _identity(manifest):
    metadata = manifest["metadata"]
    kind = f"{manifest['apiVersion']}/{manifest['kind']}"
    return kind, metadata.get("name"), metadata.get("namespace", "default")
