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
    """`over_limit` has the pods chosen to bring the preemptor within a limit or a keep."""
    jobs: dict[tuple[str, Cause], list[AssignedPod]] = {}
    for each in filter(None, map(placer.cluster.placed, uids)):
        if not (each.is_leaving or (each.pod.terminating and each.pod.preempted)):
            cause = _cause(preemptor, each, over_limit)
            jobs.setdefault((each.gang or each.pod.uid, cause), []).append(each)
    return [Disruption(tuple(pods), cause) for (_, cause), pods in jobs.items()]


def _cause(preemptor: PendingPod, victim: AssignedPod, over_limit: Container[str]) -> Cause:
    if victim.is_stranded:
        return Cause.BROKEN
    if victim.pod.uid in over_limit:
        return Cause.LIMIT
    if victim.pod.uid in preemptor.overrunners:
        return Cause.OVERRUN
    coverage, queue = preemptor.standing.coverage, victim.standing.queue
    is_by_priority = queue is None and victim.pod.priority < preemptor.pod.priority
    if (
        not (coverage and preemptor.precedence.entitled)
        or is_by_priority
        or queue == preemptor.standing.queue
    ):
        return Cause.PRIORITY
    return Cause.SHARE if coverage.is_share else Cause.RECLAIM
