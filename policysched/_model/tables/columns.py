"""Array types, and the dictionary encoding that turns strings into columns."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from policysched._model.sharing import Memo

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
Scalar = TypeVar("Scalar", bound=np.generic)

NO_ROWS: Rows = np.empty(0, np.intp)


def grown(column: NDArray[Scalar], length: int, fill: float = 0) -> NDArray[Scalar]:
    longer = np.full(length, fill, column.dtype)
    longer[: len(column)] = column
    return longer


def place_in_group(groups: Rows) -> Rows:
    """For each entry, how many equal ones come before it."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    places = np.empty(len(groups), np.intp)
    places[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return places


class Dictionary:
    """Distinct values, each with a code. It only grows, and code 0 is None: missing."""

    __slots__ = ("_codes", "_tables", "values")

    def __init__(self) -> None:
        self.values: list[Any] = [None]
        self._codes: dict[Hashable, int] = {None: 0}
        self._tables = Memo(64)

    def __len__(self) -> int:
        return len(self.values)

    def encode(self, value: Hashable) -> int:
        code = self._codes.get(value)
        if code is None:
            code = self._codes[value] = len(self.values)
            self.values.append(value)
        return code

    def find(self, value: Hashable) -> int:
        """A value's code, or -1, which no row holds."""
        return self._codes.get(value, -1)

    def table(self, key: Hashable, apply: Callable[[Any], Any], dtype: DTypeLike) -> NDArray[Any]:
        """`apply` of each value, by code. `key` stands for `apply`: no value is done twice."""
        done: list[NDArray[Any]] = self._tables.get(key, lambda: [np.empty(0, dtype)])
        if len(done[0]) < len(self.values):
            added = [apply(value) for value in self.values[len(done[0]) :]]
            done[0] = np.concatenate([done[0], np.array(added, dtype)])
        return done[0]


class Coded(NamedTuple):
    """A column of hashable values, held as codes."""

    codes: NDArray[np.integer[Any]]
    dictionary: Dictionary

    def present(self) -> Mask:
        mask: Mask = self.codes != 0
        return mask

    def among(self, values: Iterable[Hashable]) -> Mask:
        codes = [code for value in values if (code := self.dictionary.find(value)) >= 0]
        if len(codes) == 1:
            mask: Mask = self.codes == codes[0]
            return mask
        wanted = np.zeros(len(self.dictionary), np.bool_)
        wanted[codes] = True
        return wanted.take(self.codes)

    def map(self, key: Hashable, apply: Callable[[Any], Any], dtype: DTypeLike) -> NDArray[Any]:
        """`apply` of every row's value. Equal keys must mean equal functions."""
        return self.dictionary.table(key, apply, dtype).take(self.codes)

    def at(self, rows: Rows) -> "Coded":
        return Coded(self.codes.take(rows), self.dictionary)


class Index:
    """For traits that few rows have: which rows have each."""

    __slots__ = ("_arrays", "_rows")

    def __init__(self) -> None:
        self._rows: dict[Hashable, set[int]] = {}
        self._arrays: dict[Hashable, Rows] = {}

    def __contains__(self, trait: Hashable) -> bool:
        return trait in self._rows

    def add(self, trait: Hashable, row: int) -> None:
        self._rows.setdefault(trait, set()).add(row)
        self._arrays.pop(trait, None)

    def discard(self, trait: Hashable, row: int) -> None:
        rows = self._rows.get(trait)
        if rows is not None:
            rows.discard(row)
            self._arrays.pop(trait, None)
            if not rows:
                del self._rows[trait]

    def rows(self, trait: Hashable) -> Rows:
        array = self._arrays.get(trait)
        if array is None:
            rows = self._rows.get(trait)
            if rows is None:
                return NO_ROWS
            array = self._arrays[trait] = np.fromiter(rows, np.intp, len(rows))
        return array
