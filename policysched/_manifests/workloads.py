"""The pods and claims that Kubernetes' controllers would add to what the files hold."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice

import msgspec

from policysched._manifests.manifest import Body, Entry, Manifest, new_manifest

MAX_MADE_PODS = 500_000

_HASH_LABEL = "pod-template-hash"
_INDEX = "batch.kubernetes.io/job-completion-index"
_FINISHED = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


def expand_workloads(entries: Sequence[Entry]) -> list[Entry]:
    """The objects in their order, each followed by what its controller would still create."""
    controllers = _Controllers(entries)
    controllers.refuse_too_many_pods(each for each in entries if isinstance(each, Manifest))
    expanded: list[Entry] = []
    for entry in entries:
        if not isinstance(entry, Manifest):
            expanded.append(entry)
            continue
        for each in (entry, *controllers.children(entry)):
            expanded += [each, *controllers.ephemeral_claims(each)]
    return expanded


class _Controllers:
    def __init__(self, manifests: Sequence[Entry]) -> None:
        self._names = {(each.kind, each.namespace, each.name) for each in manifests}
        self._made = 0
        self._owned: defaultdict[tuple[str, str, str], list[Entry]] = defaultdict(list)
        for each in manifests:
            kind, name = each.controller.get("kind", ""), each.controller.get("name", "")
            # `kubectl get deploy,pods` leaves out the ReplicaSet in between, but its name tells.
            if kind == "ReplicaSet" and (kind, each.namespace, name) not in self._names:
                suffix = "-" + each.labels.get(_HASH_LABEL, "")
                kind, name = "Deployment", name.removesuffix(suffix)
            self._owned[kind, each.namespace, name].append(each)

    def refuse_too_many_pods(self, manifests: Iterable[Manifest]) -> None:
        """Before any is made, so that the refusal is quick."""
        total = 0
        for each in manifests:
            if each.kind == "Job":
                parallelism: int = each.spec.get("parallelism", 1)
                total += min(parallelism, each.spec.get("completions", parallelism))
            elif each.group == "apps" and not (each.kind == "ReplicaSet" and self._has_owner(each)):
                total += each.spec.get("replicas", 1)
            if total > MAX_MADE_PODS:
                problem = f"the workloads come to more than {MAX_MADE_PODS:,} pods"
                raise each.error(
                    problem, ["spec", "parallelism" if each.kind == "Job" else "replicas"]
                )

    def children(self, owner: Manifest) -> Iterator[Manifest]:
        controller = {
            "Deployment": self._deployment,
            "ReplicaSet": self._replica_set,
            "StatefulSet": self._stateful_set,
            "Job": self._job,
        }.get(owner.kind)
        if controller is None or "deletionTimestamp" in owner.metadata:
            return
        if owner.stored and "template" not in owner.spec:  # a snapshot keeps only its selector
            return
        if "spec" not in owner.spec.get("template", {}):
            raise owner.error("it has no spec.template.spec to make pods from", ["spec"])
        yield from controller(owner)

    def ephemeral_claims(self, pod: Manifest) -> Iterator[Manifest]:
        if pod.kind != "Pod" or pod.stored:
            return
        for volume in pod.spec.get("volumes", ()):
            if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
                yield from self._claim(pod, f"{pod.name}-{volume.get('name', '')}", template, {})

    def _deployment(self, deployment: Manifest) -> Iterator[Manifest]:
        owned = [
            each for each in self._owned_by(deployment, "ReplicaSet") if isinstance(each, Manifest)
        ]
        pods = [pod for each in (deployment, *owned) for pod in self._owned_by(each, "Pod")]
        missing = deployment.spec.get("replicas", 1) - sum(pod.is_active for pod in pods)
        if missing <= 0:
            return
        template = deployment.spec["template"]
        current = next((each for each in owned if _template_without_hash(each) == template), None)
        if current is None:
            labels = {_HASH_LABEL: _digest(template, 10)}
            name = f"{deployment.name}-{labels[_HASH_LABEL]}"
            current = self._make(deployment, "ReplicaSet", name, {"spec": deployment.spec}, {})
            current.metadata["annotations"] |= deployment.annotations
            current.spec["template"].setdefault("metadata", {}).setdefault("labels", {})
            current.spec["template"]["metadata"]["labels"] |= labels
            current.spec.setdefault("selector", {}).setdefault("matchLabels", {}).update(labels)
            yield current
        yield from self._replicas(current, missing)

    def _replica_set(self, replica_set: Manifest) -> Iterator[Manifest]:
        if self._has_owner(replica_set):
            return
        active = sum(pod.is_active for pod in self._owned_by(replica_set, "Pod"))
        active += len(replica_set.select_pods(self._owned["", replica_set.namespace, ""]))
        yield from self._replicas(replica_set, replica_set.spec.get("replicas", 1) - active)

    def _replicas(self, owner: Manifest, wanted: int) -> Iterator[Manifest]:
        for _ in range(wanted):
            yield self._pod(owner, self._generate_name(owner, owner.name), {})

    def _stateful_set(self, owner: Manifest) -> Iterator[Manifest]:
        start = owner.spec.get("ordinals", {}).get("start", 0)
        revision = f"{owner.name}-{_digest(owner.spec['template'], 10)}"
        for ordinal in range(start, start + owner.spec.get("replicas", 1)):
            name = f"{owner.name}-{ordinal}"
            if ("Pod", owner.namespace, name) in self._names:
                continue
            labels = {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(ordinal),
                "controller-revision-hash": revision,
            }
            pod = self._pod(owner, name, labels)
            for template in owner.spec.get("volumeClaimTemplates", ()):
                if not (volume := template.get("metadata", {}).get("name")):
                    path = ["spec", "volumeClaimTemplates"]
                    raise owner.error("a volume claim template has no metadata.name", path)
                claim = f"{volume}-{name}"
                selected = owner.spec.get("selector", {}).get("matchLabels", {})
                yield from self._claim(owner, claim, template, selected)
                others = [v for v in pod.spec.get("volumes", ()) if v.get("name") != volume]
                mount = {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
                pod.spec["volumes"] = [*others, mount]
            yield pod

    def _job(self, job: Manifest) -> Iterator[Manifest]:
        spec, status = job.spec, job.status
        if spec.get("suspend") or any(
            each.get("type") in _FINISHED and each.get("status", "").lower() == "true"
            for each in status.get("conditions", ())
        ):
            return
        pods = self._owned_by(job, "Pod")
        active = [pod for pod in pods if pod.is_active]
        succeeded = [pod for pod in pods if pod.phase == "Succeeded"]
        done = max(status.get("succeeded", 0), len(succeeded))
        parallelism: int = spec.get("parallelism", 1)
        completions: int = spec.get("completions", 0 if done else parallelism)
        wanted = max(min(parallelism, completions - done) - len(active), 0)
        labels = {
            prefix + key: value
            for prefix in ("", "batch.kubernetes.io/")
            for key, value in (("job-name", job.name), ("controller-uid", job.metadata["uid"]))
        }
        if spec.get("manualSelector"):
            labels = {}
        if spec.get("completionMode") != "Indexed":
            for _ in range(wanted):
                yield self._pod(job, self._generate_name(job, job.name), labels)
            return
        taken = {pod.annotations.get(_INDEX) for pod in active + succeeded}
        free = (str(i) for i in _unfinished_indexes(job, completions) if str(i) not in taken)
        for index in islice(free, wanted):
            name = self._generate_name(job, f"{job.name}-{index}")
            pod = self._pod(job, name, labels | {_INDEX: index})
            pod.metadata["annotations"][_INDEX] = index
            yield pod

    def _owned_by(self, owner: Entry, kind: str) -> list[Entry]:
        owned = self._owned[owner.kind, owner.namespace, owner.name]
        return [each for each in owned if each.kind == kind]

    def _has_owner(self, replica_set: Manifest) -> bool:
        owner = replica_set.controller
        return (owner.get("kind"), replica_set.namespace, owner.get("name")) in self._names

    def _generate_name(self, owner: Manifest, prefix: str) -> str:
        names = (f"{prefix}-{_digest([prefix, self._made, attempt], 5)}" for attempt in count())
        return next(name for name in names if ("Pod", owner.namespace, name) not in self._names)

    def _pod(self, owner: Manifest, name: str, labels: dict[str, str]) -> Manifest:
        self._made += 1
        return self._make(owner, "Pod", name, owner.spec["template"], labels)

    def _claim(
        self, owner: Manifest, name: str, template: Body, labels: dict[str, str]
    ) -> Iterator[Manifest]:
        if ("PersistentVolumeClaim", owner.namespace, name) not in self._names:
            yield self._make(owner, "PersistentVolumeClaim", name, template, labels)

    def _make(
        self, owner: Manifest, kind: str, name: str, template: Body, labels: dict[str, str]
    ) -> Manifest:
        self._names.add((kind, owner.namespace, name))
        written = template.get("metadata", {})
        reference = {
            "apiVersion": f"{owner.group}/v1".removeprefix("/"),
            "kind": owner.kind,
            "name": owner.name,
            "uid": owner.metadata["uid"],
            "controller": True,
        }
        metadata = {
            "name": name,
            "namespace": owner.namespace,
            "labels": written.get("labels", {}) | labels,
            "annotations": dict(written.get("annotations", {})),
            "ownerReferences": [reference],
        }
        spec = msgspec.json.decode(msgspec.json.encode(template.get("spec", {})))
        group = "apps" if kind == "ReplicaSet" else ""
        body = {"metadata": metadata, "spec": spec}
        return new_manifest(group, kind, body, owner.origin, stored=False)


def _template_without_hash(replica_set: Manifest) -> Body:
    template: Body = replica_set.spec.get("template", {})
    metadata = template.get("metadata", {})
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key != _HASH_LABEL}
    return template | {"metadata": metadata | {"labels": labels}}


def _unfinished_indexes(job: Manifest, completions: int) -> Iterator[int]:
    """The status lists finished indexes as `1,3-5`."""
    written = ",".join(job.status.get(field, "") for field in ("completedIndexes", "failedIndexes"))
    try:
        spans = sorted([int(n) for n in span.split("-")] for span in written.split(",") if span)
    except ValueError:
        raise job.error("its finished indexes must look like 1,3-5", ["status"]) from None
    start = 0
    for span in spans:
        yield from range(start, min(span[0], completions))
        start = max(start, span[-1] + 1)
    yield from range(start, completions)


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:length]
