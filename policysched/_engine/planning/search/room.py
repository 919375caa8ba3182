"""How many of some members each domain could take, and which domain suits them best."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.placement.ranking import values_at
from policysched._engine.planning.search.classes import MemberClass
from policysched._model import Coded, Floats, Mask, Rows, Tally, View
from policysched._plugins import shared_slots

Counts = Mapping[MemberClass, int]
Slots = Mapping[MemberClass, Floats]


class Room:
    """Its answers go by the code of a label's value, and are upper bounds."""

    def __init__(self, placer: Placer, counts: Counts, view: View, slots: Slots) -> None:
        self._placer = placer
        self.counts = counts
        self.view = view
        self.slots = slots
        self._known_ranks: dict[MemberClass, Rows] = {}

    @classmethod
    def of(cls, placer: Placer, counts: Counts, view: View, among: Mask | None = None) -> "Room":
        return cls(placer, counts, view, {each: each.slots(placer, view, among) for each in counts})

    def members(self, column: Coded, copies: int = 1) -> Floats:
        """How many fit in each domain, of so many copies of the members."""
        room = np.zeros(len(column.dictionary))
        for each, count in self.counts.items():
            room += np.minimum(_by_domain(self.slots[each], column), count * copies)
        if len(self.counts) > 1:
            np.minimum(room, _by_domain(self.shared_slots, column), out=room)
        room[0] = 0
        return room

    def merits(self, column: Coded, needed: int) -> list[Floats]:
        """Criteria, the weightiest first. Higher is better.

        They are the `prefer` rules, the members taken, and then the least room to spare. Where
        room must be made, being nearest to having it for `needed` members comes before all.
        """
        suits = [self.preference(column, needed), self.members(column)]
        if self.view.is_actual:
            copies = [_by_domain(self.slots[e], column) / n for e, n in self.counts.items()]
            return [*suits, -np.min(copies, axis=0)]
        free = Room.of(self._placer, self.counts, self._placer.actual).members(column)
        return [np.minimum(free, needed), *suits, free]

    @cached_property
    def shared_slots(self) -> Floats:
        return shared_slots([(e.sample.pod, self.slots[e]) for e in self.counts], self.view)

    def preference(self, column: Coded, needed: int) -> Floats:
        """The mean rank, by the `prefer` rules, of the best places that the members would get."""
        size = len(column.dictionary)
        total, taken = np.zeros(size), np.zeros(size)
        for each, count in self.counts.items():
            if each.sample.rules.prefers and len(rows := np.flatnonzero(self.slots[each])):
                if each not in self._known_ranks:
                    self._known_ranks[each] = self._ranks(each, rows)
                ranks, codes = self._known_ranks[each], column.codes.take(rows)
                order = np.lexsort((-ranks, codes))
                wanted = min(count, needed)
                codes, slots = codes[order], np.minimum(self.slots[each][rows[order]], wanted)
                before = np.cumsum(slots) - slots
                before -= before[np.searchsorted(codes, codes)]
                used = np.clip(wanted - before, 0, slots)
                total += np.bincount(codes, used * ranks[order], size)
                taken += np.bincount(codes, used, size)
        return total / np.maximum(taken, 1)

    def _ranks(self, member_class: MemberClass, rows: Rows) -> Rows:
        sample, ranks = member_class.sample, np.zeros(len(rows), np.intp)
        attempt, usable = sample.attempt(self._placer.actual), self.slots[member_class] > 0
        for rule in sample.rules.prefers:
            self._placer.work += 1
            values = np.nan_to_num(values_at(rule, attempt, usable, rows), nan=-np.inf)
            ranks = _dense(ranks * len(rows) + _dense(values))
        return ranks


def _by_domain(slots: Floats, column: Coded) -> Floats:
    return Tally(slots, None).by_domain(column)


def _dense(values: Floats | Rows) -> Rows:
    return np.unique(values, return_inverse=True)[1]
