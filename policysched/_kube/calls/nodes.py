"""Our annotations of a node: its rests, and those that keep autoscalers from removing it."""

from collections.abc import Collection
from http import HTTPStatus
from typing import Any

import msgspec

from policysched._kube.client import Client
from policysched._kube.errors import StatusError
from policysched._kube.resources import parse_reply
from policysched._model import (
    KEEPING_ANNOTATIONS,
    MARK_ANNOTATION,
    REST_ANNOTATION,
    NodeMark,
    Rests,
)


class _Manager(msgspec.Struct, rename="camel"):
    fields_v1: dict[str, Any] = {}


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str
    annotations: dict[str, str] = {}
    managed_fields: list[_Manager] = []

    def managers_of(self, annotation: str) -> set[int]:
        owned = (e.fields_v1.get("f:metadata", {}) for e in self.managed_fields)
        return {i for i, e in enumerate(owned) if f"f:{annotation}" in e.get("f:annotations", {})}


class _Node(msgspec.Struct):
    metadata: _Metadata


async def write_rests(client: Client, name: str, rests: Rests | None) -> None:
    patch = {"metadata": {"annotations": {REST_ANNOTATION: rests.encode() if rests else None}}}
    try:
        await client.request("PATCH", f"/api/v1/nodes/{name}", patch, json_merge=True)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


async def mark_node(
    client: Client, name: str, scheduler_names: Collection[str], *, is_held: bool
) -> None:
    """Leaves alone whatever somebody else has set. Conflicts if the node changes meanwhile."""
    path = f"/api/v1/nodes/{name}"
    try:
        metadata = parse_reply(await client.request("GET", path), _Node).metadata
        if changes := _changes(metadata, scheduler_names, is_held=is_held):
            patch = {"resourceVersion": metadata.resource_version, "annotations": changes}
            await client.request("PATCH", path, {"metadata": patch}, json_merge=True)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


def _changes(
    metadata: _Metadata, scheduler_names: Collection[str], *, is_held: bool
) -> dict[str, str | None]:
    found, ours = metadata.annotations, []
    if MARK_ANNOTATION in found:
        mark = NodeMark.among(found)
        if mark is None or not mark.is_by(scheduler_names):
            return {}
        writers = metadata.managers_of(MARK_ANNOTATION)
        ours = [key for key in mark.added if metadata.managers_of(key) <= writers]
    wanted: dict[str, str | None] = dict.fromkeys([MARK_ANNOTATION, *ours])
    if is_held:
        added = tuple(key for key in KEEPING_ANNOTATIONS if key in ours or key not in found)
        wanted = dict.fromkeys(added, "true")
        wanted[MARK_ANNOTATION] = NodeMark(tuple(sorted(scheduler_names)), added).encode()
    return {key: value for key, value in wanted.items() if found.get(key) != value}
