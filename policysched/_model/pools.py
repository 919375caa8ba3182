"""Pools: named sets of nodes, such as those with one model of GPU."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from policysched._model.sharing import EMPTY
from policysched._model.tables.columns import Coded, Dictionary, Mask
from policysched._model.tables.nodes import NodeTable

PoolTests = Mapping[str, Callable[[], Mask | bool]]  # by name: the nodes that each would take


class Pools:
    """A node is in the first pool that takes it. None stands for the nodes that are in no pool."""

    def __init__(self, nodes: NodeTable) -> None:
        self.names: tuple[str, ...] = ()
        self._nodes = nodes
        self._tests: PoolTests = EMPTY
        self._dictionary = Dictionary()

    def declare(self, tests: PoolTests) -> None:
        self.names, self._tests, self._dictionary = tuple(tests), tests, Dictionary()
        self._nodes.forget_answers()

    def column(self) -> Coded:
        return self._nodes.until_changed(self, self._classify)

    def of(self, node: str) -> str | None:
        if not self.names or (row := self._nodes.row_of.get(node)) is None:
            return None
        name: str | None = self._dictionary.values[self.column().codes[row]]
        return name

    def nodes_in(self, pools: Collection[str | None]) -> Mask:
        key = (self, frozenset(pools))
        return self._nodes.until_changed(key, lambda: self.column().among(pools))

    def _classify(self) -> Coded:
        codes, is_left = np.zeros(self._nodes.size, np.intp), self._nodes.present.copy()
        for name, test in self._tests.items():
            codes[is_left & test()] = self._dictionary.encode(name)
            is_left &= codes == 0
        return Coded(codes, self._dictionary)
