"""The controllers that come with Kubernetes."""

from collections.abc import Iterator
from functools import partial

import msgspec

from policysched._manifests.manifest import Body, DumpedPod, Entry, Manifest
from policysched._manifests.workloads.children import (
    HASH_LABEL,
    Children,
    Existing,
    digest,
    make,
    make_pod,
    marked,
    one,
    prefixed,
    template_at,
)
from policysched._manifests.workloads.sets import admit_to_leader_worker_set
from policysched._model import Pod, Taint, decode_pod

_INDEX = "batch.kubernetes.io/job-completion-index"
_REPLICAS = ("spec", "replicas")
_PARALLELISM = ("spec", "parallelism")
_DAEMON_TOLERATIONS = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


def deployment(owner: Manifest, existing: Existing) -> Iterator[Children]:
    template = template_at(owner, "spec", "template")
    owned = [each for each in existing.owned_by(owner, "ReplicaSet") if isinstance(each, Manifest)]
    pods = [pod for each in (owner, *owned) for pod in existing.owned_by(each, "Pod")]
    missing = owner.spec.get("replicas", 1) - sum(pod.is_active for pod in pods)
    if missing <= 0:
        return
    current = next((each for each in owned if _template_without_hash(each) == template), None)
    if current is None:
        labels = {HASH_LABEL: digest(template, 10)}
        spec = owner.spec | {"template": marked(template, labels)}
        name = f"{owner.name}-{labels[HASH_LABEL]}"
        copy = marked({"spec": spec}, annotations=owner.annotations)
        current = make(owner, "apps/v1", "ReplicaSet", name, copy)
        current.spec.setdefault("selector", {}).setdefault("matchLabels", {}).update(labels)
        yield one(current)
    yield _replicas(current, missing, existing)


def replica_set(owner: Manifest, existing: Existing) -> Iterator[Children]:
    parent = owner.controller
    if existing.has(parent.get("kind", ""), owner.namespace, parent.get("name", "")):
        return
    active = sum(pod.is_active for pod in existing.owned_by(owner, "Pod"))
    active += len(owner.select_pods(existing.without_owner(owner.namespace)))
    yield _replicas(owner, owner.spec.get("replicas", 1) - active, existing)


def _replicas(owner: Manifest, wanted: int, existing: Existing) -> Children:
    template = template_at(owner, "spec", "template")
    return Children(
        wanted,
        lambda _: make_pod(owner, existing.generate_name(owner, owner.name), template),
        _REPLICAS,
    )


def _template_without_hash(replica_set: Manifest) -> Body:
    template: Body = replica_set.spec.get("template", {})
    metadata = template.get("metadata", {})
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key != HASH_LABEL}
    return template | {"metadata": metadata | {"labels": labels}}


def stateful_set(owner: Manifest, existing: Existing) -> Iterator[Children]:
    template = template_at(owner, "spec", "template")
    start = owner.spec.get("ordinals", {}).get("start", 0)
    revision = f"{owner.name}-{digest(template, 10)}"
    claims = {
        each.get("metadata", {}).get("name"): each
        for each in owner.spec.get("volumeClaimTemplates", ())
    }
    if not all(claims):
        path = ["spec", "volumeClaimTemplates"]
        raise owner.error("a volume claim template has no metadata.name", path)

    def claim(volume: str, offset: int) -> Manifest:
        selected = owner.spec.get("selector", {}).get("matchLabels", {})
        name = f"{volume}-{owner.name}-{start + offset}"
        return make(owner, "v1", "PersistentVolumeClaim", name, marked(claims[volume], selected))

    def pod(offset: int) -> Manifest:
        name = f"{owner.name}-{start + offset}"
        labels = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": start + offset,
            "controller-revision-hash": revision,
        }
        made = make_pod(owner, name, marked(template, labels))
        for volume in claims:
            mount_claim(made.spec, volume, f"{volume}-{name}")
        admit_to_leader_worker_set(made, start + offset)
        return made

    def lacks_pod(offset: int) -> bool:
        return not existing.has("Pod", owner.namespace, f"{owner.name}-{start + offset}")

    replicas = owner.spec.get("replicas", 1)
    for volume in claims:
        yield Children(replicas, partial(claim, volume), _REPLICAS, lacks_pod)
    yield Children(replicas, pod, _REPLICAS)


def mount_claim(spec: Body, volume: str, claim: str) -> None:
    others = [each for each in spec.get("volumes", ()) if each.get("name") != volume]
    spec["volumes"] = [*others, {"name": volume, "persistentVolumeClaim": {"claimName": claim}}]


def ephemeral_claims(pod: Manifest) -> Iterator[Manifest]:
    for volume in pod.spec.get("volumes", ()):
        if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
            name = f"{pod.name}-{volume.get('name', '')}"
            yield make(pod, "v1", "PersistentVolumeClaim", name, template)


