"""Saves memory and time by sharing equal immutable values and recently computed results."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Protocol, TypeVar, TypeVarTuple, cast
from weakref import WeakValueDictionary

import msgspec

K = TypeVar("K", bound=Hashable)
Sources = TypeVarTuple("Sources")
V = TypeVar("V")
T = TypeVar("T")

_SMALL_BYTES = 2048
_pack = msgspec.msgpack.encode


class FrozenMap(dict[str, V]):
    """A dict that nobody changes, so that it can be hashed and shared."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash


Labels = FrozenMap[str]
Amounts = FrozenMap[int]
EMPTY: FrozenMap[Any] = FrozenMap()


class _Sharer(Protocol):
    def __call__(self, value: K, /) -> K: ...


# Returns an equal value that was seen recently, if there is one, so that only one copy is kept.
shared = cast(_Sharer, lru_cache(maxsize=8192)(lambda value: value))


def sharer_for(source: bytes) -> _Sharer:
    """For the parts of `source`. Large ones are not shared, as that would keep them alive."""
    return shared if len(source) <= _SMALL_BYTES else lambda value: value


def shared_while_in_use(read: Callable[[*Sources], T]) -> Callable[[*Sources], T]:
    """Remembers each result for just as long as some object has it, so there is no size to outgrow.

    The arguments are text or bytes, of any length, and only their digest is kept.
    """
    known: WeakValueDictionary[bytes, T] = WeakValueDictionary()

    def read_once(*sources: *Sources) -> T:
        key = blake2b(_pack(sources)).digest()
        if (found := known.get(key)) is None:
            found = known[key] = read(*sources)
        return found

    return read_once


@lru_cache(maxsize=4096)
def _map_of(items: tuple[tuple[str, Any], ...]) -> FrozenMap[Any]:
    return FrozenMap((key, shared(value)) for key, value in items)


def shared_map(mapping: Mapping[str, V] | None) -> FrozenMap[V]:
    return _map_of(tuple(mapping.items())) if mapping else EMPTY


def _empty_slot(_key: Hashable) -> list[Any]:
    return []


class Memo:
    """An LRU cache for results whose computation is known only at the call."""

    __slots__ = ("_slot", "clear")

    def __init__(self, limit: int) -> None:
        # Each key gets a list, empty until its result is known. cachetools is too slow here.
        self._slot = lru_cache(limit)(_empty_slot)
        self.clear = self._slot.cache_clear

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        slot: list[T] = self._slot(key)
        if not slot:
            slot.append(compute())
        return slot[0]
