"""The running scheduler's holds, as its messages tell them, for an engine that only answers."""

from collections.abc import Iterator

from policysched._engine.planning.holds.backfill import latest_start
from policysched._engine.planning.placement.placer import Assignment, Placer
from policysched._engine.state.job import Jobs
from policysched._engine.state.reservations import Nomination
from policysched._engine.state.store import PodStore
from policysched._model import Hold, Pod

# The API server stamps a bind in whole seconds, and the scheduler counts from its own decision.
_ROUNDING_SECONDS = 2.0


def told_holds(store: PodStore, placer: Placer) -> Iterator[tuple[list[Assignment], float]]:
    """With their latest starts. The caller adopts each before the next is read."""
    jobs, nominator, rows = Jobs(store, placer), placer.nominator, placer.cluster.nodes.row_of
    holds = ((uid, _told(store.pods[uid])) for uid in store.waiting)
    told = {uid: hold for uid, hold in holds if hold and hold.node in rows}
    seen = set[str]()
    for uid in told:
        if uid in seen or nominator.get(uid):
            continue
        job = jobs.of_pod(uid)
        seen.update(job.uids)
        held = [(e, rows[told[e.pod.uid].node]) for e in jobs.members(job) if e.pod.uid in told]
        is_ready = job.whole_gang and job.is_ready  # if not, the message is out of date
        if is_ready and held[0][0].standing.queue not in nominator.holders:
            start, said = latest_start(placer.cluster, held, ()), told[uid].latest_start
            yield held, said if abs(said - start) <= _ROUNDING_SECONDS else start


def adopt_closed_nodes(store: PodStore, placer: Placer) -> None:
    """A pod's status gives its nominated node, and only its rules tell whether that is closed."""
    jobs, nominator, seen = Jobs(store, placer), placer.nominator, set[str]()
    for uid in store.waiting:
        if uid in seen or not (store.pods[uid].nominated_node and nominator.get(uid)):
            continue
        job = jobs.of_pod(uid)
        seen.update(job.uids)
        for pending in jobs.members(job):
            old = nominator.get(pending.pod.uid)
            if old and not old.is_hold and pending.closes_node:
                nominator.withdraw([pending.pod.uid])
                precedence, view = pending.job_precedence, placer.actual
                nominator.add(Nomination.of_preemptor(pending, old.assigned, precedence, view))


def _told(pod: Pod) -> Hold | None:
    return Hold.told_in(pod.condition.message) if pod.condition else None
