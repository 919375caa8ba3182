"""A pod from a cluster's dump, decoded as soon as it is read so that its manifest can go."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from policysched._files import Document, Source
from policysched._model import Pod


@dataclass(frozen=True, slots=True)
class DumpedPod:
    """Answers what controllers ask about a pod, as a `Manifest` does."""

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
        return {"kind": owner.kind, "name": owner.name} if owner else {}

    @property
    def phase(self) -> str:
        return self.pod.phase

    @property
    def is_bound(self) -> bool:
        return bool(self.pod.node_name)

    @property
    def is_active(self) -> bool:
        return not (self.pod.finished or self.pod.terminating)
