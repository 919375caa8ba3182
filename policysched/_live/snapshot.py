"""Reading a whole cluster once: into a snapshot file, or into objects for an engine."""

from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator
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
    StatusError,
    Timeouts,
    connect,
    discover,
    has_status,
    list_pages,
    read_configmap,
)
from policysched._live.feeds.availability import ESSENTIAL_KINDS
from policysched._live.load.sources import poll_once
from policysched._live.options import LoadSources
from policysched._live.reload.active_copy import SUFFIX, load_copy
from policysched._manifests import sample_manifests, snapshot_header, trimmed
from policysched._model import KINDS, DecodeError, Kind, Object, SampleRecord, UnreadKind

Warn = Callable[[str], None]

# The engine needs neither, but a manifest that is given beside a snapshot may name them.
_FOR_NEW_PODS = {
    "PriorityClass": Resource("scheduling.k8s.io", "v1", "priorityclasses", optional=True),
    "ResourceClaimTemplate": Resource(
        "resource.k8s.io", "v1", "resourceclaimtemplates", optional=True, only_version=True
    ),
}
# These go first, so that an API server that is down is one error, and not a warning for each kind.
_KINDS = sorted(KINDS.values(), key=lambda kind: kind.name not in ESSENTIAL_KINDS)


async def write_snapshot(
    credentials: CredentialSource,
    write: Callable[[bytes], object],
    now: datetime,
    load: LoadSources,
    annotations: Collection[str],
    warn: Warn,
    progress: Callable[[int], None],
) -> None:
    """Writes one object a line. An interrupted file is not valid JSON, so it cannot be misread."""
    wanted = [(kind.api_kind, Resource.of(kind)) for kind in _KINDS]
    pending = b'{"apiVersion":"v1","kind":"List","items":[\n'
    pending += msgspec.json.encode(snapshot_header(now))
    count = 0
    async with connect(credentials, Timeouts()) as client:
        for kind, resource in [*wanted, *_FOR_NEW_PODS.items()]:
            try:
                async with aclosing(_pages(client, resource)) as pages:
                    async for version, items in pages:
                        bodies = map(msgspec.json.decode, items)
                        kept = (trimmed(version, kind, body, annotations) for body in bodies)
                        write(pending + b"".join(b",\n" + msgspec.json.encode(o) for o in kept))
                        pending, count = b"", count + len(items)
                        progress(count)
            except KubeError as error:
                _carry_on_without(kind, resource, error, warn)
        samples = sample_manifests(await poll_once(client, load, warn))
    write(b"".join(b",\n" + msgspec.json.encode(each) for each in samples) + b"\n]}\n")


async def read_cluster(
    credentials: CredentialSource, warn: Warn, progress: Callable[[int], None], *, workloads: bool
) -> list[Object]:
    objects: list[Object] = []
    async with connect(credentials, Timeouts()) as client:
        for kind in (each for each in _KINDS if workloads or not each.on_demand):
            try:
                async with aclosing(_pages(client, Resource.of(kind))) as pages:
                    async for _, items in pages:
                        objects += decoded(kind, items, warn)
                        progress(len(objects))
            except KubeError as error:
                _carry_on_without(kind.name, Resource.of(kind), error, warn)
                objects.append(_unread(kind, error))
    return objects


async def read_load(
    credentials: CredentialSource, load: LoadSources, bundles: Iterable[Bundle], warn: Warn
) -> list[SampleRecord]:
    """One sample of each thing that the bundles read."""
    async with connect(credentials, Timeouts()) as client:
        return [SampleRecord.of(each) for each in await poll_once(client, load, warn, bundles)]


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


async def _pages(
    client: Client, resource: Resource
) -> AsyncGenerator[tuple[str, list[msgspec.Raw]]]:
    """Each page's `apiVersion` and items."""
    served = await discover(client, resource) if resource.optional else resource
    if served is not None:
        version = f"{served.group}/{served.version}".removeprefix("/")
        async with aclosing(list_pages(client, served)) as pages:
            async for page in pages:
                yield version, page.items or []


def decoded(kind: Kind, items: list[msgspec.Raw], warn: Warn) -> Iterator[Object]:
    for raw in items:
        try:
            yield kind.decode(bytes(raw))
        except DecodeError as error:
            warn(f"ignoring an object that cannot be read: {error}")


def _carry_on_without(kind: str, resource: Resource, error: KubeError, warn: Warn) -> None:
    """Raises the error if `run` needs the kind too, or if we have lost the API server itself."""
    was_received = isinstance(error, StatusError) or error.may_have_committed
    if kind in ESSENTIAL_KINDS or not was_received or has_status(error, HTTPStatus.UNAUTHORIZED):
        raise error
    warn(f"carrying on without {resource}: {error}")


def _unread(kind: Kind, error: KubeError) -> UnreadKind:
    return UnreadKind(kind="UnreadKind", namespace="", name=kind.name, version="", why=str(error))
