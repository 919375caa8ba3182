"""`within`: the stretches of the cluster that a gang may be confined to, in the order to try."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from itertools import tee
from typing import NamedTuple

import numpy as np

from policysched._engine.placement.placer import Placer
from policysched._engine.search.classes import MemberClass
from policysched._model import Coded, Floats, Mask, Tally, View

ANYWHERE = "*"

Within = tuple[str, ...]
Anchors = Mapping[Within, Sequence[str]]  # the nodes of the placed members, by their `within`


class Domain(NamedTuple):
    nodes: Mask
    description: str = ""


Confinement = dict[Within, Domain]


class Domains:
    def __init__(self, placer: Placer, classes: Sequence[MemberClass], anchors: Anchors) -> None:
        self._placer = placer
        self._nodes = placer.cluster.nodes
        self._anchors = anchors
        self._total = sum(len(each.members) for each in classes)
        self._groups: dict[Within, list[MemberClass]] = {}
        for member_class in classes:
            self._groups.setdefault(member_class.sample.within, []).append(member_class)

    def to_try(
        self, needed: int, view: View, first_nodes: Callable[[], Mask] | None = None
    ) -> Iterator[Confinement]:
        """Only domains that may have room. As things are, the tightest comes first; where room
        must be made, the one that is nearest to having it.

        Some member must go to one of `first_nodes`.
        """
        if len(self._groups) > 1:
            first_nodes = None  # that member may be in another group's domain
        choices = [
            tee(self._with_room(each, needed, view, first_nodes), 1)[0] for each in self._groups
        ]
        for domains in _product(choices):
            yield dict(zip(self._groups, domains, strict=True))

    def roomiest(self) -> Confinement:
        """Where the gang comes closest, for saying what stops it."""
        return {within: self._roomiest(within) for within in self._groups}

    def allowed_nodes(self, within: Within, key: str) -> Mask:
        column = self._nodes.label(key)
        return self._allowed(within, column).take(column.codes)

    def _with_room(
        self, within: Within, needed: int, view: View, first_nodes: Callable[[], Mask] | None
    ) -> Iterator[Domain]:
        classes = self._groups[within]
        from_here = needed - (self._total - sum(len(each.members) for each in classes))
        for key in within or (ANYWHERE,):
            if key == ANYWHERE:
                yield Domain(self._nodes.present)
                return
            column = self._nodes.label(key)
            room, spare = self._room(classes, column, view)
            if not view.is_actual:
                spare = -self._room(classes, column, self._placer.actual)[0]
            possible = self._allowed(within, column) & (room >= max(from_here, 1))
            if first_nodes and np.count_nonzero(possible) > 1:
                possible &= np.bincount(column.codes[first_nodes()], minlength=len(room)) > 0
            names = column.dictionary.values
            codes = np.flatnonzero(possible).tolist()
            for code in sorted(codes, key=lambda code: (spare[code], names[code])):
                yield Domain(column.codes == code, f"{key}={names[code]}")
        if from_here <= 0:
            yield Domain(np.zeros(self._nodes.size, np.bool_))

    def _roomiest(self, within: Within) -> Domain:
        if not within or ANYWHERE in within:
            return Domain(self._nodes.present)
        best, most = Domain(np.zeros(self._nodes.size, np.bool_), "any one " + within[-1]), -1.0
        for key in within:
            column = self._nodes.label(key)
            room, _ = self._room(self._groups[within], column, self._placer.actual)
            if (allowed := self._allowed(within, column)).any():
                names = column.dictionary.values
                codes = np.flatnonzero(allowed & (room == room[allowed].max())).tolist()
                code = min(codes, key=names.__getitem__)
                description = f"{key}={names[code]}"
                if room[code] > most or (room[code] == most and description < best.description):
                    best, most = Domain(column.codes == code, description), room[code]
        return best

    def _room(self, classes: list[MemberClass], column: Coded, view: View) -> tuple[Floats, Floats]:
        """By domain: the most members that could fit, and how many times over the scarcest do."""
        slots = np.array(
            [Tally(each.slots(self._placer, view), None).by_domain(column) for each in classes]
        )
        counts = np.array([[len(each.members)] for each in classes])
        return np.minimum(slots, counts).sum(axis=0), (slots / counts).min(axis=0)

    def _allowed(self, within: Within, column: Coded) -> Mask:
        """By code. Placed members fix the domain, or rule out a key on which they differ."""
        nodes = self._nodes
        names = self._anchors.get(within, ())
        fixed = {int(column.codes[nodes.row_of[name]]) for name in names if nodes.get(name)}
        allowed = np.zeros(len(column.dictionary), np.bool_)
        if len(fixed) <= 1:
            allowed[list(fixed) or column.codes] = True
        allowed[0] = False
        return allowed


def _product(choices: Sequence[Iterator[Domain]]) -> Iterator[tuple[Domain, ...]]:
    """Like `itertools.product`, but lazy. The choices come from `tee`, so they can be copied."""
    if not choices:
        yield ()
    elif all(next(copy(each), None) for each in choices):
        for first in copy(choices[0]):
            for rest in _product(choices[1:]):
                yield (first, *rest)
