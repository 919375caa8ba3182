"""When room will be free: at the latest, going by time limits, and as a guess without them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from policysched._engine.planning.holds.room import nodes_of, size_of
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import Precedence, may_evict, yields_to
from policysched._engine.state.reservations import UNKNOWN
from policysched._model import AssignedPod, Cluster, Floats, Rows

_LEAST_GUESS_SECONDS = 3600.0


class LikelyWaits:
    """By node, a guess at the seconds until the `passing` pods have made room for a pod.

    Run times have a long tail: the longer a pod with no time limit has run, the longer it will.
    """

    def __init__(self, cluster: Cluster, passing: Rows, now: float) -> None:
        self._cluster, self._passing, self._now = cluster, passing, now
        self._until_all_gone: dict[str, Floats] = {}

    def of(self, pending: PendingPod) -> Floats:
        waits = np.zeros(self._cluster.nodes.size)
        for resource, amount in size_of(pending).items():
            ledger = self._cluster.nodes.ledger(resource)
            lacking = ledger.lacking(amount)
            if np.count_nonzero(lacking):
                if resource not in self._until_all_gone:
                    self._until_all_gone[resource] = self._until_users_are_gone(resource)
                lacking *= self._until_all_gone[resource]
                waits = np.maximum(waits, lacking / np.maximum(ledger.requested, 1))
        return waits

    def _until_users_are_gone(self, resource: str) -> Floats:
        pods, passing, size = self._cluster.pods, self._passing, self._cluster.nodes.size
        left = pods.ends_by().take(passing) - self._now
        ran = np.maximum(self._now - pods.since().take(passing), 0)
        is_known, node_rows = (left >= 0) & (left < math.inf), pods.node_rows.take(passing)
        guesses = np.where(is_known, 0, ran + _LEAST_GUESS_SECONDS)
        uses, seconds = pods.charges(resource).take(passing) > 0, np.zeros(size)
        np.maximum.at(seconds, node_rows[uses & is_known], left[uses & is_known])
        return seconds + np.bincount(node_rows, guesses * uses, size)


def overrunners(placer: Placer, sample: PendingPod) -> frozenset[str]:
    """The pods that came onto a job's held nodes, and are still there after their time limit."""
    reservations = placer.reservations
    if not (sample.nominees and (history := reservations.histories.get(sample.job))):
        return frozenset()
    nodes = {each.room.node for each in reservations.owned_by(sample.job).values()}
    return frozenset(
        each.pod.uid
        for each in filter(None, map(placer.cluster.placed, history.guests))
        if each.node in nodes and _promised_end(each, history.guests) < sample.now
        if not each.is_leaving
        # Another queue's cover is no more shrunk for this than for a reclaim.
        if each.standing.queue in (None, sample.standing.queue)
        or yields_to(sample.precedence, Precedence.of(each))
        # One that outranks the job made no promise, and would only come back to evict it.
        if not may_evict(Precedence.of(each), sample.precedence)
    )


def _promised_end(each: AssignedPod, guests: Mapping[str, float]) -> float:
    """A guest can shorten the time limit that let it in, but not lengthen it."""
    return min(each.ends_by, each.since + guests.get(each.pod.uid, math.inf))


def latest_start(
    cluster: Cluster, assignments: Sequence[Assignment], guests: Mapping[str, float]
) -> float:
    sample, pods = assignments[0][0], cluster.pods
    now, is_held = sample.now, nodes_of(cluster, assignments).take(pods.node_rows) & pods.counted
    has_end = (pods.ends_by() < math.inf) | (pods.terminating() > 0)
    if not (guests or has_end[is_held].any()):
        return UNKNOWN
    lacking: dict[int, Counter[str]] = {}
    for pending, row in assignments:
        lacking.setdefault(row, Counter()).update(size_of(pending))
    for row, amounts in lacking.items():
        amounts.subtract({name: int(cluster.nodes.ledger(name).free[row]) for name in amounts})

    def end_of(each: AssignedPod) -> float:
        if each.pod.uid in sample.overrunners:
            return now
        end = each.pod.grace_ends if each.pod.terminating else _promised_end(each, guests)
        return end if end >= now else math.inf  # it is past its limit, which then tells nothing

    rows = is_held.nonzero()[0].tolist()
    latest = UNKNOWN
    for end, row in sorted((end_of(pods.assigned(row)), row) for row in rows):
        amounts, charges = (
            lacking[int(pods.node_rows[row])],
            pods.assigned(row).pod.resources.charges,
        )
        if any(amount > 0 and name in charges for name, amount in amounts.items()):
            amounts.subtract({name: charges.get(name, 0) for name in amounts})
            latest = end
    is_met = all(amount <= 0 for amounts in lacking.values() for amount in amounts.values())
    return latest if is_met and latest < math.inf else UNKNOWN
