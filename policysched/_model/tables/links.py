"""A many-to-many relation as two columns, changed one owner at a time."""

from collections.abc import Hashable, Iterable

import numpy as np

from policysched._model.tables.columns import NO_ROWS, Coded, Dictionary, Rows, grown


class Links:
    """Each link joins a number, usually a row of some table, to a value."""

    def __init__(self) -> None:
        self._numbers = NO_ROWS
        self._codes = NO_ROWS  # 0 in a spare slot
        self._dictionary = Dictionary()
        self._slots: dict[Hashable, list[int]] = {}
        self._spare: list[int] = []
        self._borrowed = 0  # the most values that `translate` has brought in

    def __bool__(self) -> bool:
        return bool(self._slots)

    def add(self, owner: Hashable, number: int, values: Iterable[Hashable]) -> None:
        self._shed_unused_values()
        for value in values:
            if not self._spare:
                size = len(self._codes)
                larger = size + max(16, size // 8)
                self._numbers = grown(self._numbers, larger)
                self._codes = grown(self._codes, larger)
                self._spare.extend(reversed(range(size, larger)))
            slot = self._spare.pop()
            self._numbers[slot], self._codes[slot] = number, self._dictionary.encode(value)
            self._slots.setdefault(owner, []).append(slot)

    def discard(self, owner: Hashable) -> None:
        for slot in self._slots.pop(owner, ()):
            self._codes[slot] = 0
            self._spare.append(slot)

    def columns(self) -> tuple[Rows, Coded]:
        used = np.flatnonzero(self._codes)
        return self._numbers.take(used), Coded(self._codes.take(used), self._dictionary)

    def translate(self, column: Coded) -> Rows:
        """Another table's column in these links' codes. Call it before `columns`."""
        self._borrowed = max(self._borrowed, len(column.dictionary))
        self._shed_unused_values()
        return column.map(self._dictionary, self._dictionary.encode, np.intp)

    def _shed_unused_values(self) -> None:
        if len(self._dictionary) > 2 * (len(self._codes) + self._borrowed) + 256:
            values, self._dictionary = self._dictionary.values, Dictionary()
            codes = [self._dictionary.encode(values[code]) for code in self._codes.tolist()]
            self._codes = np.array(codes, np.intp)
