"""The running scheduler's reservations, as its pods show them, for an engine that only answers."""

from collections.abc import Iterator

from policysched._engine.planning.holds.backfill import latest_start
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.reservations import UNKNOWN, HoldSlot, Reservation, Terms
from policysched._engine.state.store import PodStore
from policysched._model import EMPTY

# The API server stamps a bind in whole seconds, and the scheduler counts from its own decision.
_ROUNDING_SECONDS = 2.0


def published_reservations(store: PodStore, placer: Placer) -> Iterator[Reservation]:
    """The caller adopts each before the next is read."""
    jobs, seen = Jobs(store), set[str]()
    for uid in store.waiting:
        pod = store.pods[uid]
        if uid not in seen and (pod.nominated_node or pod.hold):
            job = jobs.of_pod(uid)
            seen.update(job.uids)
            members = jobs.members(job)
            yield from (
                _closed(store, members)
                if members[0].nominees
                else _held(store, placer, job, members)
            )


def _closed(store: PodStore, members: list[PendingPod]) -> Iterator[Reservation]:
    """A pod's status gives its nominated node, and only its rules tell whether that is closed."""
    for each in members:
        old = store.reservations.get(each.pod.uid)
        if old and not old.terms.is_hold and each.closes_node:
            yield Reservation(old.room, Terms.of_preemptor(each, each.job_precedence, store.view))


def _held(
    store: PodStore, placer: Placer, job: Job, members: list[PendingPod]
) -> Iterator[Reservation]:
    rows = store.cluster.nodes.row_of
    told = [(e, hold) for e in members if (hold := e.pod.hold) and hold.node in rows]
    is_out_of_date = job.is_spare or not job.is_ready
    if is_out_of_date or not told or HoldSlot.of(members[0]) in store.reservations.holders:
        return
    said = told[0][1].latest_start or UNKNOWN
    start = latest_start(store.cluster, [(each, rows[hold.node]) for each, hold in told], EMPTY)
    start = said if abs(said - start) <= _ROUNDING_SECONDS else start
    for each, hold in told:
        room = placer.assigned(each, rows[hold.node])
        yield Reservation(room, Terms(each.precedence, is_hold=True, latest_start=start))
