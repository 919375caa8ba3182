"""Objects in numbered rows, with columns that are made on first use and then kept up to date."""

from collections import Counter
from collections.abc import Callable, Hashable, KeysView
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from cachetools import Cache, LRUCache
from numpy.typing import DTypeLike, NDArray

from policysched._model.objects.selectors import Requirement
from policysched._model.sharing import Labels
from policysched._model.tables.columns import Coded, Dictionary, Floats, Mask, grown

_MAX_COLUMNS = 128


class _Labelled(Protocol):
    @property
    def labels(self) -> Labels: ...


Item = TypeVar("Item", bound=_Labelled)


class _Column(NamedTuple):
    values: NDArray[Any]
    read: Callable[[Any], Any]
    dictionary: Dictionary | None


class Table(Generic[Item]):
    """Every column has `size` rows, some of them empty. Callers never write to a column."""

    _code_type: ClassVar[DTypeLike] = np.intp

    def __init__(self) -> None:
        self.size = 0
        self.items: list[Item | None] = []
        self._spare_rows: list[int] = []
        self._columns: LRUCache[Hashable, _Column] = LRUCache(_MAX_COLUMNS)
        self._label_keys: Counter[str] = Counter()

    def coded(self, key: Hashable, read: Callable[[Item], Hashable]) -> Coded:
        """A column of `read(item)`, None on empty rows. Equal keys must mean equal functions."""

        def build() -> _Column:
            dictionary = Dictionary()
            codes = [0 if item is None else dictionary.encode(read(item)) for item in self.items]
            return _Column(np.array(codes, self._code_type), read, dictionary)

        column = self._column(key, build)
        assert column.dictionary is not None
        return Coded(column.values, column.dictionary)

    def numbers(self, key: Hashable, read: Callable[[Item], float]) -> Floats:
        """Like `coded`, with 0 on empty rows."""

        def build() -> _Column:
            numbers = [0 if item is None else read(item) for item in self.items]
            return _Column(np.array(numbers, np.float64), read, None)

        return self._column(key, build).values

    def label(self, key: str) -> Coded:
        if key not in self._label_keys:
            return self.coded("no label", lambda _: None)
        return self.coded(("label", key), lambda item: item.labels.get(key))

    def label_keys(self) -> KeysView[str]:
        """Those that some row has."""
        return self._label_keys.keys()

    def _column(self, key: Hashable, build: Callable[[], _Column]) -> _Column:
        try:
            return self._columns[key]
        except KeyError:
            column = self._columns[key] = build()
            return column

    def _take_row(self) -> int:
        if not self._spare_rows:
            old_size = self.size
            self.size += self._growth()
            self.items.extend([None] * (self.size - old_size))
            self._spare_rows.extend(reversed(range(old_size, self.size)))
            self._resize()
        return self._spare_rows.pop()

    def _growth(self) -> int:
        # Small steps, since every decision pays for the empty rows too.
        return max(16, self.size // 8)

    def _resize(self) -> None:
        for key, column in list(self._columns.items()):
            self._columns[key] = column._replace(values=grown(column.values, self.size))

    def _write(self, row: int, item: Item | None) -> None:
        old = self.items[row]
        self.items[row] = item
        if old is None or item is None or old.labels is not item.labels:
            self._count_label_keys(old, item)
        for key in list(self._columns):
            # The base class reads a column without marking it as recently used.
            values, read, dictionary = Cache.__getitem__(self._columns, key)
            if item is None:
                values[row] = 0
            elif dictionary is None:
                values[row] = read(item)
            elif len(dictionary) > 2 * self.size + 256:
                del self._columns[key]  # most of its values have left; rebuilt on next use
            else:
                values[row] = dictionary.encode(read(item))

    def _count_label_keys(self, old: Item | None, new: Item | None) -> None:
        counts = self._label_keys
        for key in new.labels if new else ():
            counts[key] += 1
        for key in old.labels if old else ():
            counts[key] -= 1
            if not counts[key]:
                del counts[key]
                self._columns.pop(("label", key), None)


def satisfying(column: Coded, requirement: Requirement) -> Mask:
    match requirement.operator:
        case "In":
            return column.among(requirement.values or ())
        case "NotIn":
            return ~column.among(requirement.values or ())
        case "Exists":
            return column.present()
        case "DoesNotExist":
            return ~column.present()
    return column.map(requirement, requirement.accepts, np.bool_)
