"""Free room in any pool, which comes before evicting in any."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from policysched._engine.outcomes import Place
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.placement.ranking import preferred
from policysched._engine.planning.search.backtracking import FreeRoom, Search
from policysched._engine.planning.search.request import request_for
from policysched._engine.state.job import Job
from policysched._engine.state.pending import PendingPod, Variant
from policysched._model import Choice, Grounds, Mask


def in_free_room(placer: Placer, job: Job, variants: Sequence[Variant]) -> Place | None:
    """The pool goes by `prefer` rules, then by where the job stands best, and then by scores."""
    leads = [max(each, key=lambda member: member.standing.pools is not None) for each in variants]
    left = {
        n: mask
        for n, lead in enumerate(leads)
        if not lead.pod.problem and (mask := placer.feasible(lead)).any()
    }
    while left:
        index, row, choice = _best_start(placer, leads, left)
        members = variants[index]
        if not (job.whole_gang or members[0].is_confined):
            members[0].choice = row, choice
            return Place([(members[0], row)])
        request = request_for(placer.cluster, job, members)
        if len(request.members) >= request.needed and (
            plan := Search(placer, request, FreeRoom(placer, placer.actual)).run()
        ):
            return Place(plan.assignments)
        del left[index]
    return None


def _best_start(
    placer: Placer, leads: Sequence[PendingPod], left: dict[int, Mask]
) -> tuple[int, int, Choice]:
    sample, anywhere = leads[min(left)], reduce(or_, left.values())
    rows = preferred(sample.attempt(placer.actual), sample.rules, anywhere)
    rank = min(leads[n].rank for n, mask in left.items() if mask[rows].any())
    best = [n for n in left if leads[n].rank == rank or not left[n][rows].any()]
    lead = next(leads[n] for n in best if leads[n].rank == rank)
    row = placer.best(lead, reduce(or_, (left[n] for n in best)))
    assert lead.choice is not None
    is_by_standing = len(best) < len(left) and lead.choice[1].by == Grounds.ONLY
    index = next(n for n in best if left[n][row])
    return index, row, Choice(Grounds.POOL) if is_by_standing else lead.choice[1]
