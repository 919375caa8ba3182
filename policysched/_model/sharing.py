"""Immutable values that many objects share, and the bounded cache used everywhere else."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, Protocol, TypeVar, cast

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


# The first of the recently seen values that equal this one.
shared = cast(_Sharer, lru_cache(maxsize=8192)(lambda value: value))


@lru_cache(maxsize=4096)
def _map_of(items: tuple[tuple[str, Any], ...]) -> FrozenMap[Any]:
    return FrozenMap((key, shared(value)) for key, value in items)


def shared_map(mapping: Mapping[str, V] | None) -> FrozenMap[V]:
    return _map_of(tuple(mapping.items())) if mapping else EMPTY


class Memo:
    """Remembers the most recently used results, up to a limit."""

    __slots__ = ("_limit", "_results")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._results: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        try:
            result: T = self._results[key]
        except KeyError:
            result = self._results[key] = compute()
            if len(self._results) > self._limit:
                self._results.popitem(last=False)
        else:
            self._results.move_to_end(key)
        return result

    def put(self, key: Hashable, result: object) -> None:
        self.discard(key)
        self.get(key, lambda: result)

    def items(self) -> list[tuple[Hashable, Any]]:
        return list(self._results.items())

    def discard(self, key: Hashable) -> None:
        self._results.pop(key, None)

    def clear(self) -> None:
        self._results.clear()
