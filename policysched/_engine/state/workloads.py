"""Finds each pod's workload: the topmost of its controllers that is of a kind we read."""

from msgspec.structs import replace

from policysched._model import Cluster, Owner, Pod, Selecting, Workload, controller_kind

_MOST_LEVELS = 8  # owner references can form a cycle


def with_workload(pod: Pod, cluster: Cluster, *, has_node: bool) -> Pod:
    """A workload that was once read outlasts its object. A pod on a node never changes its own."""
    known, found = pod.workload, _climb(pod.owner, pod.namespace, cluster) if pod.owner else None
    if found == known:
        return pod
    if known and not known.unread:
        is_another = found is None or found.identity != known.identity
        if (found and found.unread) or (has_node and is_another):
            return pod
    return replace(pod, workload=found)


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
