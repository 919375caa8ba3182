"""From the pods that must be gone to the jobs that must be evicted, each with its cause."""

from collections.abc import Container, Iterable

from policysched._engine.decisions import Cause
from policysched._engine.outcomes import Disruption
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._model import AssignedPod


def disruptions_of(
    placer: Placer, preemptor: PendingPod, uids: Iterable[str], over_limit: Container[str] = ()
) -> list[Disruption]:
    """`over_limit` has the pods that were chosen to keep the preemptor's queue within its limit."""
    jobs: dict[tuple[str, Cause], list[AssignedPod]] = {}
    for each in filter(None, map(placer.cluster.placed, uids)):
        if not (each.is_leaving or (each.pod.terminating and each.pod.preempted)):
            cause = Cause.LIMIT if each.pod.uid in over_limit else _cause(preemptor, each)
            jobs.setdefault((each.gang or each.pod.uid, cause), []).append(each)
    return [Disruption(tuple(pods), cause) for (_, cause), pods in jobs.items()]


def _cause(preemptor: PendingPod, victim: AssignedPod) -> Cause:
    if victim.pod.uid in preemptor.overrunners:
        return Cause.OVERRUN
    is_lent = victim.standing.borrowing and victim.standing.queue != preemptor.standing.queue
    return Cause.RECLAIM if is_lent and preemptor.precedence.entitled else Cause.PRIORITY
