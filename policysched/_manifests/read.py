"""Reading manifest files: which kinds bear on scheduling, and how each object is named."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from policysched._files import (
    MANIFEST_SUFFIXES,
    Document,
    InputError,
    Source,
    has_suffix,
    is_folder,
    list_folder,
    list_subfolders,
    read_objects,
    read_source,
)
from policysched._manifests.fields.check import check_fields, describe, refuse_curly_quotes
from policysched._manifests.fields.shapes import TEXT_KEYS
from policysched._manifests.fields.versions import convert_to_v1
from policysched._manifests.manifest import Manifest, Warnings, new_manifest
from policysched._manifests.samples import SAMPLE_KINDS, is_sample
from policysched._manifests.snapshot import snapshot_time
from policysched._manifests.workloads.expand import CONTROLLERS
from policysched._model import KINDS, Kind

# By API group and kind, since other projects have a Job or a Service of their own.
ENGINE_KINDS: dict[tuple[str, str], Kind] = {(k.group, k.api_kind): k for k in KINDS.values()}
_IS_NAMESPACED = {
    **{key: kind.namespaced for key, kind in ENGINE_KINDS.items()},
    **dict.fromkeys(CONTROLLERS, True),
    **dict.fromkeys(SAMPLE_KINDS, False),
    ("", "LimitRange"): True,
    ("node.k8s.io", "RuntimeClass"): False,
    ("scheduling.k8s.io", "PriorityClass"): False,
    ("resource.k8s.io", "ResourceClaimTemplate"): True,
    ("resource.nvidia.com", "ComputeDomain"): True,
    ("trainer.kubeflow.org", "ClusterTrainingRuntime"): False,
    ("trainer.kubeflow.org", "TrainingRuntime"): True,
}
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
_NAME = re.compile(r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?")
_PODS_NOT_MADE = "its pods are not made up here, so only those in the files take room"
_NOT_SIMULATED = {
    "ReplicationController": _PODS_NOT_MADE,
    "ResourceQuota": "it is not enforced",
}
_IMPORT = "`policysched import` turns it into a `queue` declaration"
_QUEUES = {
    ("scheduling.volcano.sh", "Queue"): _IMPORT,
    ("scheduling.run.ai", "Queue"): _IMPORT,
    ("kueue.x-k8s.io", "ClusterQueue"): _IMPORT,
    ("kueue.x-k8s.io", "LocalQueue"): "`policysched import` turns it into a `queue by` rule",
    ("scheduling.x-k8s.io", "ElasticQuota"): _IMPORT,
    ("scheduling.sigs.k8s.io", "ElasticQuota"): _IMPORT,
}
_DUMPED_IN_EACH_NAMESPACE = {"pods", "replication-controllers"}  # by `kubectl cluster-info dump`


def read_manifests(
    sources: Sequence[str | Source], warnings: Warnings, progress: Callable[[int], None]
) -> Iterator[Manifest]:
    """The objects that bear on scheduling, in file order, each as soon as it is read."""
    read = 0
    for source, may_be_empty in _texts(sources, warnings):
        empty, taken_at = True, None
        for document in read_objects(source, TEXT_KEYS):
            empty = False
            taken_at = snapshot_time(document) or taken_at
            if manifest := as_manifest(document, warnings, read):
                yield replace(manifest, taken_at=taken_at) if is_sample(manifest) else manifest
                progress(read := read + 1)
        if empty and not may_be_empty:
            warnings.add(source.name, "there are no objects in it")


def as_manifest(
    document: Document, warnings: Warnings, serial: int, *, in_test: bool = False
) -> Manifest | None:
    """None for a kind that has no bearing on scheduling."""
    group = _group_if_wanted(document, warnings)
    return None if group is None else _manifest(group, document, warnings, serial, in_test)


def _texts(sources: Sequence[str | Source], warnings: Warnings) -> Iterator[tuple[Source, bool]]:
    """Each text, and whether it is a namespace's list in a dump, which may well be empty."""
    for source in sources:
        if isinstance(source, Source):
            yield source, False
        elif is_folder(source):
            for file in _files_in(Path(source), warnings):
                yield read_source(str(file)), file.parent != Path(source)
        else:
            yield read_source(source), False


