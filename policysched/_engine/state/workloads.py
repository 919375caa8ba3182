"""Finds each pod's workload: the topmost of its controllers that is of a kind we read."""

from msgspec.structs import replace

from policysched._model import (
    WORKLOAD_ANNOTATION,
    Cluster,
    Owner,
    Pod,
    Selecting,
    Workload,
    WorkloadNote,
    controller_kind,
)

_MOST_LEVELS = 8  # owner references can form a cycle


def with_workload(pod: Pod, cluster: Cluster, *, has_node: bool) -> Pod:
    """A workload that was once read outlasts its object. A pod on a node never changes its own."""
    known, found = pod.workload, _climb(pod.owner, pod.namespace, cluster) if pod.owner else None
    if found and found == known and not found.unread:
        return pod
    if known and known.unread:
        known = None
    kept: Workload | None
    if found and found.unread:
        kept = known or _noted(pod) or found
    elif has_node and known and not known.is_noted:
        kept = found if found and found.identity == known.identity else known
    else:
        kept = found
    return pod if kept is pod.workload else replace(pod, workload=kept)


def _noted(pod: Pod) -> Workload | None:
    text = pod.annotations.get(WORKLOAD_ANNOTATION) if pod.node_name else None
    return note.workload() if text and (note := WorkloadNote.decode(text)) else None


def _climb(first: Owner, namespace: str, cluster: Cluster) -> Workload:
    owner: Owner | None = first
    top = None
    for _ in range(_MOST_LEVELS):
        if owner is None or (kind := controller_kind(owner)) is None:
            break
        record = cluster.record(kind, Selecting, owner.name, namespace)
        found = record.workload if record else None
        if not (record and found) or (found.uid and owner.uid and found.uid != owner.uid):
            return Workload(owner.kind, owner.name, owner.uid, unread=kind)
        if top and found.headcount is None:  # a TrainJob's is its JobSet's
            found = replace(found, headcount=top.headcount)
        top, owner = found, record.parent
    return top or Workload(first.kind, first.name, first.uid)
