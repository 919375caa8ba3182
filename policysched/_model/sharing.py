"""Saves memory and time by sharing equal immutable values and recently computed results."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, Protocol, TypeVar, cast

from cachetools import Cache, LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")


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


@lru_cache(maxsize=4096)
def _map_of(items: tuple[tuple[str, Any], ...]) -> FrozenMap[Any]:
    return FrozenMap((key, shared(value)) for key, value in items)


def shared_map(mapping: Mapping[str, V] | None) -> FrozenMap[V]:
    return _map_of(tuple(mapping.items())) if mapping else EMPTY


class Memo:
    """An LRU cache that computes what it lacks."""

    __slots__ = ("_results",)

    def __init__(self, limit: int) -> None:
        self._results: LRUCache[Hashable, Any] = LRUCache(limit)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        try:
            result: T = self._results[key]
        except KeyError:
            result = self._results[key] = compute()
        return result

    def put(self, key: Hashable, result: object) -> None:
        self._results[key] = result

    def items(self) -> list[tuple[Hashable, Any]]:
        """Unlike the cache's own `items`, this does not count as using them."""
        return [(key, Cache.__getitem__(self._results, key)) for key in self._results]

    def discard(self, key: Hashable) -> None:
        self._results.pop(key, None)

    def clear(self) -> None:
        self._results.clear()
