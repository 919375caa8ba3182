"""Which pods may be moved for a job."""

import math
from collections.abc import Sequence

import numpy as np

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.reads import CLOCK_SECONDS
from policysched._engine.planning.search.budget import charge_for_pods
from policysched._engine.planning.victims.budgets import Allowances
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._model import AssignedPod, Floats, Mask, Rows, View, serves_a_node
from policysched._plugins import queue_amounts, room_for

REST_SECONDS = 3600.0  # between two moves of one job
_MOST_SIZES = 64  # that are checked for room before any search


def beside_all_reservations(placer: Placer, own: frozenset[str] = frozenset()) -> View:
    """The room that is really to be had."""
    cluster = placer.cluster
    uids = (each.pod.uid for each in placer.reservations.rooms() if each.pod.uid not in own)
    return View(cluster, added=np.fromiter(map(cluster.nominated_row, uids), np.intp))


class Movable:
    """`rows` shrinks as the search finds jobs that cannot go after all."""

    def __init__(self, store: PodStore, placer: Placer, job: PendingPod, most_gpus: float) -> None:
        self._placer, pods, now = placer, placer.cluster.pods, job.now
        allowed = placer.bundle.eviction.movable.holds(placer.actual, now)
        assert allowed is not None
        allowed = allowed & (pods.numbers("can come back", can_come_back) > 0)
        allowed &= placer.candidates().take(pods.node_rows)
        allowed &= ~pods.gangs().among([job.gang.name] if job.gang.name else [])
        allowed[placer.rows_of(store.refused)] = False
        mover = job.preemptor._replace(moving=True)
        if (protected := placer.protected(now, mover)) is not None:
            allowed &= ~protected
        rows = np.flatnonzero(allowed)
        rested_at = pods.numbers("moved at", lambda each: each.moved_at).take(rows) + REST_SECONDS
        self.next_change = min(
            rested_at.min(initial=math.inf, where=rested_at > now),
            placer.bundle.eviction.movable.next_change(placer.actual, now, CLOCK_SECONDS),
        )
        rows = rows[rested_at <= now]
        self.allowances = Allowances(placer.cluster, rows, placer.rows_of(store.unseen_victims()))
        rows = rows[self.allowances.allow_each(rows) & (self._gpus_of_job(rows) <= most_gpus)]
        self.rows = rows[self._has_room_elsewhere(rows, job)]
        charge_for_pods(placer, 10 * pods.size)

    def spare(self, pods: Sequence[AssignedPod]) -> None:
        self.rows = np.setdiff1d(self.rows, self._placer.rows_of(each.pod.uid for each in pods))

    def spare_all_like(self, lone: AssignedPod) -> None:
        pods = self._placer.cluster.pods
        kinds = pods.coded("kind to move", _kind).codes
        self.rows = self.rows[
            kinds.take(self.rows) != kinds[self._placer.cluster.row_of(lone.pod.uid)]
        ]

    def _gpus_of_job(self, rows: Rows) -> Floats:
        codes = self._placer.cluster.pods.gangs().codes.take(rows)
        gpus = queue_amounts(self._placer.cluster, "gpu").take(rows)
        return np.where(codes > 0, np.bincount(codes, gpus).take(codes), gpus)

    def _has_room_elsewhere(self, rows: Rows, job: PendingPod) -> Mask:
        """A gang's members may take each other's room, which gains nothing if they are alike."""
        placer, pods = self._placer, self._placer.cluster.pods
        view, passes = beside_all_reservations(placer, job.nominees), np.ones(len(rows), np.bool_)
        sizes = pods.coded("requests", lambda each: each.pod.requests)
        codes, node_rows = sizes.codes.take(rows), pods.node_rows.take(rows)
        gangs = pods.gangs().codes.take(rows)
        for code in np.argsort(-np.bincount(codes))[:_MOST_SIZES].tolist():
            if (alike := codes == code).any():
                placer.work += 1
                has_room = (room_for(sizes.dictionary.values[code], view) > 0) & placer.candidates()
                stays = has_room.take(node_rows[alike]) & (gangs[alike] == 0)
                passes[alike] = has_room.sum() > stays
        size_of_one = np.zeros(gangs.max(initial=0) + 1, codes.dtype)
        size_of_one[gangs] = codes
        is_mixed = np.bincount(gangs, codes != size_of_one.take(gangs)) > 0
        return passes | (is_mixed.take(gangs) & (gangs > 0))


def can_come_back(each: AssignedPod) -> bool:
    pod = each.pod
    has_controller = pod.owner is not None and not serves_a_node(pod)
    return each.is_ours and has_controller and not (pod.terminating or each.unevictable)


def _kind(each: AssignedPod) -> object:
    """A volume or a claim may tie one pod to its node, and say nothing of the others."""
    pod = each.pod
    shared = (each.gang, pod.namespace, pod.spec, pod.owner, each.standing.pool)
    return pod.uid if pod.mounts or not all(e.is_generated for e in pod.claims) else shared
