"""`within`: the stretches of the cluster that a gang may be confined to, in the order to try."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import takewhile, tee
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from policysched._compiler import Subgroup
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.classes import MemberClass
from policysched._engine.planning.search.room import Counts, Room
from policysched._engine.planning.search.spans import Spans
from policysched._model import Coded, Mask, NodeTable, View

ANYWHERE = "*"
_MOST_SPANNED = 4  # the domains of a label that come after so many are only tried whole

Within = tuple[str, ...]
Tie = Within | Subgroup  # members that have the same must share a domain


class Siblings(NamedTuple):
    """The members of a gang that an attempt does not place."""

    nodes: Mapping[Tie, Sequence[str]] = MappingProxyType({})  # of those that are placed
    # How many will follow a member that goes by itself.
    waiting: Mapping[Tie, int] = MappingProxyType({})

    def rows(self, tie: Tie, nodes: NodeTable) -> list[int]:
        return [nodes.row_of[name] for name in self.nodes.get(tie, ()) if nodes.get(name)]


class Domain(NamedTuple):
    nodes: Mask
    description: str = ""
    outside: str = ""  # what a diagnosis says of the other nodes
    shortage: str = ""  # a sentence, where this is only the nearest of domains that all lack room
    is_span: bool = False  # a preferred part of a domain that is also tried whole

    def __and__(self, inner: "Domain") -> "Domain":
        description = ", ".join(filter(None, (self.description, inner.description)))
        return Domain(self.nodes & inner.nodes, description, "", inner.shortage or self.shortage)


Confinement = dict[Within, Domain]


class Domains:
    def __init__(self, placer: Placer, classes: Sequence[MemberClass], siblings: Siblings) -> None:
        self._placer = placer
        self._nodes = placer.cluster.nodes
        self._siblings = siblings
        self._total = sum(len(each.members) for each in classes)
        self._has_nominees = any(m.nominated_node for each in classes for m in each.members)
        self._groups: dict[Within, list[MemberClass]] = {}
        for member_class in classes:
            self._groups.setdefault(member_class.sample.within, []).append(member_class)

    def to_try(
        self,
        needed: int,
        view: View,
        first_nodes: Callable[[], Mask] | None = None,
        *,
        with_spares: bool = True,
    ) -> Iterator[Confinement]:
        """Only domains that may have room: label by label, and then by `Room.merits`.

        Some member must go to one of `first_nodes`. A span is for the minimum alone, so there are
        none if the domains are also to hold spare members. Nor are there where room is to be made,
        or has been: fewer racks are not worth more victims or a longer wait.
        """
        if len(self._groups) > 1:
            first_nodes = None  # that member may be in another group's domain
        has_spans = (
            view is self._placer.actual
            and not (with_spares and self._total > needed)
            and not self._has_nominees
        )
        choices = [
            tee(self._with_room(each, needed, view, first_nodes, has_spans=has_spans), 1)[0]
            for each in self._groups
        ]
        for domains in _product(choices):
            yield dict(zip(self._groups, domains, strict=True))

    def roomiest(self) -> Confinement:
        """Where the gang comes closest, for saying what stops it."""
        placer, found = self._placer, Confinement()
        for within, classes in self._groups.items():
            found[within] = Domain(self._nodes.present)
            if within and ANYWHERE not in within:
                counts = {each: len(each.members) for each in classes}
                room = Room.of(placer, counts, placer.actual)
                placed = self._siblings.rows(within, self._nodes)
                found[within] = roomiest(self._nodes, within, placed, room, "the gang")
        return found

    def allowed_nodes(self, within: Within, key: str) -> Mask:
        column = self._nodes.label(key)
        return allowed_codes(column, self._siblings.rows(within, self._nodes)).take(column.codes)

    def _with_room(
        self,
        within: Within,
        needed: int,
        view: View,
        first_nodes: Callable[[], Mask] | None,
        *,
        has_spans: bool,
    ) -> Iterator[Domain]:
        classes, room = self._groups[within], None
        from_here = needed - (self._total - sum(len(each.members) for each in classes))
        fewest, placed = max(from_here, 1), self._siblings.rows(within, self._nodes)
        for level, key in enumerate(within or (ANYWHERE,)):
            spans = None
            if room and has_spans and (narrower := self._in_use(within[:level], key)):
                spans = Spans(self._nodes, narrower, room, fewest, placed)
            if key == ANYWHERE:
                yield from _spans_in(anywhere := Domain(self._nodes.present), spans)
                yield anywhere
                return
            room = room or Room.of(self._placer, self._counts(within), view)
            column = self._nodes.label(key)
            possible = allowed_codes(column, placed) & (room.members(column) >= fewest)
            if first_nodes and np.count_nonzero(possible) > 1:
                possible &= np.bincount(column.codes[first_nodes()], minlength=len(possible)) > 0
            names, best = column.dictionary.values, None
            codes = np.array(sorted(np.flatnonzero(possible).tolist(), key=names.__getitem__), int)
            if len(codes) > 1:
                merits = room.merits(column, fewest)
                codes = codes[np.lexsort([-each[codes] for each in reversed(merits)])]
                if spans:  # the span comes before the last merit, which is tightness
                    ties = np.all([each[codes] == each[codes[0]] for each in merits[:-1]], axis=0)
                    best = spans.best(key, codes[ties].tolist())
                    yield from _spans_in(self._domain(key, best), spans, or_whole=best != codes[0])
            for position, code in enumerate(codes.tolist()):
                domain = self._domain(key, code)
                if position < _MOST_SPANNED and code != best:
                    yield from _spans_in(domain, spans)
                yield domain
        if from_here <= 0:
            yield Domain(np.zeros(self._nodes.size, np.bool_))

    def _domain(self, key: str, code: int) -> Domain:
        column = self._nodes.label(key)
        return Domain(column.codes == code, f"{key}={column.dictionary.values[code]}")

    def _in_use(self, keys: Within, wider: str) -> list[str]:
        others = (key for key in dict.fromkeys(keys) if key != wider)
        return [key for key in others if self._nodes.label(key).present().any()]

    def _counts(self, within: Within) -> Counts:
        following = self._siblings.waiting.get(within, 0)
        return {each: len(each.members) + following for each in self._groups[within]}


def _spans_in(domain: Domain, spans: Spans | None, *, or_whole: bool = False) -> Iterator[Domain]:
    if spans:
        for nodes in spans.inside(domain.nodes):
            yield (domain & Domain(nodes, spans.describe(nodes)))._replace(is_span=True)
    if or_whole:
        yield domain._replace(is_span=True)


def allowed_codes(column: Coded, placed: Sequence[int]) -> Mask:
    """The nodes of placed members fix the domain, or rule out a label on which they differ."""
    fixed = np.unique(column.codes[list(placed)]) if placed else None
    allowed = np.zeros(len(column.dictionary), np.bool_)
    if fixed is None or len(fixed) == 1:
        allowed[column.codes if fixed is None else fixed] = True
    allowed[0] = False
    return allowed


def shared_domain(nodes: NodeTable, keys: Within, placed: Sequence[int]) -> Domain:
    """The first domain that holds all of these nodes, if there is one."""
    for key in takewhile(ANYWHERE.__ne__, keys if placed else ()):
        column = nodes.label(key)
        for code in np.flatnonzero(allowed_codes(column, placed)).tolist():
            return Domain(column.codes == code, f"{key}={column.dictionary.values[code]}")
    return Domain(nodes.present)


def roomiest(nodes: NodeTable, keys: Within, placed: Sequence[int], room: Room, who: str) -> Domain:
    """The domain that takes the most members, with the words for why they are confined to it."""
    candidates = []
    for key in keys:
        column = nodes.label(key)
        members, names = room.members(column), column.dictionary.values
        for code in np.flatnonzero(allowed_codes(column, placed)).tolist():
            candidates.append((-members[code], f"{key}={names[code]}", key, code))
    labels = " or ".join(keys)
    if placed and not candidates:
        outside = f"node(s) could not join {who}, whose members share no {labels}"
        return Domain(np.zeros(nodes.size, np.bool_), f"any one {labels}", outside)
    if not placed and not any(most for most, *_ in candidates):  # no domain is nearer than another
        labelled = union(nodes.label(key).present() for key in keys)
        return Domain(labelled, f"any one {labels}", f"node(s) had no label {labels}")
    _, description, key, code = min(candidates)
    inside = nodes.label(key).codes == code
    if placed:
        return Domain(inside, description, f"node(s) were not within {description} with {who}")
    return nearest(inside, description, keys, who)


def nearest(nodes: Mask, description: str, keys: Within, who: str) -> Domain:
    """A domain to which nothing ties the members, except that the others have no more room."""
    labels = " or ".join(keys)
    shortage = f"No {labels} has room for {who}, and {description} comes nearest."
    return Domain(nodes, description, f"node(s) were in another {labels} or in none", shortage)


def union(masks: Iterable[Mask]) -> Mask:
    """Of at least one mask. One that is given many times costs no more than once."""
    first, *rest = {id(each): each for each in masks}.values()
    return np.logical_or.reduce([first, *rest]) if rest else first


def _product(choices: Sequence[Iterator[Domain]]) -> Iterator[tuple[Domain, ...]]:
    """Like `itertools.product`, but lazy. The choices come from `tee`, so they can be copied."""
    if not choices:
        yield ()
    elif all(next(copy(each), None) for each in choices):
        for first in copy(choices[0]):
            for rest in _product(choices[1:]):
                yield (first, *rest)
