"""Dealing out the places that a search has found, so that consecutive ranks are neighbours."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from policysched._compiler import Subgroup
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.classes import Part
from policysched._engine.planning.search.domains import ANYWHERE
from policysched._engine.planning.search.indexes import Index, index_of
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._model import Choice, Grounds, View

_Position = tuple[tuple[Index, int], ...]  # of a node's zone, of its rack, and its own


class Ranks:
    """Only members that no rule can tell apart change places, so the plan stays as good."""

    def __init__(
        self,
        placer: Placer,
        parts: Sequence[Part],
        make_up: Callable[[Subgroup], Hashable],
        view: View,
    ) -> None:
        self._placer = placer
        self._nodes = placer.cluster.nodes
        self._class_of = {each: part.member_class for part in parts for each in part.members}
        self._make_up = make_up
        self._is_final = view is placer.actual

    def in_order(self, assignments: list[Assignment]) -> list[Assignment]:
        """The nodes keep their order, in which the filters were found to pass."""
        index = {each: found for each, _ in assignments if (found := index_of(each.pod.labels))}
        if len(index) < 2:
            return assignments
        members, rows = [each for each, _ in assignments], [row for _, row in assignments]
        kinds = [self._kind(each, row) if each in index else each for each, row in assignments]
        ranked = [place for place, each in enumerate(members) if each in index]
        positions = self._positions(list(index), [(index[members[e]], rows[e]) for e in ranked])

        def deal(pairs: Iterable[tuple[list[int], list[int]]]) -> None:
            """In each pair, the members that are in the first places get the second."""
            before = list(members)
            for source, target in pairs:
                pods = sorted((before[place] for place in source), key=index.__getitem__)
                places = sorted(target, key=lambda place: positions[rows[place]])
                for place, pod in zip(places, pods, strict=True):
                    members[place] = pod

        def whole_subgroups() -> Iterator[tuple[list[int], list[int]]]:
            units = _grouped(ranked, lambda place: members[place].subgroup)
            sizes, alike = Counter(each.subgroup for each in members), defaultdict(list)
            for unit in units:
                subgroup, own = members[unit[0]].subgroup, Counter(kinds[e] for e in unit)
                if subgroup and sizes[subgroup] == len(unit):
                    alike[self._make_up(subgroup), frozenset(own.items())].append(unit)
                else:
                    alike[subgroup, frozenset()].append(unit)
            for each in alike.values():
                sources = sorted(each, key=lambda unit: min(index[members[e]] for e in unit))
                targets = sorted(each, key=lambda unit: min(positions[rows[e]] for e in unit))
                for source, target in zip(sources, targets, strict=True):
                    places = {kinds[e[0]]: e for e in _grouped(target, kinds.__getitem__)}
                    yield from (
                        (e, places[kinds[e[0]]]) for e in _grouped(source, kinds.__getitem__)
                    )

        def block(place: int) -> Hashable:
            subgroup = members[place].subgroup
            return kinds[place], subgroup and (
                subgroup.within,
                self._path(subgroup.within, rows[place]),
            )

        deal(whole_subgroups())
        deal((each, each) for each in _grouped(ranked, block))  # sub-groups that share a block
        for (first, row), member in zip(assignments, members, strict=True):
            if member is not first:
                member.choice = row, Choice(Grounds.GANG)
        return list(zip(members, rows, strict=True))

    def _kind(self, member: PendingPod, row: int) -> Hashable:
        """Equal for members that may change places."""
        own = self._class_of[member]
        # A nominee is placed again later, in an order that such filters might not allow.
        is_tied = member.failed_nodes or (own.order_matters and not self._is_final)
        if is_tied or member.nominated_node == self._nodes.names[row]:
            return member
        rules, attempt = member.rules, member.attempt(self._placer.actual)
        wishes = (e.inputs(attempt) for e in (*rules.prefers, *rules.scores) if e.input_readers)
        return own, member.runs_for, *wishes

    def _positions(
        self, members: Sequence[PendingPod], places: Sequence[tuple[Index, int]]
    ) -> dict[int, _Position]:
        """By row. A domain goes by its lowest rank that is running, or else that it was given."""
        lists = dict.fromkeys(each.within for each in members)
        lists |= dict.fromkeys(each.subgroup.within for each in members if each.subgroup)
        keys = list(dict.fromkeys(key for each in lists for key in reversed(each)))
        first: dict[Hashable, tuple[Index, int]] = {}
        positions: dict[int, _Position] = {}
        for index, row in (*sorted(self._running(members[0])), *sorted(places)):
            if row not in positions:
                path = (*self._path(keys, row), row)
                domains = (path[: depth + 1] for depth in range(len(path)))
                positions[row] = tuple(first.setdefault(e, (index, len(first))) for e in domains)
        return positions

    def _running(self, member: PendingPod) -> Iterator[tuple[Index, int]]:
        gang = self._placer.gangs.get(member.gang.name)
        for each in filter(None, map(self._placer.cluster.placed, gang.placed if gang else ())):
            if (index := index_of(each.pod.labels)) and self._nodes.get(each.node):
                yield index, self._nodes.row_of[each.node]

    def _path(self, keys: Sequence[str], row: int) -> tuple[int, ...]:
        return tuple(self._nodes.label(key).codes.item(row) for key in keys if key != ANYWHERE)


def _grouped(places: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for place in places:
        groups.setdefault(key(place), []).append(place)
    return list(groups.values())
