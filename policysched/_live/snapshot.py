"""Reading a whole cluster once: into a snapshot file, or into objects for an engine."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from datetime import datetime
from http import HTTPStatus

import msgspec

from policysched._compiler import Bundle
from policysched._files import InputError
from policysched._kube import (
    Client,
    CredentialSource,
    KubeError,
    Resource,
    Timeouts,
    connect,
    discover,
    has_status,
    list_pages,
    read_configmap,
)
from policysched._live.reload.active_copy import SUFFIX, load_copy
from policysched._manifests import snapshot_header, trimmed
from policysched._model import KINDS, DecodeError, Kind, Object

Warn = Callable[[str], None]

# The engine reads priorities off pods, but a manifest given beside a snapshot names its class.
_PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", optional=True)


async def write_snapshot(
    credentials: CredentialSource,
    write: Callable[[bytes], object],
    now: datetime,
    warn: Warn,
    progress: Callable[[int], None],
) -> None:
    """Writes one object a line. An interrupted file is not valid JSON, so it cannot be misread."""
    wanted = [(kind.api_kind, _resource(kind)) for kind in KINDS.values()]
    pending = b'{"apiVersion":"v1","kind":"List","items":[\n'
    pending += msgspec.json.encode(snapshot_header(now))
    count = 0
    async with connect(credentials, Timeouts()) as client:
        for kind, resource in [("PriorityClass", _PRIORITY_CLASSES), *wanted]:
            async with aclosing(_pages(client, resource, warn)) as pages:
                async for version, items in pages:
                    objects = (trimmed(version, kind, msgspec.json.decode(raw)) for raw in items)
                    write(pending + b"".join(b",\n" + msgspec.json.encode(o) for o in objects))
                    pending, count = b"", count + len(items)
                    progress(count)
    write(b"\n]}\n")


async def read_cluster(
    credentials: CredentialSource, warn: Warn, progress: Callable[[int], None]
) -> list[Object]:
    objects: list[Object] = []
    async with connect(credentials, Timeouts()) as client:
        for kind in KINDS.values():
            async with aclosing(_pages(client, _resource(kind), warn)) as pages:
                async for _, items in pages:
                    for raw in items:
                        try:
                            objects.append(kind.decode(bytes(raw)))
                        except DecodeError as error:
                            warn(f"ignoring an object that cannot be read: {error}")
                    progress(len(objects))
    return objects


async def read_bundle_in_force(credentials: CredentialSource, namespace: str, name: str) -> Bundle:
    async with connect(credentials, Timeouts()) as client:
        copy = await read_configmap(client, namespace, name + SUFFIX)
    bundle = load_copy(copy)
    if not isinstance(bundle, Bundle):
        raise InputError(
            f"cannot read the bundle in force from ConfigMap {namespace}/{name}{SUFFIX}: {bundle}. "
            "Name the scheduler's ConfigMap with --configmap, or give --policy"
        )
    return bundle


def _resource(kind: Kind) -> Resource:
    return Resource(kind.group, kind.version, kind.plural, optional=kind.optional)


async def _pages(
    client: Client, resource: Resource, warn: Warn
) -> AsyncGenerator[tuple[str, list[msgspec.Raw]]]:
    """Each page's `apiVersion` and items. As in `run`, an optional kind may be out of reach."""
    try:
        served = await discover(client, resource) if resource.optional else resource
        if served is not None:
            version = f"{served.group}/{served.version}".removeprefix("/")
            async with aclosing(list_pages(client, served)) as pages:
                async for page in pages:
                    yield version, page.items or []
    except KubeError as error:
        if not (
            resource.optional and has_status(error, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        ):
            raise
        warn(f"carrying on without {resource}: {error}")
