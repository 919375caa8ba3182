"""A job is entitled by the least that its devices could count for, but it may be given more.

If it reclaimed and took more, it would be borrowing, and its victim could reclaim in turn for ever.
So it is tried twice: as entitled, with only the devices that its cover pays for, and then with any
devices, as a job that may evict only by priority.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import Variant
from policysched._engine.state.quota.applicants import Applicant
from policysched._plugins import Fitting, fitting_of, uses_devices


class DeviceSizes(NamedTuple):
    within_cover: Variant
    any_size: Variant


def without_borrowing(placer: Placer, members: Variant) -> Variant:
    """A job that is not preemptible keeps to its cover even in free room."""
    sizes = None if members[0].terms.is_preemptible else device_sizes(placer, members)
    return sizes.within_cover if sizes else members


def device_sizes(placer: Placer, members: Variant) -> DeviceSizes | None:
    """None unless some choice of devices that is still open would uncover an entitled job."""
    sample = members[0]
    if not sample.precedence.entitled or any(e.standing.spare_gpus < math.inf for e in members):
        return None
    fittings = {e: fitting_of(e.attempt(placer.actual)) for e in members if uses_devices(e.pod)}
    excesses = {
        member: excess
        for member, fitting in fittings.items()
        if isinstance(fitting, Fitting) and (excess := fitting.most_excess_if_all_were_free())
    }
    if not excesses:
        return None
    job, pools = Applicant.of(sample), sample.standing.pools or [sample.standing.pool]
    spare = min(placer.quota.applicants.spare_gpus(job, pool) for pool in pools)
    if sum(excesses.values()) <= spare:
        return None
    part = spare / len(excesses)
    return DeviceSizes(
        [
            replace(e, standing=e.standing._replace(spare_gpus=part)) if e in excesses else e
            for e in members
        ],
        [replace(e, precedence=e.precedence._replace(entitled=False)) for e in members],
    )
