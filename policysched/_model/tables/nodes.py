"""The nodes as columns, and what is charged to each."""

from collections.abc import Callable, Hashable, KeysView, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from policysched._model.objects.gpus import GPU_PARTS, GPU_UNITS, MIG_GPUS, mig_tally
from policysched._model.objects.node import Node
from policysched._model.objects.remarks import Rest
from policysched._model.objects.selectors import NodeSelector, NodeTerm, Selector
from policysched._model.sharing import Memo
from policysched._model.tables.columns import Coded, Floats, Index, Mask, Rows, grown
from policysched._model.tables.table import Table, satisfying
from policysched._model.tables.taints import TaintIndex


class Ledger:
    """Python integers hold the truth, so no sum overflows or drifts; the columns follow them.

    A pod can name any number of resources, so a ledger has no columns of its own until a node
    offers the resource or a rule reads what is requested of it.
    """

    __slots__ = (
        "_charged",
        "_offered",
        "_requested",
        "allocatable",
        "free",
        "total_allocatable",
        "total_requested",
    )

    def __init__(self, size: int) -> None:
        self._offered: dict[int, int] = {}  # by row, without zeros
        self._charged: dict[int, int] = {}
        self._requested: Floats | None = None
        self.allocatable: Floats = _zeros(size, np.float64)
        self.free: NDArray[np.int64] = _zeros(size, np.int64)  # exact, and never below 0
        self.total_allocatable = 0
        self.total_requested = 0

    @property
    def requested(self) -> Floats:
        if self._requested is None:
            self._requested = np.zeros(len(self.free))
            for row, amount in self._charged.items():
                self._requested[row] = amount
        return self._requested

    @property
    def unused(self) -> bool:
        return not (self._offered or self._charged)

    def lacking(self, amount: int | Floats) -> Floats:
        """By node, how much would have to leave for this amount to fit."""
        return np.maximum(self.requested + amount - self.allocatable, 0)

    def resize(self, size: int) -> None:
        self._requested = None if self._requested is None else grown(self._requested, size)
        if self._offered:
            self.allocatable, self.free = grown(self.allocatable, size), grown(self.free, size)
        else:
            self.allocatable, self.free = _zeros(size, np.float64), _zeros(size, np.int64)

    def offer(self, row: int, amount: int) -> None:
        if not self._offered:
            self.allocatable, self.free = self.allocatable.copy(), self.free.copy()
        self.total_allocatable += amount - self._offered.pop(row, 0)
        if amount:
            self._offered[row] = amount
        self.allocatable[row] = amount
        self.free[row] = max(amount - self._charged.get(row, 0), 0)

    def charge(self, row: int, amount: int) -> None:
        self.total_requested += amount
        requested = self._charged[row] = self._charged.get(row, 0) + amount
        if not requested:
            del self._charged[row]
        if self._requested is not None:
            self._requested[row] = requested
        if offered := self._offered.get(row):
            self.free[row] = offered - requested if requested < offered else 0


@lru_cache(maxsize=8)
def _zeros(size: int, dtype: type) -> NDArray[Any]:
    """Shared by the ledgers of resources that no node offers."""
    zeros: NDArray[Any] = np.zeros(size, dtype)
    zeros.flags.writeable = False
    return zeros


T = TypeVar("T")


