"""Whether any job waits in vain, once nothing more happens."""

from tests.support.teams.covers import Covers
from tests.support.teams.model import NOT_HELD
from tests.support.teams.promises import require
from tests.support.teams.search import smallest_victim_sets


def check_waiting(site, holds, seen):
    covers = Covers(site)
    for job in site.waiting_jobs():
        held = holds.kept_from(job)
        require(2, not site.fits(job, covers.running, held), job, "fits free room")
        if site.fits(job, covers.running):
            seen["excused: the free room is held"] += 1
            continue
        seen["2 fits no free room"] += 1
        if not (layouts := list(filter(covers.is_entitled, site.placements(job)))):
            continue
        if not any(_ways_to_start(covers, layouts, NOT_HELD, seen)):
            seen["2 entitled job waits"] += 1
            seen[f"2 entitled {'gang' if len(job) > 1 else 'pod'} cannot start"] += 1
        elif layouts := [e for e in layouts if covers.is_entitled(e, holds.layout_beside(job))]:
            _check_ways(covers, list(_ways_to_start(covers, layouts, held, seen)), seen)
        else:
            seen["excused: a holder has the guarantee"] += 1


def _check_ways(covers, ways, seen):
    """A gang's search tries one set of victims for each member and node, so it may miss a swap."""
    for placed, victims in ways:
        is_swap = any(covers.is_replaced(each, placed, victims) for each in victims)
        require(2, len(placed) > 1 and is_swap, placed, "could reclaim from", set(victims))
    excuse = "a gang needs a swap that its search missed" if ways else "the borrowed room is held"
    seen[f"excused: {excuse}"] += 1


def _ways_to_start(covers, layouts, held, seen):
    site = covers.site
    for placed in layouts:
        first, may_evict = next(iter(placed)), covers.prey(placed, is_entitled=True)
        prey = [e for e in covers.running if may_evict(e) and not site.is_protected(e, first)]
        for victims in smallest_victim_sets(site, placed, covers.running, prey, held):
            if covers.shrunk(placed, victims):
                seen["2 victims would shrink a cover"] += 1
            else:
                yield placed, victims
