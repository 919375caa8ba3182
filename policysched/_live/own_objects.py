"""Reads what a member of a team may read: the pods and events of one namespace."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime

import msgspec

from policysched._explain import Departure
from policysched._kube import Client, CredentialSource, Resource, Timeouts, connect, list_pages
from policysched._live.snapshot import decoded
from policysched._model import KINDS, Object

_REASONS = ("Preempted", "GangReleased")


class _Subject(msgspec.Struct):
    namespace: str = ""
    name: str = ""


class _Event(msgspec.Struct, rename="camel"):
    involved_object: _Subject
    reason: str = ""
    message: str = ""
    event_time: datetime | None = None
    last_timestamp: datetime | None = None


async def read_pods(
    credentials: CredentialSource, namespace: str, warn: Callable[[str], None]
) -> list[Object]:
    kind = KINDS["Pod"]
    async with connect(credentials, Timeouts()) as client:
        items = [e async for e in _items(client, replace(Resource.of(kind), namespace=namespace))]
    return list(decoded(kind, items, warn))


async def read_departures(credentials: CredentialSource, namespace: str) -> list[Departure]:
    """The earliest first. With no namespace, those of all."""
    found = []
    async with connect(credentials, Timeouts()) as client:
        for reason in _REASONS:
            selector = f"involvedObject.kind=Pod,reason={reason}"
            events = Resource("", "v1", "events", namespace=namespace, fields=selector)
            async for raw in _items(client, events):
                event = msgspec.json.decode(raw, type=_Event)
                if moment := event.event_time or event.last_timestamp:
                    pod = event.involved_object
                    found.append(
                        Departure(
                            pod.namespace, pod.name, reason, event.message, moment.timestamp()
                        )
                    )
    return sorted(found, key=lambda each: each.at)


async def _items(client: Client, resource: Resource) -> AsyncIterator[msgspec.Raw]:
    async with aclosing(list_pages(client, resource)) as pages:
        async for page in pages:
            for item in page.items or ():
                yield item
