"""What can happen to the cluster, in the terms that say whether it could help a waiting pod."""

from collections.abc import Iterator

from msgspec import Struct

from policysched._change import Change as Change
from policysched._model.objects.node import Node
from policysched._model.objects.pod import Pod
from policysched._model.objects.records import Record


class Event(Struct, frozen=True):
    change: Change
    node_row: int = -1
    pods: tuple[Pod, ...] = ()  # the pod concerned; both copies where it changed
    record: Record | None = None  # the new copy, or the last one of a deleted object
    devices: tuple[int, ...] = ()  # the rows of those that were freed
    metric: tuple[bool, str] | None = None  # whether it is usage, and its name


def node_changes(old: Node | None, new: Node) -> Iterator[Change]:
    if old is None:
        yield Change.NODE_ADDED
        return
    if old.labels != new.labels:
        yield Change.NODE_LABELS
    if (old.taints, old.cordoned, old.rested) != (new.taints, new.cordoned, new.rested):
        yield Change.NODE_TAINTS
    if old.allocatable != new.allocatable:
        yield Change.NODE_ALLOCATABLE
    if old.features != new.features:
        yield Change.NODE_FEATURES
    if old.conditions != new.conditions:
        yield Change.NODE_CONDITIONS
    if (old.annotations, old.images, old.created) != (new.annotations, new.images, new.created):
        yield Change.NODE_DETAILS


def pod_changes(old: Pod, new: Pod) -> Iterator[Change]:
    if old.resources != new.resources:
        yield Change.POD_RESIZED
    if old.labels != new.labels or old.terminating != new.terminating:
        yield Change.POD_RELABELLED
    if _details(old) != _details(new):
        yield Change.POD_DETAILS


def _details(pod: Pod) -> tuple[object, ...]:
    return (
        pod.spec,
        pod.mounts,
        pod.claims,
        pod.extended_claim,
        pod.annotations,
        pod.owner,
        pod.workload,
        pod.ready,
        pod.started,
        pod.preempted,
        pod.active_deadline,
    )
