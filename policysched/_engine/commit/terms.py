"""The terms on which an outcome reserves room."""

from collections.abc import Iterable, Iterator

from policysched._engine.decisions import (
    Cause,
)
from policysched._engine.outcomes import Outcome, Preempt, Reserve
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence, may_evict
from policysched._engine.state.reservations import Terms
from policysched._engine.state.stand_ins import stand_in_uid
from policysched._engine.state.store import PodStore
from policysched._model import (
    AssignedPod,
)

_REPLACEMENT_SECONDS = 120.0  # that a controller may take, once its pod has gone


def hold_terms(pending: PendingPod, outcome: Reserve) -> Terms:
    return Terms(pending.precedence, is_hold=True, latest_start=outcome.latest_start)


def destination_terms(store: PodStore, outcome: Preempt) -> Iterator[tuple[str, Terms]]:
    """By UID. The job that a pod is moved for must not take that pod's new room in turn."""
    cause = outcome.assignments[0][0].job_precedence
    for pods, why, destinations in outcome.disruptions:
        if why is Cause.RESTART:
            terms = Terms(cause, expires=expiry(store, outcome.victims))
            yield from ((e.pod.uid, terms) for e, _ in (*outcome.assignments, *destinations))
        elif why is Cause.MOVE:
            expires = expiry(store, outcome.victims)
            for each in pods:
                own = cause if may_evict(cause, Precedence.of(each)) else Precedence.of(each)
                yield stand_in_uid(each.pod.uid), Terms(own, expires=expires)


def expiry(store: PodStore, victims: Iterable[AssignedPod]) -> float:
    shortened = store.settings.shortened_grace
    grace = max(shortened(each) or each.pod.spec.grace for each in victims)
    return store.now + grace + _REPLACEMENT_SECONDS


def lets_in_more(old: Terms, pending: PendingPod, outcome: Outcome) -> bool:
    """Whether room that a pod keeps is open to pods that it was closed to."""
    can_be_reclaimed = pending.precedence.level < old.precedence.level
    lasts_longer = isinstance(outcome, Reserve) and outcome.latest_start > old.latest_start
    return bool(can_be_reclaimed or lasts_longer)
