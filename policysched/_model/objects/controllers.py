"""Decodes the objects that own pods, directly or through others."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from policysched._model.objects.headcounts import ControllerSpec, JobSpec
from policysched._model.objects.records import GROUP_MIN_MEMBER, Selecting, identity
from policysched._model.objects.wire import Metadata, Named, Owner, Wire, seconds
from policysched._model.objects.workload import SUSPENDED_LABEL, Workload
from policysched._model.sharing import shared_map

_S = TypeVar("_S", bound=ControllerSpec)
_LWS_NAME = "leaderworkerset.sigs.k8s.io/name"


class _WireController(Named, Generic[_S]):
    spec: _S | None = None


class _JobStatus(Wire):
    succeeded: int = 0
    failed_indexes: str | None = None


class _WireJob(Named):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: _JobStatus = msgspec.field(default_factory=_JobStatus)


def controller_decoder(shape: type[ControllerSpec]) -> Callable[[str, bytes], Selecting]:
    def decode(kind: str, raw: bytes) -> Selecting:
        wire = msgspec.json.decode(raw, type=_WireController[shape])  # type: ignore[valid-type]
        return _controller(kind, wire.metadata, wire.spec or shape())

    return decode_job if shape is JobSpec else decode


def decode_job(kind: str, raw: bytes) -> Selecting:
    wire = msgspec.json.decode(raw, type=_WireJob)
    spec, status = wire.spec, wire.status
    runs_at_once = (spec.completions or 1) <= (spec.parallelism or 1)
    ended = status.succeeded + _count(status.failed_indexes or "")
    return msgspec.structs.replace(
        _controller(kind, wire.metadata, spec),
        active_deadline=spec.active_deadline_seconds,
        submitted=seconds(wire.metadata.creation_timestamp) if runs_at_once else 0.0,
        retired=max(spec.at_once - max((spec.completions or spec.at_once) - ended, 0), 0),
    )


def _controller(kind: str, metadata: Metadata, spec: ControllerSpec) -> Selecting:
    labels, annotations = metadata.labels or {}, metadata.kept_annotations or {}
    labels.pop(SUSPENDED_LABEL, None)
    return Selecting(
        **identity(kind, metadata),
        selector=spec.spreading(),
        group_minimum=annotations.get(GROUP_MIN_MEMBER),
        parent=_parent(kind, metadata),
        workload=Workload(
            kind.partition(".")[0],
            metadata.name,
            metadata.uid,
            shared_map(labels),
            shared_map(annotations),
            spec.headcount(annotations),
        ),
    )


def _parent(kind: str, metadata: Metadata) -> Owner | None:
    if kind == "RayCluster" and metadata.deletion_timestamp:
        return None  # it still starts a pod to clean up, when its RayJob may be gone
    parent = metadata.controller
    # A LeaderWorkerSet owns its workers' StatefulSets only through the leaders' pods.
    if parent and parent.kind == "Pod" and (name := (metadata.labels or {}).get(_LWS_NAME)):
        return Owner("LeaderWorkerSet", name, api_version="leaderworkerset.x-k8s.io/v1")
    return parent


def _count(indexes: str) -> int:
    """They are listed as `1,3-5`."""
    spans = (span.split("-") for span in indexes.split(","))
    return sum(int(e[-1]) - int(e[0]) + 1 for e in spans if all(map(str.isdecimal, e)))
