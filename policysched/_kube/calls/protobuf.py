"""Adds to an object's metadata, and leaves every other byte of it as it is stored.

A patch, or an update in JSON, encodes any embedded JSON afresh. If the spec is immutable, the API
server then refuses the write over a space or the order of two keys. Protobuf keeps those bytes, and
it merges a message that occurs twice, so the addition is appended and nothing need be understood.
"""

from collections.abc import Iterator, Mapping, Sequence

from policysched._kube.client import PROTOBUF, Client
from policysched._kube.errors import NoAnswerError
from policysched._model import EMPTY

_MAGIC = b"k8s\0"
_OBJECT = 2  # the field of the envelope
_METADATA = 1  # of any object
_VERSION, _ANNOTATIONS, _FINALIZERS = 6, 12, 14  # of its metadata
_KEY, _VALUE = 1, 2  # of a map's entry
_SIZED = 2  # the wire type of strings and messages


async def add_to_metadata(
    client: Client,
    path: str,
    version: str,
    finalizers: Sequence[str] = (),
    annotations: Mapping[str, str] = EMPTY,
) -> bytes:
    """It conflicts unless the object has this version. The reply is JSON."""
    added = [_field(_VERSION, version.encode())]
    added += (_field(_FINALIZERS, each.encode()) for each in finalizers)
    for key, value in annotations.items():
        entry = _field(_KEY, key.encode()) + _field(_VALUE, value.encode())
        added.append(_field(_ANNOTATIONS, entry))
    stored = await client.request("GET", path, accept=PROTOBUF)
    envelope = dict(_fields(stored[len(_MAGIC) :])) if stored.startswith(_MAGIC) else {}
    if _OBJECT not in envelope:
        raise NoAnswerError(f"the reply for {path} is not protobuf", sent=False)
    envelope[_OBJECT] += _field(_METADATA, b"".join(added))
    body = _MAGIC + b"".join(_field(*each) for each in envelope.items())
    return await client.request("PUT", path, body)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7) if value >> 7 else bytes([value])


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Of the envelope, in which each has a size."""
    while message:
        tag, message = _take_varint(message)
        size, message = _take_varint(message)
        yield tag >> 3, message[:size]
        message = message[size:]


def _take_varint(data: bytes) -> tuple[int, bytes]:
    end = next((index + 1 for index, each in enumerate(data) if not each >> 7), len(data))
    return sum((each & 0x7F) << 7 * index for index, each in enumerate(data[:end])), data[end:]
