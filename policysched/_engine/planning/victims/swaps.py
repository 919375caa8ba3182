"""A guarantee is an amount, so a covered pod may go if another job takes its place in the cover.

That is a *swap*. Only an entitled job makes one, when no other victims would do, and each set of
victims must then be held against the covers.
"""

from collections.abc import Iterable

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.guests import Guests
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import Precedence, may_evict, outranks, pods_for_which
from policysched._engine.state.quota.applicants import Applicant
from policysched._model import AssignedPod, Mask

_WORK_OF_A_WALK = 2


def swappable(placer: Placer, pending: PendingPod) -> Mask:
    """By row of the pod table. The job that takes the place may be a borrower, or this one."""
    covers = placer.quota.covers
    own = (each.coverage(pending.grade) for each in covers.chain(pending.standing.queue or ""))
    coverages = [*covers.contested(), *own]
    is_contested = placer.cluster.pods.coverages().among(coverages)
    return is_contested & pods_for_which(outranks, pending.precedence, placer.cluster)


def keeps_covers(placer: Placer, start: Assignment, victims: Iterable[AssignedPod]) -> bool:
    """`start` is for any member of the job, which it puts in that node's pool."""
    pending, row = start
    if not (pending.may_swap or placer.cluster.devices.holdings.shared):
        return True
    late, queue = pending.overrunners, pending.standing.queue
    going = [each for each in victims if not each.pod.terminating]
    if (guests := Guests(placer.cluster).among(going)) is None:
        return False
    along, alone = guests  # no cover keeps a guest from going with its payer
    going = [
        e for e in going if e.pod.uid not in along and (pending.may_swap or e.pod.uid in alone)
    ]
    if all(e.pod.uid in late or may_evict(pending.precedence, Precedence.of(e)) for e in going):
        return True
    if not pending.may_swap:
        return False
    # A queue answers for its own overrunners. Another's can take no victim's place.
    going = [e for e in going if not (e.pod.uid in late and e.standing.queue == queue)]
    placer.work += _WORK_OF_A_WALK
    cluster, quota, pool = placer.cluster, placer.quota, pending.standing.pool
    if not pending.keeps_to_one_pool:
        pool = cluster.pools.of(cluster.nodes.names[row])
    return not quota.covers.would_shrink(
        going, quota.applicants.as_running(Applicant.of(pending), pool)
    )
