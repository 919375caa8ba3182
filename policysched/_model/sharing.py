"""Saves memory and time by sharing equal immutable values and recently computed results."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from threading import Lock
from typing import Any, Protocol, TypeVar, cast

from cachetools import LRUCache, cached

K = TypeVar("K", bound=Hashable)
S = TypeVar("S", str, bytes)
V = TypeVar("V")
T = TypeVar("T")

_SMALL_BYTES = 2048
_CACHE_BYTES = 2048 * _SMALL_BYTES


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


def cached_by_size(read: Callable[[S, bytes], T]) -> Callable[[S, bytes], T]:
    """An LRU cache that counts its arguments' lengths, so that large results cannot fill memory."""
    cache: LRUCache[tuple[S, bytes], tuple[T, int]] = LRUCache(_CACHE_BYTES, lambda each: each[1])

    @cached(cache, key=lambda *arguments: arguments, lock=Lock())
    def with_size(first: S, second: bytes) -> tuple[T, int]:
        return read(first, second), max(len(first) + len(second), _SMALL_BYTES)

    return lambda first, second: with_size(first, second)[0]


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