class NodeTable(Table[Node]):
    """A pod may arrive before its node or outlive it, so a row can have a name and no node."""

    def __init__(self) -> None:
        super().__init__()
        self.version = 0
        self.count = 0
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.present: Mask = np.zeros(0, np.bool_)
        self.images = Index()
        self.rests: dict[int, tuple[Rest, ...]] = {}  # by row, of the few that have any
        self.taints = TaintIndex()
        self._pods_in_row: list[int] = []
        self._ledgers: dict[str, Ledger] = {}
        self._empty_ledger = Ledger(0)
        self._supplied: dict[str, Floats] = {}
        self._spanning: Mapping[NodeSelector | None, int] = {}
        self._memo = Memo(512)

    def get(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.items[row]

    def put(self, node: Node) -> int:
        row = self._row_for(node.name)
        self._replace(row, node)
        return row

    def remove(self, name: str) -> int:
        row = self.row_of[name]
        self._replace(row, None)
        self._release_if_idle(row)
        return row

    def hold_row(self, name: str) -> int:
        """The row for a pod on that node, which stays the node's until `release_row`."""
        row = self._row_for(name)
        self._pods_in_row[row] += 1
        return row

    def release_row(self, row: int) -> None:
        self._pods_in_row[row] -= 1
        self._release_if_idle(row)

    def ledger(self, resource: str) -> Ledger:
        return self._ledgers.get(resource, self._empty_ledger)

    def total_gpus(self) -> float:
        amounts = (self.ledger(name).total_allocatable / unit for name, unit in GPU_UNITS.items())
        total = round(sum(amounts) + self.spanning_gpus(self.present), 6)
        return total if total % 1 else int(total)

    def reaching(self, selector: NodeSelector | None) -> Mask:
        """The nodes that can reach a device with this selector."""
        return self.matching(selector) if selector else self.present

    def have_gpus(self) -> Mask:
        own = (self.ledger(name).allocatable > 0 for name in GPU_UNITS)
        have: Mask = np.any([*own, *map(self.reaching, self._spanning)], axis=0)
        return have

    def spanning_gpus(self, among: Mask) -> float:
        """Those that are in no node's ledger, and that one of these nodes can reach."""
        return (
            sum(n for each, n in self._spanning.items() if among[self.reaching(each)].any())
            / GPU_PARTS
        )

    def span(self, parts: Mapping[NodeSelector | None, int]) -> None:
        """Replaces the GPUs that several nodes can reach."""
        if parts != self._spanning:
            self._spanning = parts
            self._changed()

    def supplied(self, resource: str) -> Floats:
        """What each node has of a resource through devices."""
        amounts = self._supplied.get(resource)
        return _zeros(self.size, np.float64) if amounts is None else amounts

    def supply(self, amounts: Mapping[str, Floats]) -> list[int]:
        """Replaces all that is `supplied`, and returns the rows that this changes."""
        changed: set[int] = set()
        for name in {*amounts, *self._supplied}:
            new = amounts.get(name, _zeros(self.size, np.float64))
            for row in np.flatnonzero(new != self.supplied(name)).tolist():
                node, ledger = self.items[row], self._open_ledger(name)
                ledger.offer(row, int(new[row]) or (node.allocatable.get(name, 0) if node else 0))
                changed.add(row)
        self._supplied = {name: each for name, each in amounts.items() if each.any()}
        if changed:
            self._changed()
        return sorted(changed)

    def offered_resources(self) -> KeysView[str]:
        """In alphabetical order."""

        def compute() -> KeysView[str]:
            names = (name for name, ledger in self._ledgers.items() if ledger.total_allocatable)
            return dict.fromkeys(sorted(names)).keys()

        return self.until_changed("offered resources", compute)

    def charge(self, row: int, amounts: Mapping[str, int], sign: int) -> None:
        for resource, amount in amounts.items():
            ledger = self._ledgers.get(resource) or self._open_ledger(resource)
            ledger.charge(row, sign * amount)
            if sign < 0 and ledger.unused:
                del self._ledgers[resource]

    def until_changed(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers what depends on the Node objects alone, until one of them changes."""
        return self._memo.get(key, compute)

    def forget_answers(self) -> None:
        """For a change in something else that `until_changed` has read."""
        self._changed()

    def name_column(self) -> Coded:
        return self.coded("name", lambda node: node.name)

    def name_ranks(self) -> Rows:
        """Each row's place in the alphabet."""
        return self.until_changed("name ranks", lambda: np.argsort(np.argsort(self.names)))

    def selected_by(self, selector: Selector) -> Mask:
        def compute() -> Mask:
            mask = self.present.copy()
            for requirement in selector.requirements:
                mask &= satisfying(self.label(requirement.key), requirement)
            return mask

        return self.until_changed(selector, compute)

    def matching_term(self, term: NodeTerm) -> Mask:
        if not term.can_match:
            return np.zeros(self.size, np.bool_)
        mask = self.selected_by(Selector(term.match_expressions))
        for requirement in term.match_fields:
            mask = mask & satisfying(self.name_column(), requirement)
        return mask

    def matching(self, selector: NodeSelector) -> Mask:
        def compute() -> Mask:
            mask = np.zeros(self.size, np.bool_)
            for term in selector.node_selector_terms:
                mask |= self.matching_term(term)
            return mask

        return self.until_changed(selector, compute)

    def _row_for(self, name: str) -> int:
        row = self.row_of.get(name)
        if row is None:
            row = self.row_of[name] = self._take_row()
            self.names[row] = name
        return row

    def _release_if_idle(self, row: int) -> None:
        if self.items[row] is None and not self._pods_in_row[row]:
            del self.row_of[self.names[row]]
            self.names[row] = ""
            self._spare_rows.append(row)

    def _open_ledger(self, resource: str) -> Ledger:
        ledger = self._ledgers.get(resource)
        if ledger is None:
            ledger = self._ledgers[resource] = Ledger(self.size)
        return ledger

    def _replace(self, row: int, node: Node | None) -> None:
        old = self.items[row]
        offered = {**node.allocatable, **mig_tally(node.allocatable)} if node else {}
        for amounts in self._supplied.values():
            amounts[row] = 0  # until it is supplied again
        for resource in {*offered, *(old.allocatable if old else ()), *self._supplied, MIG_GPUS}:
            ledger = self._open_ledger(resource)
            ledger.offer(row, offered.get(resource, 0))
            if ledger.unused:
                del self._ledgers[resource]
        for image in old.images if old else ():
            self.images.discard(image, row)
        for image in node.images if node else ():
            self.images.add(image, row)
        self.taints.replace(row, old.taints if old else (), node.taints if node else ())
        self.rests.pop(row, None)
        if node and node.rests:
            self.rests[row] = node.rests
        self.count += (node is not None) - (old is not None)
        self.present[row] = node is not None
        self._write(row, node)
        self._changed()

    def _changed(self) -> None:
        self.version += 1
        self._memo.clear()

    def _resize(self) -> None:
        super()._resize()
        added = self.size - len(self.names)
        self.names += [""] * added
        self._pods_in_row += [0] * added
        self.present = grown(self.present, self.size)
        self._supplied = {name: grown(each, self.size) for name, each in self._supplied.items()}
        for ledger in (*self._ledgers.values(), self._empty_ledger):
            ledger.resize(self.size)
        self._changed()
