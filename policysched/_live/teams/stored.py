"""The ConfigMap `NAME-queues` of a namespace. Shards may share it, so it has a key for each."""

from collections.abc import Callable, Collection
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from policysched._kube import (
    Client,
    ConfigMap,
    CredentialSource,
    Resource,
    Timeouts,
    connect,
    list_pages,
    parse_reply,
)
from policysched._output.queues import Queue

SUFFIX = "-queues"
LABEL = "policysched.io/queues"
_VERSION = 1
_ABANDONED = timedelta(hours=1)  # so much older than another shard's


class _Versioned(msgspec.Struct, rename="camel", kw_only=True):
    version: int = _VERSION


class TeamView(_Versioned):
    scheduler_names: list[str]
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    queues: list[Queue]
    jobs_left_out: int


def views_in(configmap: ConfigMap, warn: Callable[[str], None]) -> list[TeamView]:
    place, views = f"{configmap.metadata.namespace}/{configmap.metadata.name}", []
    for key, text in configmap.data.items():
        try:
            if (found := msgspec.json.decode(text, type=_Versioned).version) == _VERSION:
                views.append(msgspec.json.decode(text, type=TeamView))
                continue
            problem = f"it has version {found}, and this release reads version {_VERSION}"
        except msgspec.DecodeError as error:
            problem = f"it is damaged: {error}"
        warn(f"ignoring {key} in ConfigMap {place}: {problem}")
    return views


async def read_team_views(
    credentials: CredentialSource,
    namespace: str,
    scheduler_names: Collection[str],
    warn: Callable[[str], None],
) -> list[TeamView]:
    """Of these schedulers, or all. The label spares a team from knowing how each was installed."""
    async with connect(credentials, Timeouts()) as client:
        found = await _list(client, Resource("", "v1", "configmaps", namespace, labels=LABEL))
    views = [view for each in found for view in views_in(each, warn)]
    if scheduler_names:
        views = [e for e in views if not set(e.scheduler_names).isdisjoint(scheduler_names)]
    return [each for each in views if max(e.at for e in views) - each.at < _ABANDONED]


async def in_all_namespaces(client: Client, name: str) -> list[ConfigMap]:
    return await _list(client, Resource("", "v1", "configmaps", name=name))


async def _list(client: Client, resource: Resource) -> list[ConfigMap]:
    async with aclosing(list_pages(client, resource)) as pages:
        return [parse_reply(bytes(e), ConfigMap) async for page in pages for e in page.items or ()]
