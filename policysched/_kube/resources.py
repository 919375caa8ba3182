"""Collections of objects: where they are served, and how to list them."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from policysched._kube.client import Client
from policysched._kube.errors import NoAnswerError, StatusError
from policysched._model import Kind

_PAGE_SIZE = 500
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Resource:
    group: str
    version: str
    plural: str
    namespace: str = ""  # empty for all
    name: str = ""  # empty for all
    optional: bool = False  # its CRD may be absent, or serve another version
    only_version: bool = False  # any other counts as absent
    fields: str = ""  # a field selector
    labels: str = ""  # a label selector

    @classmethod
    def of(cls, kind: Kind) -> "Resource":
        return cls(kind.group, kind.version, kind.plural, "", "", kind.optional, kind.only_version)

    def path(self, **query: str | int) -> str:
        if self.name or self.fields:
            query["fieldSelector"] = self.fields or f"metadata.name={self.name}"
        if self.labels:
            query["labelSelector"] = self.labels
        return f"{self._collection()}?{urlencode(query)}"

    def object_path(self) -> str:
        return f"{self._collection()}/{self.name}"

    def _collection(self) -> str:
        root = f"/apis/{self.group}" if self.group else "/api"
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"{root}/{self.version}{scope}/{self.plural}"

    def __str__(self) -> str:
        plural = f"{self.plural}.{self.group}" if self.group else self.plural
        return f"{plural} {self.namespace}/{self.name}" if self.name else plural


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(msgspec.Struct):
    metadata: Metadata


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Version(msgspec.Struct):
    version: str


class _Group(msgspec.Struct):
    versions: list[_Version]


class _Named(msgspec.Struct):
    name: str


class _Served(msgspec.Struct):
    resources: list[_Named]


def parse_reply(body: bytes, shape: type[_T]) -> _T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NoAnswerError(f"the reply is not a Kubernetes API's: {error}", sent=True) from error


def metadata_of(raw: bytes) -> Metadata:
    return parse_reply(raw, _Identified).metadata


async def list_pages(client: Client, resource: Resource) -> AsyncGenerator[Page]:
    """One consistent snapshot. The next page is on its way while the caller reads this one."""

    async def fetch(token: str) -> Page:
        path = resource.path(limit=_PAGE_SIZE, **{"continue": token})
        return parse_reply(await client.request("GET", path), Page)

    page = await fetch("")
    while page.metadata.next_page:
        following = asyncio.create_task(fetch(page.metadata.next_page))
        try:
            await asyncio.sleep(0)
            yield page
            page = await following
        finally:
            following.cancel()
    yield page


async def current_version(client: Client, resource: Resource) -> str:
    page = parse_reply(await client.request("GET", resource.path(limit=1)), Page)
    return page.metadata.resource_version


async def discover(client: Client, resource: Resource) -> Resource | None:
    """The resource in a version that the cluster serves, preferably the one asked for."""
    root = f"/apis/{resource.group}"
    try:
        group = parse_reply(await client.request("GET", root), _Group)
        versions = [entry.version for entry in group.versions]
        if resource.only_version:
            versions = [each for each in versions if each == resource.version]
        for version in sorted(versions, key=lambda version: version != resource.version):
            served = parse_reply(await client.request("GET", f"{root}/{version}"), _Served)
            if any(entry.name == resource.plural for entry in served.resources):
                return replace(resource, version=version)
    except StatusError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    return None
