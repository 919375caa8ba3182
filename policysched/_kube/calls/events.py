"""Events, as `kubectl describe` shows them."""

import itertools
import socket
import time
from http import HTTPStatus
from typing import Literal

import msgspec

from policysched._escaping import inert
from policysched._kube.calls.timestamps import api_micro_time
from policysched._kube.client import Client
from policysched._kube.errors import StatusError

_CONTROLLER = "policysched"
_INSTANCE = f"{_CONTROLLER}-{socket.gethostname()}"[:128]
_NOTE_BYTES = 1024
_NAME_PREFIX_LENGTH = 230
_serial_numbers = itertools.count(time.time_ns())


class ObjectReference(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    kind: str
    namespace: str
    name: str
    uid: str
    api_version: str = "v1"


class Event(msgspec.Struct, frozen=True, gc=False):
    """`serial` fixes the object's name, so that a retried write cannot create a second event."""

    subject: ObjectReference
    type: Literal["Normal", "Warning"]
    reason: str
    action: str
    note: str
    happened: float = msgspec.field(default_factory=time.time)
    serial: int = msgspec.field(default_factory=_serial_numbers.__next__)


def shorten(text: str, most_bytes: int) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) <= most_bytes:
        return encoded.decode()
    return encoded[: most_bytes - 4].decode(errors="ignore") + " ..."


async def create_event(client: Client, event: Event) -> None:
    subject = event.subject
    prefix = subject.name[:_NAME_PREFIX_LENGTH].rstrip(".-")
    body = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{prefix}.{event.serial:x}"},
        "regarding": subject,
        "eventTime": api_micro_time(event.happened),
        "reportingController": _CONTROLLER,
        "reportingInstance": _INSTANCE,
        "type": event.type,
        "reason": event.reason,
        "action": event.action,
        "note": shorten(inert(event.note), _NOTE_BYTES),
    }
    path = f"/apis/events.k8s.io/v1/namespaces/{subject.namespace or 'default'}/events"
    try:
        await client.request("POST", path, body)
    except StatusError as error:
        # An earlier try got through, or the namespace has gone and the subject with it.
        if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise
