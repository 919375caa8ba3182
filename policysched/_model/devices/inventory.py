"""The devices of every complete and valid pool, as columns."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from policysched._model.devices.cel import Selector, SelectorError
from policysched._model.devices.slices import Device, DeviceId, Slice
from policysched._model.objects.gpus import GPU_PARTS, parts_of_profile
from policysched._model.sharing import Memo
from policysched._model.tables.columns import NO_ROWS, Floats, Mask, Rows, grown
from policysched._model.tables.nodes import NodeTable
from policysched._model.tables.table import Table

T = TypeVar("T")
Pool = tuple[str, str]  # a driver and a name
SEVERAL_NODES = -1  # in place of a node's row

_MOST_SELECTOR_COST = 2e7  # over all distinct devices; some seconds of the slowest selectors
_MOST_SELECTORS = 2048  # that are remembered, each with a byte for every distinct device
_UNKNOWN, _FAILED, _NO_ANSWERS = -1, -2, np.zeros(0, np.int8)


class Counters(NamedTuple):
    """What partitions draw on. `devices`, `counters` and `amounts` have an entry for each draw."""

    totals: Floats
    devices: Rows
    counters: Rows
    amounts: Floats
    of_device: dict[int, list[tuple[int, int]]]


class Inventory(Table[Device]):
    """A device on one node holds that node's row, as a pod does."""

    def __init__(self, nodes: NodeTable) -> None:
        super().__init__()
        self.version = 0
        self.row_of: dict[DeviceId, int] = {}
        self.node_rows: Rows = NO_ROWS
        self.ranks: Rows = NO_ROWS  # within its pool, in the order of the slices
        self.unusable: dict[Pool, tuple[str, frozenset[str]]] = {}  # why, and its slices' nodes
        self.published: set[DeviceId] = set()  # anew, until the reader clears it
        self._nodes = nodes
        self._slices: dict[Pool, dict[str, Slice]] = {}
        self._rows: dict[Pool, list[int]] = {}
        self._totals: dict[Pool, dict[tuple[str, str], int]] = {}
        self._stale: dict[Pool, None] = {}
        self._memo = Memo(512)
        self._selectors = Memo(_MOST_SELECTORS)
        self._answers = Memo(_MOST_SELECTORS)

    def device(self, row: int) -> Device:
        device = self.items[row]
        assert device is not None
        return device

    def file(self, piece: Slice, *, present: bool) -> None:
        pool = piece.driver, piece.pool
        if present:
            self._slices.setdefault(pool, {})[piece.name] = piece
        else:
            del self._slices[pool][piece.name]
        self._stale[pool] = None

    def refresh(self) -> None:
        """Put off until it is needed, so that a pool of many slices is gone through once."""
        if self._stale:
            for pool in self._stale:
                self._rebuild(pool)
            self._stale.clear()
            self.forget()

    def forget(self) -> None:
        self.version += 1
        self._memo.clear()

    def until_changed(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers what depends on the devices, their classes, taint rules and the nodes."""
        return self._memo.get((key, self._nodes.version), compute)

    def present(self) -> Mask:
        return self.numbers("present", lambda _: 1) > 0

    def capacity(self, name: str) -> Floats:
        """NaN where a device has none of that name."""

        def read(device: Device) -> float:
            found = device.traits.capacities.get(name)
            return np.nan if found is None else found.value

        return self.numbers(("capacity", name), read)

    def counters(self) -> Counters:
        def compute() -> Counters:
            named = [(pool, *key) for pool, own in self._totals.items() for key in own]
            index = {key: position for position, key in enumerate(named)}
            of_device = {
                row: [(index[pool, group, name], amount) for group, name, amount in draws]
                for pool in self._totals
                for row in self._rows[pool]
                if (draws := self.device(row).counters)
            }
            table = [(row, *draw) for row, draws in of_device.items() for draw in draws]
            devices, counters, amounts = np.array(table, np.float64).reshape(-1, 3).T
            totals = np.array(
                [each for own in self._totals.values() for each in own.values()], float
            )
            return Counters(
                totals, devices.astype(np.intp), counters.astype(np.intp), amounts, of_device
            )

        return self._memo.get("counters", compute)

    def cards(self) -> tuple[Rows, Rows]:
        """Numbers the counter sets, which stand for cards: by counter, and by device.

        A device that is no partition has a negative number of its own.
        """

        def compute() -> tuple[Rows, Rows]:
            numbers: dict[tuple[Pool, str], int] = {}
            named = [(pool, group) for pool, own in self._totals.items() for group, _ in own]
            sets = np.array([numbers.setdefault(each, len(numbers)) for each in named], np.intp)
            draws, cards = self.counters(), -1 - np.arange(self.size)
            is_part = self.weights().take(draws.devices) < 1
            np.maximum.at(cards, draws.devices[is_part], sets.take(draws.counters[is_part]))
            return sets, cards

        return self._memo.get("cards", compute)

    def weights(self) -> Floats:
        """The part of a whole device that each is: less than 1 for a partition."""

        def compute() -> Floats:
            totals, devices, counters, amounts, _ = self.counters()
            # A partition takes all of each memory slice that it has, so the mean says more.
            sums = np.bincount(devices, amounts / np.maximum(totals[counters], 1), self.size)
            widths = self.numbers("counters beside", self._counters_beside)
            drawn = np.where(widths > 0, np.minimum(sums / np.maximum(widths, 1), 1), 1.0)
            named = self.numbers("profile", _part_by_profile)
            return np.where(named > 0, named, drawn)

        return self._memo.get("weights", compute)

    def selected(self, expressions: Sequence[str], among: Mask) -> tuple[Mask, Mask]:
        """The devices that pass them all, and those on which one fails.

        Each selector sees only what those before it passed. Raises `SelectorError` for one that
        cannot be evaluated at all.
        """
        failed = np.zeros_like(among)
        for expression in expressions:
            try:
                answers = self._answers_of(expression, among)
            except SelectorError as error:
                raise SelectorError(f"{_quoted(expression)}: {error}") from None
            failed |= among & (answers == _FAILED)
            among = among & (answers == 1)
        return among, failed

    def failure(self, expressions: Sequence[str], row: int) -> tuple[str, str]:
        """The selector that fails on this device, and why. Both are empty if none does."""
        for expression in expressions:
            try:
                if not self._selector(expression).matches(self.device(row).traits):
                    break
            except SelectorError as error:
                return _quoted(expression), str(error)
        return "", ""

    def _selector(self, expression: str) -> Selector:
        return self._selectors.get(expression, lambda: Selector(expression))

    def _answers_of(self, expression: str, among: Mask) -> NDArray[np.int8]:
        traits = self.coded("traits", lambda each: each.traits)
        selector = self._selector(expression)
        known = self._answers.get((selector, traits.dictionary), lambda: [_NO_ANSWERS])
        answers = known[0] = grown(known[0], len(traits.dictionary), _UNKNOWN)
        codes = np.unique(traits.codes[among & (answers.take(traits.codes) == _UNKNOWN)])
        alike: dict[object, list[int]] = {}
        for code in codes.tolist():
            alike.setdefault(selector.relevant(traits.dictionary.values[code]), []).append(code)
        if len(alike) * selector.cost > _MOST_SELECTOR_COST:
            raise SelectorError(f"it could cost too much on {len(alike):,} distinct devices")
        for own in alike.values():
            try:
                answers[own] = selector.matches(traits.dictionary.values[own[0]])
            except SelectorError:
                answers[own] = _FAILED
        return answers.take(traits.codes)

    def _counters_beside(self, device: Device) -> int:
        groups = {group for group, _, _ in device.counters}
        return sum(group in groups for group, _ in self._totals.get(device.id[:2], ()))

    def _rebuild(self, pool: Pool) -> None:
        for row in self._rows.pop(pool, ()):
            del self.row_of[self.device(row).id]
            if self.node_rows[row] != SEVERAL_NODES:
                self._nodes.release_row(int(self.node_rows[row]))
            self._write(row, None)
            self._spare_rows.append(row)
        self._totals.pop(pool, None)
        self.unusable.pop(pool, None)
        if not self._slices.get(pool):
            self._slices.pop(pool, None)
            return
        latest = max(each.generation for each in self._slices[pool].values())
        pieces = [e for _, e in sorted(self._slices[pool].items()) if e.generation == latest]
        if problem := next(_problems(pieces), ""):
            self.unusable[pool] = problem, frozenset(each.node for each in pieces)
            return
        if totals := {(g, name): amount for each in pieces for g, name, amount in each.counters}:
            self._totals[pool] = totals
        devices = (device for each in pieces for device in each.devices)
        self._rows[pool] = [self._add(device, rank) for rank, device in enumerate(devices)]

    def _add(self, device: Device, rank: int) -> int:
        row = self.row_of[device.id] = self._take_row()
        self.node_rows[row] = self._nodes.hold_row(device.node) if device.node else SEVERAL_NODES
        self.ranks[row] = rank
        self.published.add(device.id)
        self._write(row, device)
        return row

    def _resize(self) -> None:
        super()._resize()
        self.node_rows, self.ranks = grown(self.node_rows, self.size), grown(self.ranks, self.size)


def _quoted(expression: str) -> str:
    return f"selector `{' '.join(expression.split())[:200]}`"


def _part_by_profile(device: Device) -> float:
    """So that a MIG instance counts as it would from the device plugin."""
    _, profile = device.traits.attribute("profile") or ("", "")
    return parts_of_profile(str(profile)) / GPU_PARTS


def _problems(pieces: Sequence[Slice]) -> Iterator[str]:
    yield from (f"slice {each.name}: {each.problem}" for each in pieces if each.problem)
    if any(each.count != len(pieces) for each in pieces):
        yield f"it has {len(pieces)} of its {max(each.count for each in pieces)} slices"
    devices = [device for each in pieces for device in each.devices]
    if len({each.id for each in devices}) < len(devices):
        yield "two of its devices have one name"
    declared = [counter[:2] for each in pieces for counter in each.counters]
    if len(known := set(declared)) < len(declared):
        yield "two of its counter sets have one name"
    if any(draw[:2] not in known for each in devices for draw in each.counters):
        yield "a device consumes a counter that no slice declares"
