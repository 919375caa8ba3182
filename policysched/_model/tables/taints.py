"""The nodes' taints, indexed by the tolerations that would match them."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from policysched._model.objects.constraints import Taint, Toleration, taint_number
from policysched._model.tables.columns import Index, Rows

_MAX_ROWS = 2**32  # a taint's number is its node's row, plus this for each taint before it there


class TaintIndex:
    """A taint is filed by effect, key and value, where "" is any key and None is any value."""

    def __init__(self) -> None:
        self._numbers = Index()
        self._numeric: Counter[Taint] = Counter()  # those that Gt and Lt could match

    def replace(self, row: int, old: Sequence[Taint], new: Sequence[Taint]) -> None:
        if old != new:
            for trait, number in _entries(row, old):
                self._numbers.discard(trait, number)
            for trait, number in _entries(row, new):
                self._numbers.add(trait, number)
            for taints, change in ((old, -1), (new, 1)):
                for taint in taints:
                    if taint_number(taint.value) is not None:
                        self._numeric[taint] += change
                        if not self._numeric[taint]:
                            del self._numeric[taint]

    def untolerated(self, tolerations: Iterable[Toleration], effect: str) -> Rows:
        """A node's row, once for each of its taints with this effect that nothing tolerates."""
        numbers = self._numbers.rows((effect, "", None))
        for each in tolerations:
            traits = [(effect, each.key, value) for value in self._values_matching(each)]
            matched = [self._numbers.rows(trait) for trait in traits if trait in self._numbers]
            if each.effect in ("", effect) and matched:
                numbers = np.setdiff1d(numbers, np.concatenate(matched), assume_unique=True)
        return numbers % _MAX_ROWS

    def _values_matching(self, toleration: Toleration) -> Iterable[str | None]:
        if toleration.operator in ("Gt", "Lt"):
            return {taint.value for taint in self._numeric if toleration.tolerates(taint)}
        return [None if toleration.operator == "Exists" else toleration.value]


def _entries(row: int, taints: Sequence[Taint]) -> Iterator[tuple[Hashable, int]]:
    for position, taint in enumerate(taints):
        for key, value in product(("", taint.key), (None, taint.value)):
            yield (taint.effect, key, value), position * _MAX_ROWS + row
