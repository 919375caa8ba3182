"""The last bundles that were in force, as the ConfigMap `NAME-active` keeps them.

An annotation lists them, newest first. The newest is the copy's own data, and each earlier one is a
key of its binaryData, where 0.1.0 does not look. So damage to one of them spares the others.
"""

import gzip
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from policysched._compiler import bundle_hash
from policysched._files import MAX_CONFIGMAP_BYTES
from policysched._kube import ConfigMap
from policysched._live.reload import active_copy

ANNOTATION = "policysched.io/history"
_VERSION = 1
_MOST_BUNDLES = 10
_KEY_SUFFIX = ".json.gz"


class _Versioned(msgspec.Struct):
    version: int


class _Listed(msgspec.Struct):
    hash: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{12}\Z")]
    since: Annotated[str, msgspec.Meta(max_length=40)] | None


class _Index(_Versioned):
    bundles: list[_Listed]


@dataclass(frozen=True, slots=True)
class Revision:
    hash: str
    since: str | None  # when it last came into force; None if that was not recorded
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, files: Mapping[str, str], since: str | None) -> "Revision":
        packed = gzip.compress(msgspec.json.encode(dict(files)), compresslevel=6, mtime=0)
        return cls(bundle_hash(files), since, packed)

    def files(self) -> dict[str, str] | None:
        """None if they are damaged."""
        try:
            files = msgspec.json.decode(gzip.decompress(self.packed), type=dict[str, str])
        except (OSError, EOFError, zlib.error, msgspec.DecodeError, UnicodeError):
            return None
        return files if bundle_hash(files) == self.hash else None


def read_history(copy: ConfigMap | None) -> tuple[list[Revision], str]:
    """The bundles, starting with the one in force, and the cause if the earlier ones are lost."""
    if copy is None or not active_copy.is_readable(copy):
        return [], ""
    listed, problem = _read_index(copy)
    history = [
        Revision(each.hash, each.since, b64decode(copy.binary_data.get(_key(each.hash), "")))
        for each in listed
    ]
    if files := active_copy.policy_files(copy):
        newest = Revision.of(files, None)
        if history and history[0].hash == newest.hash:
            newest = replace(newest, since=history[0].since)
        history = with_newest(history, newest)
    return history, problem


def with_newest(history: Sequence[Revision], newest: Revision) -> list[Revision]:
    """A bundle that returns moves to the front, as a Deployment's revision does."""
    return [newest, *(each for each in history if each.hash != newest.hash)][:_MOST_BUNDLES]


def store_history(copy: ConfigMap, history: Sequence[Revision]) -> None:
    """Adds as much as fits beside the copy's data, which must be the newest bundle."""
    room = MAX_CONFIGMAP_BYTES - sum(len(text.encode()) for text in copy.data.values())
    kept = list(history[:1])
    for each in history[1:]:
        room -= len(each.packed)
        if room < 0:
            break
        kept.append(each)
        copy.binary_data[_key(each.hash)] = b64encode(each.packed).decode()
    index = _Index(_VERSION, [_Listed(each.hash, each.since) for each in kept])
    copy.metadata.annotations[ANNOTATION] = msgspec.json.encode(index).decode()


def _key(hash_: str) -> str:
    return hash_ + _KEY_SUFFIX


def _read_index(copy: ConfigMap) -> tuple[list[_Listed], str]:
    if (text := copy.metadata.annotations.get(ANNOTATION)) is None:
        return [], ""
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != _VERSION:
            return [], f"{ANNOTATION} has version {version}, and this release reads {_VERSION}"
        return msgspec.json.decode(text, type=_Index).bundles, ""
    except msgspec.DecodeError as error:
        return [], f"{ANNOTATION} is damaged: {error}"
