"""`subgroup`: the nodes that keep a member in one domain with the rest of its sub-group.

A sub-group's domain is not chosen apart from the search. Its first member's node fixes it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np

from policysched._compiler import Subgroup
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.placement.ranking import highest
from policysched._engine.planning.search.classes import Part
from policysched._engine.planning.search.domains import (
    ANYWHERE,
    Domain,
    Siblings,
    allowed_codes,
    nearest,
    roomiest,
)
from policysched._engine.planning.search.progress import Progress
from policysched._engine.planning.search.room import Counts, Room, Slots
from policysched._model import Coded, Floats, Mask, View


class Subgroups:
    def __init__(self, placer: Placer, parts: Sequence[Part], siblings: Siblings) -> None:
        self._placer = placer
        self._nodes = placer.cluster.nodes
        self._siblings = siblings
        self._parts: dict[Subgroup, list[Part]] = {}
        for part in parts:
            if part.subgroup:
                self._parts.setdefault(part.subgroup, []).append(part)
        self._running = {each: siblings.rows(each, self._nodes) for each in self._parts}
        self._make_up = {
            subgroup: (subgroup.within, frozenset((p.member_class, len(p.members)) for p in own))
            for subgroup, own in self._parts.items()
        }

    def __bool__(self) -> bool:
        return bool(self._parts)

    def columns(self) -> list[Coded]:
        keys = {key for each in self._parts for key in each.within if key != ANYWHERE}
        return [self._nodes.label(key) for key in keys]

    def likeness(self, part: Part, progress: Progress) -> Hashable:
        """Equal for parts that could change places, since their sub-groups could."""
        return (
            self._likeness(part.subgroup, progress) if part.subgroup else None,
            part.member_class,
        )

    def make_up(self, subgroup: Subgroup) -> Hashable:
        """Equal for sub-groups that could change places whole."""
        return subgroup if self._running[subgroup] else self._make_up[subgroup]

    def choices(
        self,
        part: Part,
        progress: Progress,
        view: Callable[[], View],
        among: Mask,
        *,
        in_span: bool,
    ) -> Iterator[Mask]:
        """Sets of nodes for the part's next member, the best first. They may overlap.

        Domains that take the whole sub-group come before those that take only some of it. A
        gang's span is not worth a worse kind of domain than the sub-group could have outside it.
        """
        subgroup, nodes = part.subgroup, self._nodes
        assert subgroup is not None
        placed, counts = self._placed(subgroup, progress), self._left(subgroup, progress)
        if placed:
            beside = filter(np.any, self._beside(subgroup, placed))
            yield from islice(beside, 1 if in_span else None)
            return
        size = sum(counts.values())
        fewest = max(progress.short - (sum(progress.left.values()) - size), 1)
        if following := self._siblings.waiting.get(subgroup, 0):
            counts, size = dict.fromkeys(counts, size + following), size + following
        room = Room.of(
            self._placer, counts, view(), among if len(counts) == 1 and not in_span else None
        )
        nominated = nodes.name_column().among((progress.next_of(part).nominated_node,))
        if nominated.any():
            yield nominated & np.any(list(self._beside(subgroup, ())), axis=0)
        for at_least in dict.fromkeys((size, fewest)):
            for key in subgroup.within:
                if key == ANYWHERE:
                    yield nodes.present
                    return
                column = nodes.label(key)
                enough = room.members(column) >= at_least
                is_last = in_span and enough.any()
                enough &= np.bincount(column.codes[among], minlength=len(enough)) > 0
                if len(best := np.flatnonzero(enough)):
                    for merit in room.merits(column, size):
                        best = highest(best, merit[best])
                    yield np.isin(column.codes, best, kind="table")
                    yield enough.take(column.codes)
                if is_last:
                    return

    def most(self, progress: Progress, view: View, slots: Slots) -> float:
        """An upper bound on how many more members can be placed, given each class's slots."""
        most = float(sum(n for part, n in progress.left.items() if not part.subgroup))
        alike: dict[Hashable, list[Subgroup]] = {}
        for subgroup, parts in self._parts.items():
            if any(progress.left[part] for part in parts):
                alike.setdefault(self._likeness(subgroup, progress), []).append(subgroup)
        for subgroup, *others in alike.values():
            self._placer.work += 1
            counts, copies = self._left(subgroup, progress), 1 + len(others)
            room, size = Room(self._placer, counts, view, slots), sum(counts.values())
            if ANYWHERE in subgroup.within:
                most += size * copies
                continue
            placed = self._placed(subgroup, progress)
            members = [
                room.members(column, copies) * allowed_codes(column, placed)
                for column in map(self._nodes.label, subgroup.within)
            ]
            most += _in_pieces(np.concatenate(members), size, copies)
        return most

    def roomiest(self, part: Part, progress: Progress, inside: Domain) -> Domain:
        """Where the part's next member comes closest, for saying what stops it."""
        subgroup, placer = part.subgroup, self._placer
        if subgroup is None or ANYWHERE in subgroup.within:
            return Domain(self._nodes.present)
        room = Room.of(placer, self._left(subgroup, progress), placer.actual, inside.nodes)
        who = f"sub-group {subgroup.name}"
        found = roomiest(self._nodes, subgroup.within, self._placed(subgroup, progress), room, who)
        if progress.rows[subgroup] and not self._running[subgroup]:
            return nearest(found.nodes, found.description, subgroup.within, who)
        return found

    def _likeness(self, subgroup: Subgroup, progress: Progress) -> Hashable:
        return subgroup if progress.rows[subgroup] else self.make_up(subgroup)

    def _placed(self, subgroup: Subgroup, progress: Progress) -> list[int]:
        return self._running[subgroup] + progress.rows[subgroup]

    def _left(self, subgroup: Subgroup, progress: Progress) -> Counts:
        return +Counter({part.member_class: progress.left[part] for part in self._parts[subgroup]})

    def _beside(self, subgroup: Subgroup, placed: Sequence[int]) -> Iterator[Mask]:
        for key in subgroup.within:
            if key == ANYWHERE:
                yield self._nodes.present
                return
            column = self._nodes.label(key)
            yield allowed_codes(column, placed).take(column.codes)


def _in_pieces(room: Floats, size: int, copies: int) -> float:
    """The most members that so many sub-groups of one size can place, with this room by domain."""
    whole = min(int((room // size).sum()), copies)
    return whole * size + float(np.sort(room % size)[::-1][: copies - whole].sum())