def _files_in(folder: Path, warnings: Warnings) -> list[Path]:
    files = list_folder(folder, MANIFEST_SUFFIXES)
    if not files:
        raise InputError(f"{folder}: this folder has no .yaml, .yml or .json file of its own")
    has_nodes, namespaces = any(each.stem == "nodes" for each in files), []
    for subfolder in list_subfolders(folder):
        inner = list_folder(subfolder, MANIFEST_SUFFIXES) if has_nodes else []
        if {each.stem for each in inner} >= _DUMPED_IN_EACH_NAMESPACE:
            namespaces.append(subfolder.name)
            files += [each for each in inner if each.stem != "events"]
        elif _holds_manifests(subfolder):
            warnings.add(str(subfolder), "a subfolder is not read; name it with -f if it should be")
    if namespaces and "kube-public" not in namespaces:  # which every cluster has
        problem = "this dump lacks some namespaces and their pods; take it with --all-namespaces"
        warnings.add(str(folder), problem)
    return files


def _holds_manifests(folder: Path) -> bool:
    names = (name for _, _, files in os.walk(folder) for name in files)
    return any(has_suffix(name, MANIFEST_SUFFIXES) for name in names)


def _group_if_wanted(document: Document, warnings: Warnings) -> str | None:
    kind, api_version = document.value["kind"], str(document.value.get("apiVersion") or "")
    refuse_curly_quotes(document, kind, ("kind",))
    refuse_curly_quotes(document, api_version, ("apiVersion",))
    try:
        group = _resolve_group(kind, api_version)
    except ValueError as error:
        raise document.error(f"{describe(document)}: {error}", ["kind"]) from None
    problem = _NOT_SIMULATED.get(kind)
    if advice := _QUEUES.get((api_version.rpartition("/")[0], kind)):
        problem = f"its quotas are not applied; {advice}"
    if problem or (group is None and _has_pod_template(document.value.get("spec"))):
        warnings.add(f"{document.place()}: {describe(document)}", problem or _PODS_NOT_MADE)
    return group


def _has_pod_template(value: object) -> bool:
    if isinstance(value, dict):
        containers = value.get("containers")
        return isinstance(containers, list) or any(map(_has_pod_template, value.values()))
    return isinstance(value, list) and any(map(_has_pod_template, value))


@lru_cache(maxsize=256)
def _resolve_group(kind: str, api_version: str) -> str | None:
    if not _KIND.fullmatch(kind):
        raise ValueError(f'"{kind}" is not a kind: those have only ASCII letters and digits')
    group = api_version.rpartition("/")[0]
    homes = [home for home, name in _IS_NAMESPACED if name == kind]
    if group in homes:
        return group
    if "." in group or kind in _NOT_SIMULATED:
        return None
    homes = [home for home in homes if "." not in home] or homes  # a Job is Kubernetes' own
    if len(homes) == 1 and not api_version:
        return homes[0]
    if homes:
        wanted = " or ".join(f"{home}/..." if home else "v1" for home in homes)
        raise ValueError(f'its apiVersion must be {wanted}, not "{api_version}"')
    names = {name.lower(): name for _, name in _IS_NAMESPACED}
    if close := get_close_matches(kind.lower(), names, n=1, cutoff=0.85):
        raise ValueError(f'there is no kind "{kind}"; did you mean "{names[close[0]]}"?')
    return None


def _manifest(
    group: str, document: Document, warnings: Warnings, serial: int, in_test: bool
) -> Manifest:
    kind, written = document.value["kind"], document.value.get("metadata")
    stored = isinstance(written, dict) and "uid" in written and "resourceVersion" in written
    body = check_fields(document, stored, warnings.add, in_test=in_test)
    convert_to_v1(document, body)
    metadata = body.setdefault("metadata", {})
    if not metadata.get("name"):
        if not metadata.get("generateName"):
            raise document.error(f"this {kind} has no metadata.name")
        metadata["name"] = f"{metadata['generateName']}{serial}"
    namespace = metadata.pop("namespace", "")
    if _IS_NAMESPACED[group, kind]:
        metadata["namespace"] = namespace or "default"
    for field in () if kind == "MetricSamples" else ("name", "namespace"):  # no API server has it
        if not _NAME.fullmatch(metadata.get(field, "default")):
            warnings.add(
                f"{document.place()}: {describe(document)}",
                f'the API server would refuse its {field}: use lower-case letters, digits and "-"',
            )
    origin = replace(document, value={"kind": kind, "metadata": {"name": metadata["name"]}})
    return new_manifest(group, kind, body, origin, stored)
