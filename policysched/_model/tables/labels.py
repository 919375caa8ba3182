"""Which pods have each label key, for the keys that are too rare to be worth a column."""

from collections import Counter
from collections.abc import Iterable, Sequence

from policysched._model.objects.selectors import Requirement
from policysched._model.sharing import Labels
from policysched._model.tables.table import Labelled

_ROWS_PER_MATCH = 128  # handling one row of a set takes about as long as this many of a column


class RareLabels:
    """A key is rare while few rows have it, so only a bounded number of keys need a column."""

    def __init__(self, items: Sequence[Labelled | None], counts: Counter[str]) -> None:
        # Both are the table's own, and are up to date when it calls.
        self._items = items
        self._counts = counts
        self._rows: dict[str, dict[str, set[int]]] = {}  # by key and value

    def add(self, row: int, labels: Labels) -> None:
        for key, value in labels.items():
            if self._counts[key] == 1:
                self._rows[key] = {value: {row}}
            elif key in self._rows:
                if self._counts[key] > self._most_rows():
                    del self._rows[key]
                else:
                    self._rows[key].setdefault(value, set()).add(row)

    def remove(self, row: int, labels: Labels) -> None:
        for key, value in labels.items():
            if (by_value := self._rows.get(key)) is not None:
                by_value[value].remove(row)
                if not by_value[value]:
                    del by_value[value]
                if not by_value:
                    del self._rows[key]

    def exceptions(self, requirement: Requirement) -> set[int] | None:
        """The rows that it judges unlike a row without the key. None if the key is common."""
        key = requirement.key
        if key not in self._counts:
            return set()
        if key not in self._rows:
            if self._counts[key] > self._most_rows() // 2:
                return None
            self._rows[key] = self._find(key)  # it was common once
        by_value = self._rows[key]
        values: Iterable[str]
        if requirement.operator in ("In", "NotIn"):
            values = requirement.values or ()
        else:
            usual = requirement.accepts(None)
            values = (value for value in by_value if requirement.accepts(value) != usual)
        return {row for value in values for row in by_value.get(value, ())}

    def _most_rows(self) -> int:
        return 16 + len(self._items) // _ROWS_PER_MATCH

    def _find(self, key: str) -> dict[str, set[int]]:
        by_value: dict[str, set[int]] = {}
        for row, item in enumerate(self._items):
            if item is not None and key in item.labels:
                by_value.setdefault(item.labels[key], set()).add(row)
        return by_value
