"""Records a changed pod, node, other object or bundle, and tells the parts that it concerns."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from policysched._compiler import Bundle
from policysched._engine.cycle import Cycle
from policysched._engine.planning.reads import CLOCK_SECONDS
from policysched._engine.state.gangs.markers import CLIQUE, has_cliques
from policysched._engine.state.pod_states import PodState
from policysched._engine.state.stand_ins import replaces
from policysched._engine.state.store import PodStore
from policysched._language import Reads
from policysched._model import (
    AssignedPod,
    Change,
    DeviceClaim,
    Event,
    Node,
    Pod,
    PodGroup,
    Record,
    Selecting,
)

_NO_CONTROLLER = Selecting(kind="", namespace="", name="", version="", selector=None)


class Updates:
    def __init__(self, store: PodStore, cycle: Cycle) -> None:
        self._store, self._cluster, self._settings = store, store.cluster, store.settings
        self._cycle, self._committer, self._starts = cycle, cycle.committer, cycle.starts
        self._intake, self._announcer = cycle.committer.intake, cycle.committer.announcer
        self._notice = cycle.committer.notice
        self._regrouped_at = store.now
        self._has_cliques = False

    @property
    def regroup_at(self) -> float:
        """When the rules that put pods in gangs and queues must next see the time."""
        reads_clock = Reads.CLOCK in self._store.bundle.grouping_reads
        return self._regrouped_at + CLOCK_SECONDS if reads_clock else math.inf

    def put_pod(self, pod: Pod) -> None:
        store, uid = self._store, pod.uid
        old = store.pods[uid] if uid in store.waiting else None
        if pod.node_name and (gang := self._store.gangs.name_of(uid)):
            self._starts.may_be_bound(gang, uid)
            if store.states[uid] is PodState.ASSUMED:
                self._starts.gang_changed(gang)
        is_known = uid in store.pods
        events = store.put(pod)
        if (state := store.states[uid]) is PodState.PENDING:
            self._committer.destinations.hand_over(uid)
            adopted = not self._announcer.has_told(uid) and self._adopt_nomination(pod)
            if adopted or old is None or _reads_differently(old, store.pods[uid]):
                self._intake.add(uid)
        elif is_known and state is not PodState.ASSUMED:
            self._committer.stopped_waiting(uid)
        self._notice(events)

    def put_node(self, node: Node) -> None:
        old = self._cluster.nodes.get(node.name)
        events = self._cluster.put_node(node)
        if old is not None and self._settings.offers(node) and not self._settings.offers(old):
            events.append(Event(Change.NODE_ADDED, events[0].node_row))
        self._notice(events)
        if old is None or old.labels != node.labels:
            self._repool(node.name)
            if self._has_cliques or CLIQUE in node.labels:
                self._review_cliques()
        if node.is_unreachable != (old is None or old.is_unreachable):
            self._recharge_leavers(node.name)

    def put_record(self, record: Record) -> None:
        old = self._cluster.record(record.kind, Selecting, record.name, record.namespace)
        if self._cluster.put_record(record):
            if isinstance(record, Selecting) and record.workload:
                self._controller_changed(old, record)
                if old and old.selector == record.selector:
                    return  # no filter reads anything else of it
            self._record_changed(record)

    def remove(self, kind: str, key: str) -> None:
        if kind == "Pod":
            if self._store.states.get(key) is PodState.ASSUMED and (
                gang := self._store.gangs.name_of(key)
            ):
                self._starts.may_be_bound(gang, key)
            self._committer.stopped_waiting(key)
            self._notice(self._store.remove(key))
        elif kind == "Node":
            self._notice(self._cluster.remove_node(key))
            self._repool(key)
            if self._has_cliques:
                self._review_cliques()
            self._recharge_leavers(key)
        elif record := self._cluster.remove_record(kind, key):
            if isinstance(record, Selecting) and record.workload:
                self._controller_changed(record, None)
            self._record_changed(record)

    def set_bundle(self, bundle: Bundle) -> None:
        old, self._store.bundle = self._store.bundle, bundle
        if bundle.has_queues or old.has_queues or bundle.pools or old.pools:
            declare(self._store, bundle, has_changed=_declarations(bundle) != _declarations(old))
        self._cycle.protections.forget()
        self._intake.start_afresh()
        self._announcer.start_afresh()
        # Regrouping visits every placed pod, which can take seconds.
        if _grouping(bundle) != _grouping(old):
            self.regroup()

    def set_unavailable(self, kind: str, why: str | None) -> None:
        self._cluster.set_unavailable(kind, why)
        store = self._store
        for name in store.gangs.sized_by_kind(kind):
            store.note_gang_change(name)
        if store.bundle.reads_workloads:
            pods = store.pods.values()
            self.regroup([e.uid for e in pods if e.workload and e.workload.unread == kind])
        self._intake.queue.wake_all()

    def regroup(self, uids: Iterable[str] | None = None) -> None:
        store = self._store
        if uids is None:
            self._regrouped_at = store.now
        concerns_all = self._cluster.pools.names or store.bundle.reads_workloads
        for uid in store.pods if uids is None else uids:
            if concerns_all or self._settings.takes(store.pods[uid]):
                before = store.waiting.get(uid), store.pods[uid].workload
                self._notice(store.reindex(uid))
                if (
                    uid in store.waiting
                    and (store.waiting[uid], store.pods[uid].workload) != before
                ):
                    self._committer.destinations.hand_over(uid)
                    self._intake.add(uid)

    def resume_moves(self, destinations: Mapping[str, str]) -> None:
        cluster, reservations, heirs = self._cluster, self._store.reservations, set[str]()
        for uid, node in destinations.items():
            if uid in self._store.waiting:
                self._nominate(self._store.pods[uid], node)
        for uid, node in destinations.items():
            if (
                (victim := cluster.placed(uid))
                and victim.pod.terminating
                and cluster.nodes.get(node)
            ):
                rooms = (each.room for each in reservations.on_node(node).values())
                there = (e.pod.uid for e in (*self._pods_on(node), *rooms) if replaces(e, victim))
                if heir := next((each for each in there if each not in heirs), None):
                    heirs.add(heir)
                self._committer.destinations.resume(victim, cluster.nodes.row_of[node], heir)
        for uid in list(self._store.waiting):
            self._committer.destinations.hand_over(uid)
            if uid in self._store.reservations.destinations:
                self._intake.add(uid)

    def _repool(self, node: str) -> None:
        """A pod is charged in the pool that its node is in now, and in none once that is gone."""
        pools = self._cluster.pools
        for each in self._pods_on(node) if pools.names else ():
            if each.standing.pool != pools.of(each.node):
                self._notice(self._store.reindex(each.pod.uid))

    def _review_cliques(self) -> None:
        if self._has_cliques != has_cliques(self._cluster):
            self._has_cliques = not self._has_cliques
            self.regroup(list(self._store.claimants.pods))

    def _recharge_leavers(self, node: str) -> None:
        """Past its grace period, a pod counts for its queue only while its node can be reached."""
        for each in self._pods_on(node) if self._store.bundle.has_queues else ():
            if each.pod.terminating:
                self._notice(self._store.reindex(each.pod.uid))

    def _pods_on(self, node: str) -> list[AssignedPod]:
        pods, row = self._cluster.pods, self._cluster.nodes.row_of.get(node)
        if row is None:
            return []
        return list(
            map(pods.assigned, np.flatnonzero((pods.node_rows == row) & pods.counted).tolist())
        )

    def _adopt_nomination(self, pod: Pod) -> bool:
        """Until we have tried a pod ourselves, its nomination by another leader stands."""
        if pod.uid in self._store.reservations.destinations:
            return True
        had_room = self._store.reservations.get(pod.uid) is not None
        if pod.nominated_node:
            self._nominate(pod, pod.nominated_node)
        elif had_room:
            self._committer.books.release([pod.uid])
        return had_room or bool(pod.nominated_node)

    def _nominate(self, pod: Pod, node: str) -> None:
        membership = self._store.waiting[pod.uid]
        standing = self._store.quota.presumed(pod, membership.queue, node)
        self._committer.books.keep(AssignedPod(pod, node, membership.gang, standing=standing))

    def _record_changed(self, record: Record) -> None:
        if isinstance(record, PodGroup):
            for name in list(self._store.gangs.sized_by(record)):
                self._store.note_gang_change(name)
                if gang := self._store.gangs.get(name):  # it may give them a domain or a role
                    uids = [*gang.waiting, *gang.placed, *gang.succeeded]
                    self.regroup(filter(self._store.pods.__contains__, uids))
        elif isinstance(record, DeviceClaim):
            self._store.claimants.claim_changed(record.key)
        elif record.kind == "Namespace":
            if Reads.NAMESPACES in self._store.bundle.grouping_reads:
                self.regroup(
                    pod.uid for pod in self._store.pods.values() if pod.namespace == record.name
                )
            self._intake.namespace_changed(record.name)
            self._notice([Event(Change.NAMESPACE, record=record)])
        else:
            self._notice([Event(Change.RECORD, record=record)])

    def _controller_changed(self, old: Selecting | None, new: Selecting | None) -> None:
        store, record = self._store, new or old
        assert record is not None
        store.owners.count_controller(old, -1)
        store.owners.count_controller(new, 1)
        before, after = old or _NO_CONTROLLER, new or _NO_CONTROLLER
        owned = partial(store.owners.pods_of, record.namespace, record.name)
        if before.pod_terms != after.pod_terms:
            self.regroup(owned())
            for uid in filter(store.waiting.__contains__, owned()):
                self._intake.add(uid)  # its time limit or its place may have changed
        if not store.bundle.reads_workloads:
            return
        if (before.workload, before.parent) != (after.workload, after.parent):
            self.regroup(store.owners.pods_beneath(record.namespace, record.name))
        elif before.retired != after.retired:
            self.regroup(filter(store.waiting.__contains__, owned()))


def declare(store: PodStore, bundle: Bundle, *, has_changed: bool = True) -> None:
    store.cluster.pools.declare({k: partial(test, store.view) for k, test in bundle.pools.items()})
    if has_changed:
        store.quota.declare(bundle, store.reservations.rooms(), store.now)


def _grouping(bundle: Bundle) -> tuple[object, ...]:
    return bundle.grouping, bundle.queue_resources, bundle.reads_workloads


def _declarations(bundle: Bundle) -> tuple[object, ...]:
    return bundle.queues, bundle.queue_resources, bundle.reclaims_shares, [*bundle.pools]


def _reads_differently(old: Pod, new: Pod) -> bool:
    """False for our own status writes, which must wake nothing."""
    fields = ("spec", "labels", "annotations", "owner", "workload", "active_deadline", "claims")
    return any(getattr(old, name) != getattr(new, name) for name in fields)
