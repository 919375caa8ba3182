"""Changes one part of an object, and leaves every other byte of it as it is stored.

A patch, or an update in JSON, encodes any embedded JSON afresh. If that is immutable, the API
server then refuses the write over a space or the order of two keys. Protobuf keeps those bytes. A
message is a list of numbered fields, so only those that change need be understood.
"""

from collections.abc import Callable, Iterable

from policysched._kube.client import PROTOBUF, Client
from policysched._kube.errors import NoAnswerError

Field = tuple[int, bytes | int]  # its number, and a string, a message or an integer
Change = Callable[[list[Field]], list[Field]]

METADATA, STATUS = 1, 3  # the fields of an object
ANNOTATIONS, FINALIZERS = 12, 14  # of its metadata
KEY, VALUE = 1, 2  # of a map's entry
_VERSION = 6  # of the metadata
_OBJECT = 2  # of the envelope
_MAGIC = b"k8s\0"
_INTEGER, _SIZED = 0, 2  # the only wire types that Kubernetes' built-in kinds use


async def update(client: Client, path: str, version: str, part: int, change: Change) -> bytes:
    """It conflicts unless the object has this version. The reply is JSON."""

    def changed(stored: list[Field]) -> list[Field]:
        # Of a string that occurs twice, the last counts.
        expecting = _within(stored, METADATA, lambda own: [*own, (_VERSION, version.encode())])
        return _within(expecting, part, change)

    reply = await client.request("GET", path, accept=PROTOBUF)
    try:
        if not reply.startswith(_MAGIC):
            raise ValueError("it does not begin as one")
        body = message(_within(fields(reply[len(_MAGIC) :]), _OBJECT, changed))
    except (ValueError, IndexError) as error:
        raise NoAnswerError(f"the reply for {path} is not protobuf: {error}", sent=False) from error
    return await client.request("PUT", path + "/status" * (part == STATUS), _MAGIC + body)


def message(parts: Iterable[Field]) -> bytes:
    return b"".join(
        _varint(number << 3 | _INTEGER) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | _SIZED) + _varint(len(value)) + value
        for number, value in parts
    )


def fields(data: bytes | int) -> list[Field]:
    if isinstance(data, int):
        raise ValueError("an integer is where a message belongs")
    found: list[Field] = []
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        value, at = _read_varint(data, at)
        if tag & 7 == _INTEGER:
            found.append((tag >> 3, value))
        elif tag & 7 == _SIZED and at + value <= len(data):
            found.append((tag >> 3, data[at : (at := at + value)]))
        else:
            raise ValueError(f"cannot read field {tag >> 3}")
    return found


def _within(parts: list[Field], number: int, change: Change) -> list[Field]:
    """With a change to the message in one field."""
    if number not in dict(parts):
        raise ValueError(f"field {number} is missing")
    return [(n, message(change(fields(value))) if n == number else value) for n, value in parts]


def _varint(value: int) -> bytes:
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7) if value >> 7 else bytes([value])


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    end = start + 1
    while data[end - 1] >> 7:
        end += 1
    return sum((each & 0x7F) << 7 * index for index, each in enumerate(data[start:end])), end
