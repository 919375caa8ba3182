"""What the scheduler leaves on a pod for `explain` or its successor, with no write of its own.

The reason for a placement, the note on its workload and the time of its move are annotations of the
Binding, which the API server copies to the pod.
A hold is an annotation that goes with the patch of the pod's `PodScheduled` condition.
The node of a hold gets a mark, and a rested node its rests, which do take a write.
"""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Self

import msgspec

from policysched._model.objects.workload import Headcount, Workload
from policysched._model.sharing import FrozenMap, Labels, shared_map

BUNDLE_ANNOTATION = "policysched.io/bundle"
CHOICE_ANNOTATION = "policysched.io/choice"
HOLD_ANNOTATION = "policysched.io/hold"
MOVED_ANNOTATION = "policysched.io/moved"
WORKLOAD_ANNOTATION = "policysched.io/workload"
MARK_ANNOTATION = "policysched.io/held"
REST_ANNOTATION = "policysched.io/rest"
# Each keeps an autoscaler from removing a node on which it is "true".
KEEPING_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)

EVERY_TENANT = "*"

_LAST_SECOND = 253402300799  # of the year 9999
_LONGEST_NOTE = 4096  # a pod's annotations have a limit, beyond which its bind would fail


class Grounds(StrEnum):
    """What can decide between nodes, besides a rule of the bundle."""

    ONLY = "only"  # no other node was feasible
    NOMINATION = "nomination"
    GANG = "gang"  # the search for the whole gang chose it
    RETRY = "retry"  # its bind had failed on the other feasible nodes
    TURN = "turn"  # the other feasible nodes were first to be offered to pods ahead of it
    POOL = "pool"  # it stands better with its queue there than on the other feasible nodes
    ALTERNATIVE = "firstAvailable"
    PACKING = "partitions"  # its card was fuller
    KUBE_SCORE = "kube.score"
    NAME = "name"


class _Remark(msgspec.Struct, frozen=True, gc=False, rename="camel", kw_only=True):
    version: int = 1

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """None for what a later release, or somebody else, has written."""
        try:
            remark = msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return None
        return remark if remark.version == 1 else None


class Choice(_Remark, frozen=True):
    by: str  # `policy/label`, `kube.preferences`, or one of `Grounds`
    runner_up: str | None = None


class Hold(_Remark, frozen=True):
    node: str
    latest_start: int | None = None  # in Unix seconds, if time limits make one known

    @classmethod
    def on(cls, node: str, latest_start: float) -> Self:
        return cls(node, math.ceil(min(latest_start, _LAST_SECOND)) if latest_start > 0 else None)

    def sentence(self) -> str:
        until = ""
        if self.latest_start is not None:
            until = f", and will be free by {instant(self.latest_start)} at the latest"
        return f" Its room is on node {self.node}{until}."


class Moved(_Remark, frozen=True):
    """The pod replaces one that was moved."""

    at: int  # in Unix seconds


class WorkloadNote(_Remark, frozen=True):
    """What the bundle read of a pod's workload, for a scheduler that cannot read it any longer.

    The pod's owner can edit it, so it counts only while the workload cannot be read.
    """

    kind: str
    name: str
    uid: str
    labels: dict[str, str]
    annotations: dict[str, str]
    size: int | None
    role: str | None
    role_size: int | None

    def workload(self) -> Workload:
        roles = {self.role: self.role_size} if self.role and self.role_size is not None else {}
        count = None if self.size is None else Headcount(self.size, (), FrozenMap(roles), self.role)
        maps = shared_map(self.labels), shared_map(self.annotations)
        return Workload(self.kind, self.name, self.uid, *maps, count, is_noted=True)


def note_on(workload: Workload | None, labels: Labels, keys: frozenset[str] | None) -> str:
    """For a pod with these labels. It has the workload's labels and annotations with these keys.

    If they are not known there is no note, as a copy of every annotation could give a secret away.
    """
    if workload is None or workload.unread or keys is None:
        return ""
    return _note_on(workload, workload.role(labels), workload.size(labels), keys)


@lru_cache(maxsize=256)
def _note_on(workload: Workload, role: str | None, size: int | None, keys: frozenset[str]) -> str:
    labels, annotations = (
        {key: value for key, value in each.items() if key in keys}
        for each in (workload.labels, workload.annotations)
    )
    role_size = workload.headcount.roles.get(role or "") if workload.headcount else None
    note = WorkloadNote(*workload.identity, labels, annotations, size, role, role_size).encode()
    return note if len(note) <= _LONGEST_NOTE else ""


class _NodeRemark(_Remark, frozen=True):
    scheduler_names: tuple[str, ...]

    def is_by(self, scheduler_names: Collection[str]) -> bool:
        return any(name in scheduler_names for name in self.scheduler_names)


class NodeMark(_NodeRemark, frozen=True):
    """Which of a node's `KEEPING_ANNOTATIONS` a scheduler has added, and must take off again."""

    added: tuple[str, ...]

    @classmethod
    def among(cls, annotations: Mapping[str, str]) -> Self | None:
        """Its `added` leaves out those that somebody has changed or removed since."""
        if MARK_ANNOTATION not in annotations or not (
            mark := cls.decode(annotations[MARK_ANNOTATION])
        ):
            return None
        kept = (e for e in KEEPING_ANNOTATIONS if e in mark.added and annotations.get(e) == "true")
        return cls(mark.scheduler_names, tuple(kept))


class RestStage(StrEnum):
    RESTING = "Resting"
    ON_TRIAL = "OnTrial"  # the rest is over, and no pod has started since
    MENDED = "Mended"  # one has, and the rest is remembered only for its length


class Rest(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """A time for which pods avoid a node whose kubelet has refused them."""

    tenant: str  # see `tenant_of`; or `EVERY_TENANT`
    until: int  # in Unix seconds
    seconds: int
    reason: str  # the kubelet's, for the last refusal
    only_gpus: bool = False  # every refused pod had a GPU, so no other's start proves anything
    stage: RestStage = RestStage.RESTING

    def holds_at(self, now: float) -> bool:
        """It ends on time even with no leader to move it to the next stage."""
        return self.stage is RestStage.RESTING and now < self.until

    def applies_to(self, tenant: str) -> bool:
        return self.tenant in (tenant, EVERY_TENANT)

    def keeps_out(self, tenant: str, now: float) -> bool:
        return self.applies_to(tenant) and self.holds_at(now)

    def sentence(self) -> str:
        whose = "several tenants' pods" if self.tenant == EVERY_TENANT else f"pods of {self.tenant}"
        return (
            f"it is rested until {instant(self.until)}, as its kubelet kept refusing {whose} "
            f"({self.reason})"
        )


class Rests(_NodeRemark, frozen=True):
    rests: tuple[Rest, ...]


def tenant_of(namespace: str, queue: str | None) -> str:
    return f"namespace {namespace}" if queue is None else f"queue {queue}"


def instant(seconds: float) -> str:
    """A time limit can be of any length, and a date cannot."""
    moment = datetime.fromtimestamp(min(math.ceil(seconds), _LAST_SECOND), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
