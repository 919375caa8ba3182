"""An object from a manifest file, with the place where it was written."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

import msgspec

from policysched._files import (
    Document,
    FieldPath,
    InputError,
    Source,
)
from policysched._manifests.fields.check import describe
from policysched._model import Pod, WireSelector, read_selector

Body = dict[str, Any]


class Warnings:
    """One line for each problem, however many objects have it."""

    def __init__(self) -> None:
        self._first_place: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, place: str, problem: str) -> None:
        self._first_place.setdefault(problem, place)
        self._counts[problem] += 1

    def lines(self) -> list[str]:
        return [
            f"{self._first_place[problem]}: {problem}"
            + (f" ({count - 1:,} more like it)" if count > 1 else "")
            for problem, count in self._counts.items()
        ]


@dataclass(frozen=True, slots=True)
class Manifest:
    group: str
    kind: str
    body: Body
    origin: Document  # where it was written; for an object that a controller makes, its owner
    stored: bool = False  # it came from an API server, so admission has already run on it
    taken_at: datetime | None = None  # of the snapshot that it is in, if it is a sample of load

    @property
    def metadata(self) -> Body:
        metadata: Body = self.body["metadata"]
        return metadata

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def namespace(self) -> str:
        return str(self.metadata.get("namespace", ""))

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def labels(self) -> Mapping[str, str]:
        return dict(self.metadata.get("labels", {}))

    @property
    def annotations(self) -> Mapping[str, str]:
        return dict(self.metadata.get("annotations", {}))

    @property
    def spec(self) -> Body:
        spec: Body = self.body.setdefault("spec", {})
        return spec

    @property
    def status(self) -> Body:
        status: Body = self.body.setdefault("status", {})
        return status

    @property
    def controller(self) -> Body:
        owners = self.metadata.get("ownerReferences", ())
        return next((owner for owner in owners if owner.get("controller")), {})

    @property
    def phase(self) -> str:
        return str(self.status.get("phase", ""))

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.get("nodeName"))

    @property
    def is_active(self) -> bool:
        finished = self.phase in ("Succeeded", "Failed")
        return not finished and "deletionTimestamp" not in self.metadata

    def select_pods(self, candidates: Iterable["Entry"]) -> list["Entry"]:
        """The active pods of this namespace that `spec.selector` matches."""
        try:
            selector = read_selector(
                msgspec.convert(self.spec.get("selector"), WireSelector | None)
            )
        except msgspec.ValidationError as error:
            raise self.error(f"spec.selector: {error}", ["spec", "selector"]) from None
        return [
            each
            for each in candidates
            if (each.kind, each.namespace) == ("Pod", self.namespace)
            and selector is not None
            and selector.matches(each.labels)
            and each.is_active
        ]

    def place(self, path: FieldPath = ()) -> str:
        return f"{self.origin.place(path)}: {describe(self.origin)}"

    def error(self, message: str, path: FieldPath = ()) -> InputError:
        return InputError(f"{self.place(path)}: {message}")


@dataclass(frozen=True, slots=True)
class DumpedPod:
    """A pod from a cluster's dump, decoded as soon as it is read so that its manifest is freed.

    It has those properties of a `Manifest` that the controllers read.
    """

    group: ClassVar[str] = ""
    kind: ClassVar[str] = "Pod"

    pod: Pod
    source: Source
    line: int
    column: int

    @property
    def origin(self) -> Document:
        value = {"kind": self.kind, "metadata": {"name": self.name}}
        return Document(value, self.source, self.line, self.column)

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def namespace(self) -> str:
        return self.pod.namespace

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def labels(self) -> Mapping[str, str]:
        return self.pod.labels

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.pod.annotations

    @property
    def controller(self) -> Mapping[str, str]:
        owner = self.pod.owner
        if owner is None:
            return {}
        return {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}

    @property
    def phase(self) -> str:
        return self.pod.phase

    @property
    def is_bound(self) -> bool:
        return bool(self.pod.node_name)

    @property
    def is_active(self) -> bool:
        return not (self.pod.finished or self.pod.terminating)


Entry = Manifest | DumpedPod


def new_manifest(group: str, kind: str, body: Body, origin: Document, stored: bool) -> Manifest:
    manifest = Manifest(group, kind, body, origin, stored)
    if not manifest.metadata.get("uid"):
        identity = f"{group}/{kind}/{manifest.namespace}/{manifest.name}"
        manifest.metadata["uid"] = str(uuid.uuid5(uuid.NAMESPACE_URL, identity))
    return manifest
