"""What every controller needs: to see which objects exist, and to make one from a template."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import msgspec

from policysched._files import FieldPath, format_path
from policysched._manifests.manifest import Body, Entry, Manifest, Warnings, new_manifest

HASH_LABEL = "pod-template-hash"

_FINISHED = ("Complete", "Completed", "Succeeded", "Failed", "SuccessCriteriaMet", "FailureTarget")


class Children(NamedTuple):
    """Objects that are alike, so that their pods can be counted before any is made."""

    number: int
    make: Callable[[int], Manifest]
    path: FieldPath = ("spec",)  # where the number is written
    needed: Callable[[int], bool] = lambda _: True


def one(child: Manifest) -> Children:
    return Children(1, lambda _: child)


class Existing:
    """The objects of the files, and the names of those made so far."""

    def __init__(self, entries: Sequence[Entry], warnings: Warnings) -> None:
        self.warnings = warnings
        self.nodes = [e for e in entries if isinstance(e, Manifest) and e.kind == "Node"]
        self._made_pods = 0
        self._written = {_key(each): each for each in entries}
        self._names = set(self._written)
        self._owned: defaultdict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        for each in entries:
            owner = each.controller
            group = owner.get("apiVersion", "").rpartition("/")[0]
            kind, name = _qualified(group, owner.get("kind", "")), owner.get("name", "")
            # `kubectl get deploy,pods` leaves out the ReplicaSet in between, but its name tells.
            if kind == "ReplicaSet" and not self.has(kind, each.namespace, name):
                kind, name = "Deployment", name.removesuffix("-" + each.labels.get(HASH_LABEL, ""))
            self._owned[kind, each.namespace, name].append(each)

    def has(self, kind: str, namespace: str, name: str) -> bool:
        return (kind, namespace, name) in self._names

    def written(self, kind: str, namespace: str, name: str) -> Entry | None:
        return self._written.get((kind, namespace, name))

    def owned_by(self, owner: Entry, kind: str) -> list[Entry]:
        return [each for each in self._owned.get(_key(owner), ()) if each.kind == kind]

    def without_owner(self, namespace: str) -> list[Entry]:
        return self._owned["", namespace, ""]

    def add(self, child: Manifest) -> bool:
        """False if its name is taken, so that its controller has nothing to create."""
        if _key(child) in self._names:
            return False
        self._names.add(_key(child))
        self._made_pods += child.kind == "Pod"
        return True

    def generate_name(self, owner: Manifest, prefix: str) -> str:
        names = (f"{prefix}-{digest([prefix, self._made_pods, attempt], 5)}" for attempt in count())
        return next(name for name in names if not self.has("Pod", owner.namespace, name))


def _key(entry: Entry) -> tuple[str, str, str]:
    return _qualified(entry.group, entry.kind), entry.namespace, entry.name


def _qualified(group: str, kind: str) -> str:
    """Only these two kinds are read from several API groups."""
    return f"{kind}.{group}" if kind in ("Job", "PodGroup") and "." in group else kind


def make(owner: Manifest, api_version: str, kind: str, name: str, template: Body) -> Manifest:
    written = template.get("metadata", {})
    reference = {
        "apiVersion": owner.body.get("apiVersion") or f"{owner.group}/v1".removeprefix("/"),
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
    }
    metadata = {
        "name": name,
        "namespace": owner.namespace,
        "labels": dict(written.get("labels", {})),
        "annotations": dict(written.get("annotations", {})),
        "ownerReferences": [reference],
    }
    spec = msgspec.json.decode(msgspec.json.encode(template.get("spec", {})))
    body = {"apiVersion": api_version, "metadata": metadata, "spec": spec}
    return new_manifest(api_version.rpartition("/")[0], kind, body, owner.origin, stored=False)


def make_pod(owner: Manifest, name: str, template: Body) -> Manifest:
    return make(owner, "v1", "Pod", name, template)


def marked(
    template: Body,
    labels: Mapping[str, object] | None = None,
    annotations: Mapping[str, object] | None = None,
) -> Body:
    """The template with more labels and annotations. Its spec is not copied."""
    metadata = dict(template.get("metadata", {}))
    for field, added in (("labels", labels), ("annotations", annotations)):
        metadata[field] = metadata.get(field, {}) | {k: str(v) for k, v in (added or {}).items()}
    return template | {"metadata": metadata}


def prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}/{key}": value for key, value in values.items()}


def required(owner: Manifest, *path: str | int) -> Body:
    """The template, or another part of a workload, without which there can be no pods."""
    value = owner.body
    try:
        for step in path:
            value = value[step]  # type: ignore[index]
    except KeyError:
        raise owner.error(f"it has no {format_path(path)} to make pods from", path) from None
    return value


def template_at(owner: Manifest, *path: str | int) -> Body:
    required(owner, *path, "spec")
    return required(owner, *path)


def is_finished(workload: Manifest) -> bool:
    conditions = workload.body.get("status", {}).get("conditions")
    return isinstance(conditions, list) and any(
        isinstance(each, dict)
        and each.get("type") in _FINISHED
        and str(each.get("status")).lower() == "true"
        for each in conditions
    )


def digest(value: object, length: int) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]
