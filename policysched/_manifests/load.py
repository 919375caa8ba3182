"""From manifest files to the objects that a watch would have delivered."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from policysched._files import InputError, Source
from policysched._manifests.defaults.objects import with_defaults
from policysched._manifests.defaults.pods import PriorityClasses, default_pod
from policysched._manifests.fields.check import describe, format_time
from policysched._manifests.manifest import DumpedPod, Entry, Manifest, Warnings
from policysched._manifests.read import ENGINE_KINDS, read_manifests
from policysched._manifests.samples import read_samples
from policysched._manifests.workloads.expand import expand_workloads
from policysched._model import ClaimSpec, DecodeError, DeviceClaim, Object, Pod, Selecting, Slice


@dataclass(frozen=True, slots=True)
class LoadedCluster:
    objects: list[Object]  # in file order
    warnings: list[str]


def load_cluster(
    sources: Sequence[str | Source],
    now: datetime,
    progress: Callable[[int], None] = lambda read: None,
) -> LoadedCluster:
    """Read files, folders, `-` or texts. Objects with no creation time are created `now`."""
    warnings = Warnings()
    entries = complete(read_manifests(sources, warnings, progress), warnings)
    objects = decode_all(entries, now, warnings)
    objects += read_samples(entries, objects, now, warnings.add)
    _warn_of_unallocated_claims(entries, objects, warnings)
    if not any(each.kind == "Node" for each in entries):
        place = ", ".join(each for each in sources if isinstance(each, str)) or "<manifests>"
        warnings.add(place, "there is no Node; add `kubectl get nodes -o yaml`")
    return LoadedCluster(objects, warnings.lines())


def complete(manifests: Iterable[Manifest], warnings: Warnings) -> list[Entry]:
    """Adds the objects that controllers would create, and the API server's defaults."""
    entries = with_defaults(expand_workloads(_collect(manifests, warnings), warnings), warnings)
    _refuse_shared_uids(entries)
    return entries


def decode_all(manifests: Sequence[Entry], now: datetime, warnings: Warnings) -> list[Object]:
    created = format_time(now)
    return [
        manifest.pod
        if isinstance(manifest, DumpedPod)
        else _decode(manifest, created, arrival, warnings)
        for arrival, manifest in enumerate(manifests, start=1)
        if (manifest.group, manifest.kind) in ENGINE_KINDS
    ]


def _collect(manifests: Iterable[Manifest], warnings: Warnings) -> list[Entry]:
    entries: dict[tuple[str, ...], Entry] = {}
    for manifest in manifests:
        entry = _decode_if_complete(manifest, warnings)
        # A metric has one object for each instant at which some node was measured.
        serial = str(len(entries)) if entry.kind == "MetricSamples" else ""
        key = (entry.group, entry.kind, entry.namespace, entry.name, serial)
        if (first := entries.setdefault(key, entry)) is not entry:
            raise manifest.error(f"it is defined twice, first at {first.origin.place()}")
    return list(entries.values())


def _decode_if_complete(manifest: Manifest, warnings: Warnings) -> Entry:
    """A pod that an API server has admitted needs nothing from the rest of the files."""
    if not (
        manifest.kind == "Pod" and manifest.stored and "creationTimestamp" in manifest.metadata
    ):
        return manifest
    spec = manifest.spec
    if "resourceClaims" in spec and "resourceClaimStatuses" not in manifest.status:
        return manifest
    if "priorityClassName" in spec and not spec.keys() >= {"priority", "preemptionPolicy"}:
        return manifest
    default_pod(manifest, PriorityClasses(()), warnings)
    pod = _decode(manifest, manifest.metadata["creationTimestamp"], 0, warnings)
    assert isinstance(pod, Pod)
    return DumpedPod(pod, manifest.origin.source, manifest.origin.line, manifest.origin.column)


def _warn_of_unallocated_claims(
    entries: Sequence[Entry], objects: Sequence[Object], warnings: Warnings
) -> None:
    allocated = {each.key for each in objects if isinstance(each, DeviceClaim) and each.given}
    running = (e for e in objects if isinstance(e, Pod) and e.node_name and not e.finished)
    lacking = {
        pod.uid
        for pod in running
        if any(f"{pod.namespace}/{each.claim}" not in allocated for each in pod.claims)
    }
    for each in entries if lacking else ():
        if each.kind == "Pod" and each.uid in lacking:
            problem = "it has a node, but the files lack its claim's status.allocation"
            place = f"{each.origin.place()}: {describe(each.origin)}"
            warnings.add(place, f"{problem}, so its devices count as free")


def _refuse_shared_uids(entries: Sequence[Entry]) -> None:
    by_uid: dict[str, Entry] = {}
    for pod in entries:
        if pod.kind == "Pod" and (first := by_uid.setdefault(pod.uid, pod)) is not pod:
            problem = f"it has the same uid as {first.name} at {first.origin.place()}"
            message = f"{describe(pod.origin)}: {problem}; remove one uid"
            raise pod.origin.error(message, ["metadata", "uid"])


def _decode(manifest: Manifest, now: str, arrival: int, warnings: Warnings) -> Object:
    arrives_now = "creationTimestamp" not in manifest.metadata
    manifest.metadata.setdefault("creationTimestamp", now)
    manifest.metadata.setdefault("resourceVersion", "1")
    kind = ENGINE_KINDS[manifest.group, manifest.kind]
    try:
        decoded = kind.decode(msgspec.json.encode(manifest.body))
    except DecodeError as error:
        raise InputError(f"{manifest.origin.place()}: {error}") from None
    spec = decoded.spec if isinstance(decoded, DeviceClaim) else decoded
    if isinstance(spec, ClaimSpec | Slice) and spec.problem:
        if not manifest.stored:
            raise manifest.error(spec.problem)
        warnings.add(manifest.place(), spec.problem)
    if isinstance(decoded, Selecting) and decoded.workload and not manifest.stored:
        # Its UID may be one that we made up, so a reference that was written finds it by name.
        workload = msgspec.structs.replace(decoded.workload, uid="")
        return msgspec.structs.replace(decoded, workload=workload)
    if not isinstance(decoded, Pod):
        return decoded
    if decoded.problem:
        warnings.add(manifest.place(), decoded.problem)
    # Pods without a creation time keep their file order. The others tie by name, as in a cluster.
    return msgspec.structs.replace(decoded, arrival=arrival) if arrives_now else decoded
