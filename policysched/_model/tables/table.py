"""Objects in numbered rows, with columns that are made on first use.

A write costs the same however many columns there are. It goes at once to the columns of the
object's own labels, and any other column catches up with the written rows when it is next read.
"""

from collections import Counter
from collections.abc import Callable, Hashable, KeysView
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from policysched._model.objects.selectors import Requirement
from policysched._model.sharing import Labels
from policysched._model.tables.columns import Coded, Dictionary, Floats, Mask, grown

# The columns, besides those of labels, may number this many or hold this many cells in all.
_MAX_COLUMNS = 128
_MAX_CELLS = 2**23


class Labelled(Protocol):
    @property
    def labels(self) -> Labels: ...


Item = TypeVar("Item", bound=Labelled)


@dataclass(slots=True)
class _Column:
    values: NDArray[Any]
    read: Callable[[Any], Any]
    dictionary: Dictionary | None
    writes: int  # how many of the table's writes it has seen

    def write(self, row: int, item: object) -> None:
        if item is None:
            self.values[row] = 0
        elif self.dictionary is None:
            self.values[row] = self.read(item)
        else:
            self.values[row] = self.dictionary.encode(self.read(item))

    def is_bloated(self) -> bool:
        """Whether most of the values in its dictionary have left."""
        return self.dictionary is not None and len(self.dictionary) > 2 * len(self.values) + 256

    def coded(self) -> Coded:
        assert self.dictionary is not None
        return Coded(self.values, self.dictionary)


class Table(Generic[Item]):
    """Every column has `size` rows, some of them empty.

    Callers never write to a column, and ask for it again after the table has changed.
    """

    _code_type: ClassVar[DTypeLike] = np.intp

    def __init__(self) -> None:
        self.size = 0
        self.items: list[Item | None] = []
        self._spare_rows: list[int] = []
        self._columns: dict[Hashable, _Column] = {}
        self._label_columns: dict[str, _Column] = {}
        self._label_keys: Counter[str] = Counter()
        self._no_values = Dictionary()
        self._writes = 0
        self._written_rows: list[int] = []  # of the latest writes

    def coded(self, key: Hashable, read: Callable[[Item], Hashable]) -> Coded:
        """A column of `read(item)`, None on empty rows. Equal keys must mean equal functions."""
        return (self._caught_up(key) or self._keep(key, self._encoded(read))).coded()

    def numbers(self, key: Hashable, read: Callable[[Item], float]) -> Floats:
        """Like `coded`, with 0 on empty rows."""
        column = self._caught_up(key)
        if column is None:
            numbers = np.array([0 if item is None else read(item) for item in self.items], float)
            column = self._keep(key, _Column(numbers, read, None, self._writes))
        return column.values

    def label(self, key: str) -> Coded:
        column = self._label_columns.get(key)
        if column is None or column.is_bloated():
            if key not in self._label_keys:
                return Coded(np.zeros(self.size, self._code_type), self._no_values)
            column = self._label_columns[key] = self._encoded(lambda item: item.labels.get(key))
        return column.coded()

    def label_keys(self) -> KeysView[str]:
        """Those that some row has."""
        return self._label_keys.keys()

    def _encoded(self, read: Callable[[Item], Hashable]) -> _Column:
        dictionary = Dictionary()
        codes = [0 if item is None else dictionary.encode(read(item)) for item in self.items]
        return _Column(np.array(codes, self._code_type), read, dictionary, self._writes)

    def _caught_up(self, key: Hashable) -> _Column | None:
        column = self._columns.get(key)
        if column is not None and column.writes != self._writes:
            for row in set(self._written_rows[column.writes - self._writes :]):
                column.write(row, self.items[row])
            column.writes = self._writes
            if column.is_bloated():
                del self._columns[key]
                return None
        return column

    def _keep(self, key: Hashable, column: _Column) -> _Column:
        if len(self._columns) >= max(_MAX_COLUMNS, _MAX_CELLS // max(self.size, 1024)):
            del self._columns[min(self._columns, key=lambda each: self._columns[each].writes)]
        self._columns[key] = column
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
        for column in (*self._columns.values(), *self._label_columns.values()):
            column.values = grown(column.values, self.size)

    def _write(self, row: int, item: Item | None) -> None:
        old = self.items[row]
        self.items[row] = item
        if old is None or item is None or old.labels is not item.labels:
            self._write_labels(row, old, item)
        self._writes += 1
        self._written_rows.append(row)
        if len(self._written_rows) > 2 * self._memory():
            self._forget_old_writes()

    def _write_labels(self, row: int, old: Item | None, new: Item | None) -> None:
        counts, columns = self._label_keys, self._label_columns
        before, after = old.labels if old else (), new.labels if new else ()
        for key in before:
            if key in columns:
                columns[key].values[row] = 0
        for key in after:
            counts[key] += 1
            if key in columns:
                columns[key].write(row, new)
        for key in before:
            counts[key] -= 1
            if not counts[key]:
                del counts[key]
                columns.pop(key, None)

    def _memory(self) -> int:
        """How many writes a column can always catch up with."""
        return self.size + 256

    def _forget_old_writes(self) -> None:
        """Drops the columns that have gone unread for so long that they are as quickly remade."""
        del self._written_rows[: -self._memory()]
        oldest = self._writes - self._memory()
        self._columns = {key: each for key, each in self._columns.items() if each.writes >= oldest}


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