def daemon_set(owner: Manifest, existing: Existing) -> Iterator[Children]:
    written = template_at(owner, "spec", "template")
    labels = {"controller-revision-hash": digest(written, 10), "pod-template-generation": 1}
    tolerations = _daemon_tolerations(written["spec"])
    template = marked(written, labels) | {"spec": written["spec"] | {"tolerations": tolerations}}
    sample = _decoded(make_pod(owner, owner.name, template))
    pods = [_decoded(each) for each in existing.owned_by(owner, "Pod")]
    served = {_target_node(each) for each in pods if not each.finished}
    nodes = [n.name for n in existing.nodes if n.name not in served and _should_run(sample, n)]

    def pod(index: int) -> Manifest:
        made = make_pod(owner, existing.generate_name(owner, owner.name), template)
        only = {"key": "metadata.name", "operator": "In", "values": [nodes[index]]}
        affinity = made.spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {
            "nodeSelectorTerms": [{"matchFields": [only]}]
        }
        return made

    yield Children(len(nodes), pod)


def _daemon_tolerations(spec: Body) -> list[Body]:
    effects = dict(_DAEMON_TOLERATIONS)
    if spec.get("hostNetwork"):
        effects["network-unavailable"] = "NoSchedule"
    added = [
        {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        for name, effect in effects.items()
    ]
    return [each for each in spec.get("tolerations", ()) if each not in added] + added


def _decoded(pod: Entry) -> Pod:
    return pod.pod if isinstance(pod, DumpedPod) else decode_pod(msgspec.json.encode(pod.body))


def _target_node(pod: Pod) -> str:
    """Until it is bound, a DaemonSet's pod names its node only in its affinity."""
    required = pod.spec.node_affinity.required
    terms = required.node_selector_terms if required else ()
    named = (name for term in terms for field in term.match_fields for name in field.values or ())
    return pod.node_name or next(named, "")


def _should_run(pod: Pod, node: Manifest) -> bool:
    spec, labels = pod.spec, node.labels
    if pod.node_name not in ("", node.name) or not spec.node_selector.matches(labels):
        return False
    if spec.node_affinity.required and not any(
        term.can_match
        and all(each.accepts(labels.get(each.key)) for each in term.match_expressions)
        and all(each.accepts(node.name) for each in term.match_fields)
        for term in spec.node_affinity.required.node_selector_terms
    ):
        return False
    taints = (
        Taint(each.get("key", ""), each.get("effect", ""), each.get("value", ""))
        for each in node.spec.get("taints", ())
    )
    return all(
        taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in spec.tolerations)
        for taint in taints
    )


def job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    spec, template = owner.spec, template_at(owner, "spec", "template")
    pods = existing.owned_by(owner, "Pod")
    active = [pod for pod in pods if pod.is_active]
    succeeded = [pod for pod in pods if pod.phase == "Succeeded"]
    done = max(owner.status.get("succeeded", 0), len(succeeded))
    parallelism: int = spec.get("parallelism", 1)
    completions: int = spec.get("completions", 0 if done else parallelism)
    wanted = min(parallelism, completions - done) - len(active)
    if not spec.get("manualSelector"):
        labels = {"job-name": owner.name, "controller-uid": owner.uid}
        template = marked(template, labels | prefixed("batch.kubernetes.io", labels))
    if spec.get("completionMode") != "Indexed":
        yield Children(
            wanted,
            lambda _: make_pod(owner, existing.generate_name(owner, owner.name), template),
            _PARALLELISM,
        )
        return
    taken = [pod.annotations.get(_INDEX, "") for pod in active + succeeded]
    free = _free_indexes(owner, completions, taken)

    def pod(offset: int) -> Manifest:
        index = _nth(free, offset)
        name = existing.generate_name(owner, f"{owner.name}-{index}")
        return make_pod(owner, name, marked(template, {_INDEX: index}, {_INDEX: index}))

    yield Children(min(wanted, sum(map(len, free))), pod, _PARALLELISM)


def _free_indexes(job: Manifest, completions: int, taken: list[str]) -> list[range]:
    """The status lists finished indexes as `1,3-5`."""
    written = ",".join(job.status.get(field, "") for field in ("completedIndexes", "failedIndexes"))
    try:
        spans = [[int(n) for n in span.split("-")] for span in written.split(",") if span]
    except ValueError:
        raise job.error("its finished indexes must look like 1,3-5", ["status"]) from None
    spans += [[int(index)] for index in taken if index.isdecimal() and len(index) < 10]
    free, start = [], 0
    for span in sorted([*spans, [completions]]):
        free.append(range(start, min(span[0], completions)))
        start = max(start, span[-1] + 1)
    return list(filter(None, free))


def _nth(ranges: list[range], offset: int) -> int:
    for each in ranges:
        if offset < len(each):
            break
        offset -= len(each)
    return each[offset]


def cron_job(owner: Manifest, existing: Existing) -> Iterator[Children]:
    """One run of a new CronJob. The runs of one from a cluster are the Jobs in its dump."""
    if owner.stored or existing.owned_by(owner, "Job"):
        return
    template_at(owner, "spec", "jobTemplate", "spec", "template")
    name = f"{owner.name}-00000000"  # in place of the minute for which it is scheduled
    yield one(make(owner, "batch/v1", "Job", name, owner.spec["jobTemplate"]))
