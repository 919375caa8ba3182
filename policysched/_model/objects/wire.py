"""The parts of the API server's JSON that every kind has in common."""

from datetime import datetime
from typing import Annotated, ClassVar

from msgspec import Struct

from policysched._model.objects.schema import (
    Fields,
    InSnapshot,
    Leaf,
)

Quantities = dict[str, Annotated[str | int | float, Leaf.QUANTITY]]


class DecodeError(ValueError):
    """An object that cannot be read. The message names it and the field."""


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """Only the fields that we read; the rest are skipped while parsing. See also schema.py."""


class Constraint(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """A placement constraint. A field that we do not know might narrow it, so it is an error."""


class Owner(Struct, frozen=True, rename="camel", gc=False):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""
    controller: bool | None = None

    undecoded: ClassVar = Fields("blockOwnerDeletion")


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, Annotated[str, Leaf.PROSE]] | None = None
    owner_references: list[Owner] | None = None
    finalizers: Annotated[tuple[str, ...] | None, InSnapshot.LEFT_OUT] = None

    undecoded: ClassVar = Fields(
        "managedFields selfLink deletionGracePeriodSeconds clusterName",
        growing=True,
        generateName=Leaf.TEXT,
    )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references or () if owner.controller), None)

    @property
    def kept_annotations(self) -> dict[str, str] | None:
        """Without kubectl's copy of the whole manifest, which would double our memory."""
        if self.annotations:
            self.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        return self.annotations


class Named(Wire):
    metadata: Metadata


def seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
