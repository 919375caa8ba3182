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
        if not _way_to_start(covers, layouts, NOT_HELD, seen):
            seen["2 entitled job waits"] += 1
            seen[f"2 entitled {'gang' if len(job) > 1 else 'pod'} cannot start"] += 1
        elif layouts := [e for e in layouts if covers.is_entitled(e, holds.layout_beside(job))]:
            way = _way_to_start(covers, layouts, held, seen)
            require(2, not way, "a layout and victims would do:", way)
            seen["excused: the borrowed room is held"] += 1
        else:
            seen["excused: a holder has the guarantee"] += 1


def _way_to_start(covers, layouts, held, seen):
    site = covers.site
    for placed in layouts:
        first, may_evict = next(iter(placed)), covers.prey(placed, is_entitled=True)
        prey = [e for e in covers.running if may_evict(e) and not site.is_protected(e, first)]
        for victims in smallest_victim_sets(site, placed, covers.running, prey, held):
            if not covers.shrunk(placed, victims):
                return placed, victims
            seen["2 victims would shrink a cover"] += 1
    return None
