"""From manifest files to the objects that a watch would have delivered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from policysched.files._errors import InputError
from policysched.model._kinds import Object
from policysched.model._pod import Pod
from policysched.model._wire import DecodeError
from policysched.offline._conform import format_time
from policysched.offline._defaults import with_defaults
from policysched.offline._manifest import ENGINE_KINDS, Manifest, Warnings, read_manifests
from policysched.offline._workloads import expand_workloads


@dataclass(frozen=True, slots=True)
class LoadedCluster:
    objects: list[Object]  # in file order
    warnings: list[str]


def load_cluster(
    paths: Sequence[str], now: datetime, progress: Callable[[int], None] = lambda read: None
) -> LoadedCluster:
    """Read files, folders or `-`. Objects with no creation time are created `now`."""
    warnings = Warnings()
    manifests = with_defaults(expand_workloads(read_manifests(paths, warnings, progress)), warnings)
    _refuse_shared_uids(manifests)
    created = format_time(now)
    objects = [
        _decode(manifest, created, arrival, warnings)
        for arrival, manifest in enumerate(manifests, start=1)
        if (manifest.group, manifest.kind) in ENGINE_KINDS
    ]
    if not any(each.kind == "Node" for each in manifests):
        warnings.add(", ".join(paths), "there is no Node; add `kubectl get nodes -o yaml`")
    return LoadedCluster(objects, warnings.lines())


def _refuse_shared_uids(manifests: Sequence[Manifest]) -> None:
    by_uid: dict[str, Manifest] = {}
    for pod in manifests:
        if pod.kind == "Pod" and (first := by_uid.setdefault(pod.metadata["uid"], pod)) is not pod:
            raise pod.error(
                f"it has the same uid as {first.name} at {first.origin.place()}; remove one uid",
                ["metadata", "uid"],
            )


def _decode(manifest: Manifest, now: str, arrival: int, warnings: Warnings) -> Object:
    arrives_now = "creationTimestamp" not in manifest.metadata
    manifest.metadata.setdefault("creationTimestamp", now)
    manifest.metadata.setdefault("resourceVersion", "1")
    kind = ENGINE_KINDS[manifest.group, manifest.kind]
    try:
        decoded = kind.decode(msgspec.json.encode(manifest.body))
    except DecodeError as error:
        raise InputError(f"{manifest.origin.place()}: {error}") from None
    if not isinstance(decoded, Pod):
        return decoded
    if decoded.problem:
        warnings.add(manifest.place(), decoded.problem)
    # Pods of one creation time go by name, as they do in a cluster.
    return msgspec.structs.replace(decoded, arrival=arrival) if arrives_now else decoded
