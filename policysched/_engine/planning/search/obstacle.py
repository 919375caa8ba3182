"""What stops a gang, found by placing members without going back until one has no node."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Search
from policysched._engine.planning.search.classes import Part
from policysched._engine.planning.search.domains import Domain
from policysched._engine.planning.search.progress import Progress
from policysched._engine.state.pending import PendingPod


class Stop(NamedTuple):
    fitting: int
    member: PendingPod
    domains: tuple[Domain, Domain]  # the gang's, and then its sub-group's


@contextmanager
def first_obstacle(placer: Placer, search: Search) -> Iterator[Stop]:
    """The members that fit are on their nodes for as long as the context lasts."""
    confinement, progress = search.domains.roomiest(), search.no_progress()

    def domains_of(part: Part) -> tuple[Domain, Domain]:
        outer = confinement[part.members[0].within]
        return outer, search.subgroups.roomiest(part, progress, outer)

    with placer.cluster.transaction():
        for part in search.parts * min(len(search.classes), 2):  # a later class may let one in
            while progress.short > 1 and _is_wanted(part, progress):
                member, (outer, inner) = progress.next_of(part), domains_of(part)
                feasible = placer.feasible(member, among=outer.nodes & inner.nodes)
                if not feasible.any():
                    break
                placer.place(member, row := placer.best(member, feasible))
                progress.add(part, row)
        part = next(each for each in search.parts if _is_wanted(each, progress))
        yield Stop(progress.count, progress.next_of(part), domains_of(part))


def _is_wanted(part: Part, progress: Progress) -> bool:
    return bool(progress.left[part] and progress.wanted(part.member_class))
