"""The scheduler without its I/O: events go in, time among them, and decisions come out.

An event only records what is so, and wakes the pods that it could help. Nothing is decided outside
`step`, so an engine that is fed and never stepped is a warm standby.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Container, Iterable, Mapping
from functools import partial
from operator import attrgetter

import numpy as np

from policysched._compiler import Bundle
from policysched._engine.cycle import Cycle
from policysched._engine.decisions import Decision, Fault, Wait
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.reads import CLOCK_SECONDS
from policysched._engine.reporting.published import published_reservations
from policysched._engine.reporting.wording import message_of
from policysched._engine.settings import Settings
from policysched._engine.state.claims import deallocations
from policysched._engine.state.store import PodState, PodStore
from policysched._engine.waiting.entries import ClassState
from policysched._engine.what_if import WhatIf
from policysched._language import Reads
from policysched._model import (
    AssignedPod,
    Change,
    Cluster,
    ClusterReader,
    DeviceChoice,
    DeviceClaim,
    Event,
    LoadSample,
    Node,
    Object,
    Pod,
    PodGroup,
    Record,
    Selecting,
)
from policysched._plugins import ALLOCATORS

_MAX_UNREPORTED_FAULTS = 100


class Engine:
    def __init__(self, bundle: Bundle, settings: Settings, now: float) -> None:
        self._settings = settings
        self._faults: deque[Fault] = deque(maxlen=_MAX_UNREPORTED_FAULTS)
        self._outbox: deque[Decision] = deque()
        self._cluster = Cluster(ALLOCATORS, settings.gpu_drivers)
        self._store = PodStore(self._cluster, bundle, settings, now, self._faults.append)
        self._placer = Placer(self._store)
        self._declare(bundle)
        self._cycle = Cycle(self._store, self._placer, self._faults.append)
        self._committer, self._starts = self._cycle.committer, self._cycle.starts
        self._intake, self._announcer = self._committer.intake, self._committer.announcer
        self._notice = self._committer.notice
        self._regrouped_at = now
        self._governing: set[tuple[str, str]] = set()  # controllers for which `governs_pods` holds

    # Events

    def upsert(self, item: Object) -> None:
        if isinstance(item, Pod):
            self._put_pod(item)
        elif isinstance(item, Node):
            self._put_node(item)
        elif self._cluster.put_record(item):
            self._record_changed(item)

    def remove(self, kind: str, key: str) -> None:
        if kind == "Pod":
            if self.state(key) is PodState.ASSUMED and (gang := self.gang_of(key)):
                self._starts.may_be_bound(gang, key)
            self._committer.stopped_waiting(key)
            self._notice(self._store.remove(key))
        elif kind == "Node":
            self._notice(self._cluster.remove_node(key))
            self._repool(key)
        elif record := self._cluster.remove_record(kind, key):
            self._record_changed(record)

    def retain(self, kind: str, keys: Container[str]) -> None:
        """After a relist: whatever it did not mention was deleted."""
        if kind == "Pod":
            known = list(self._store.pods)
        elif kind == "Node":
            known = list(self._cluster.nodes.row_of)
        else:
            known = [record.key for record in self._cluster.all_records(kind, Record)]
        for key in known:
            if key not in keys:
                self.remove(kind, key)

    def set_load(self, sample: LoadSample) -> None:
        self._notice(self._cluster.put_load(sample, self._store.now))

    def set_bundle(self, bundle: Bundle) -> None:
        old, self._store.bundle = self._store.bundle, bundle
        if bundle.has_queues or old.has_queues or bundle.pools or old.pools:
            self._declare(bundle, has_changed=_declarations(bundle) != _declarations(old))
        self._cycle.protections.forget()
        self._intake.start_afresh()
        self._announcer.start_afresh()
        # Regrouping visits every placed pod, which can take seconds.
        if bundle.grouping != old.grouping or bundle.queue_resources != old.queue_resources:
            self._regroup()

    def restore_usage(self, means: Mapping[str, Mapping[str, float]], at: float) -> None:
        """Takes over what an earlier leader's `usage` returned at that time."""
        self._store.quota.meter.restore(means, min(at, self._store.now))
        for name in means:
            self._intake.queue.order.queue_changed(name)

    def advance(self, now: float) -> None:
        self._store.now, bundle = now, self._store.bundle
        if now >= self._regrouped_at + CLOCK_SECONDS and Reads.CLOCK in bundle.grouping_reads:
            self._regroup()
        self._notice(self._cluster.expire_load(now))
        self._cycle.settle_queues()
        self._intake.advance()

    def set_unavailable(self, kind: str, why: str | None) -> None:
        """A kind other than Pod and Node cannot be read for this reason. None ends that."""
        if self._cluster.unavailable.get(kind) != why:
            self._cluster.set_unavailable(kind, why)
            for name in self._store.gangs.sized_by_kind(kind):
                self._store.note_gang_change(name)
            self._intake.queue.wake_all()

    def forget(self, uid: str, message: str) -> None:
        """The pod's bind has failed for certain."""
        self.abandon([uid], message)

    def abandon(self, uids: Iterable[str], message: str) -> None:
        """The binds of these pods have failed for certain, or were never sent."""
        assumed = [uid for uid in uids if self.state(uid) is PodState.ASSUMED]
        forgotten = list(filter(None, map(self._cluster.placed, assumed)))
        for each in forgotten:
            self._notice(self._store.forget(each.pod.uid, each.node))
        uids = [each.pod.uid for each in forgotten]
        self._outbox.extend(deallocations(self._store, self._cluster, uids))
        for each in forgotten:
            if each.pod.uid in self._store.waiting:
                self._outbox.extend(self._committer.fail([each.pod.uid], message))
                if (gang := self._store.gangs.get(each.gang)) and gang.placed:
                    if gang.status(self._cluster).missing:
                        # Its siblings hold their nodes, so nobody may take its place meanwhile.
                        self._committer.keep(each)
                    self._starts.bind_failed(gang.name, f"{each.pod.name}: {message}")

    def pin_devices(self, choice: DeviceChoice, change: int) -> None:
        """While a write of this allocation may commit unseen, nobody else gets its devices."""
        self._cluster.devices.holdings.pin(choice, change)

    def eviction_failed(self, uid: str, why: str = "the API server refused") -> None:
        """The victim stays, and for a while it is chosen by no preemptor."""
        self._notice(self._store.mark_unevictable(uid, f"could not be deleted: {why}"))

    def eviction_cancelled(self, uid: str) -> None:
        """The victim was not deleted, through no fault of its own."""
        self._notice(self._store.mark_evicted(uid, evicted=False))
        if assigned := self._cluster.placed(uid):
            for nominee in self._store.reservations.on_node(assigned.node):
                self._intake.back_off(nominee)

    # Decisions

    def step(self) -> list[Decision] | None:
        """One attempt, for the next pod or gang. None when nothing is ready."""
        decisions = [self._outbox.popleft()] if self._outbox else self._cycle.run()
        if self._faults:
            decisions = [*(decisions or ()), *self._faults]
            self._faults.clear()
        return decisions

    # Questions, which change nothing

    @property
    def attempts(self) -> int:
        """How many have been made. A step may make none, and only tell pods their news."""
        return self._cycle.attempts

    @property
    def bundle(self) -> Bundle:
        return self._store.bundle

    @property
    def cluster(self) -> ClusterReader:
        return self._cluster

    def pod(self, uid: str) -> Pod | None:
        return self._store.pods.get(uid)

    def pods(self) -> Collection[Pod]:
        return self._store.pods.values()

    def state(self, uid: str) -> PodState | None:
        return self._store.states.get(uid)

    def gang_of(self, uid: str) -> str | None:
        member = self._store.gangs.member(uid)
        return member.membership.gang if member else None

    def queue_of(self, uid: str) -> str | None:
        if assigned := self._cluster.placed(uid):
            return assigned.standing.queue
        return self._store.waiting[uid].queue if uid in self._store.waiting else None

    def latest_refusal(self, uid: str) -> Wait | None:
        """Why a waiting pod, or the jobs that are like it, failed at the last attempt."""
        job = self._intake.queue.job_of(uid) if uid in self._store.waiting else None
        if job is None or (outcome := job.job_class.outcome) is None:
            return None
        store, account = self._store, outcome.account
        message = message_of(account, job.members, store.view, store.now)
        return Wait(store.pods[uid], account.reason, message, rules=account.rules)

    def holder(self, queue: str | None = None) -> str | None:
        """The gang, or the lone pod's UID, for which room is held in a queue or in none."""
        return self._store.reservations.holders.get(queue)

    def usage(self) -> dict[str, dict[str, float]]:
        """Each queue's decayed usage, by resource."""
        queues, now = self._cluster.queues, self._store.now
        return {
            name: {each: queues.usage(name, each, now) for each in queues.resources}
            for name in queues.past
        }

    def gpu_seconds(self) -> dict[tuple[str, str | None], float]:
        """By queue and pool, since this engine started."""
        return self._store.quota.meter.gpu_seconds(self._store.now)

    def fair_shares(self) -> Mapping[str, Mapping[str, float]]:
        """By queue and resource."""
        self._cycle.settle_queues(at_once=True)
        return self._cluster.queues.shares

    def held_outside(self) -> Mapping[str, float]:
        """What the pods that have no queue request, by resource, in pools too."""
        return self._store.quota.shares.held_outside()

    def waiting_gangs(self) -> int:
        return sum(bool(gang.waiting) for gang in self._store.gangs)

    def waiting_by_queue(self) -> Mapping[str, int]:
        """How many pods wait in each team queue that has any."""
        counts = Counter(map(attrgetter("queue"), self._store.waiting.values()))
        del counts[None]
        return counts

    def pending(self) -> dict[str, int]:
        """How many pods are in each of kube-scheduler's queues."""
        queue = self._intake.queue
        backoff = len(self._intake.backing_off) + queue.count(ClassState.BACKOFF)
        unschedulable = queue.count(ClassState.UNSCHEDULABLE)
        return {
            "active": max(len(self._store.waiting) - backoff - unschedulable, 0),
            "backoff": backoff,
            "unschedulable": unschedulable,
            "gated": self._store.counts[PodState.GATED],
        }

    def oldest_untried(self) -> float | None:
        """When the pod that has waited longest for its first attempt entered the queue."""
        return self._intake.queue.oldest_untried()

    def next_deadline(self) -> float | None:
        """When there may be something to decide, if no event comes first."""
        parts = (self._intake, self._announcer, self._starts)
        due = min(self._store.next_review(), *(each.next_deadline() for each in parts))
        if self._store.waiting:
            due = min(due, self._cycle.protections.next_look(), self._cluster.load.next_expiry())
        if self._store.waiting and self.bundle.has_queues:
            due = min(due, self._store.quota.shares.next_deadline())
        if self._store.waiting and Reads.CLOCK in self.bundle.grouping_reads:
            due = min(due, self._regrouped_at + CLOCK_SECONDS)
        return None if due == math.inf else due

    def adopt_holds(self) -> None:
        """For an engine that is only asked questions about a cluster that another one runs."""
        self.what_if()
        for reservation in published_reservations(self._store, self._placer):
            self._committer.adopt(reservation)

    def what_if(self) -> WhatIf:
        self._cycle.settle_devices()
        self._cycle.settle_queues(at_once=True)
        return WhatIf(self._store, self._placer, self._cycle.planner)

    def _declare(self, bundle: Bundle, *, has_changed: bool = True) -> None:
        store = self._store
        self._cluster.pools.declare(
            {k: partial(test, store.view) for k, test in bundle.pools.items()}
        )
        if has_changed:
            store.quota.declare(bundle, store.reservations.rooms(), store.now)

    def _repool(self, node: str) -> None:
        """A pod is charged in the pool that its node is in now, and in none once that is gone."""
        cluster, pods = self._cluster, self._cluster.pods
        if not cluster.pools.names or (row := cluster.nodes.row_of.get(node)) is None:
            return
        rows = np.flatnonzero((pods.node_rows == row) & pods.counted).tolist()
        for each in list(map(pods.assigned, rows)):
            if each.standing.pool != cluster.pools.of(each.node):
                self._notice(self._store.reindex(each.pod.uid))

    def _put_node(self, node: Node) -> None:
        old = self._cluster.nodes.get(node.name)
        events = self._cluster.put_node(node)
        if old is not None and self._settings.offers(node) and not self._settings.offers(old):
            events.append(Event(Change.NODE_ADDED, events[0].node_row))
        self._notice(events)
        if old is None or old.labels != node.labels:
            self._repool(node.name)

    def _put_pod(self, pod: Pod) -> None:
        store, uid = self._store, pod.uid
        old = store.pods[uid] if uid in store.waiting else None
        if pod.node_name and (gang := self.gang_of(uid)):
            self._starts.may_be_bound(gang, uid)
            if store.states[uid] is PodState.ASSUMED:
                self._starts.gang_changed(gang)
        events = store.put(pod)
        if store.states[uid] is PodState.PENDING:
            adopted = not self._announcer.has_told(uid) and self._adopt_nomination(pod)
            if adopted or old is None or _reads_differently(old, store.pods[uid]):
                self._intake.add(uid)
        elif store.states[uid] is not PodState.ASSUMED:
            self._committer.stopped_waiting(uid)
        self._notice(events)

    def _adopt_nomination(self, pod: Pod) -> bool:
        """Until we have tried a pod ourselves, its nomination by another leader stands."""
        had_room = self._store.reservations.get(pod.uid) is not None
        if pod.nominated_node:
            membership = self._store.waiting[pod.uid]
            standing = self._store.quota.presumed(pod, membership.queue, pod.nominated_node)
            self._committer.keep(
                AssignedPod(pod, pod.nominated_node, membership.gang, standing=standing)
            )
        elif had_room:
            self._committer.release([pod.uid])
        return had_room or bool(pod.nominated_node)

    def _record_changed(self, record: Record) -> None:
        if isinstance(record, PodGroup):
            for name in list(self._store.gangs.sized_by(record)):
                self._store.note_gang_change(name)
                if gang := self._store.gangs.get(name):  # it may give them a domain or a role
                    uids = [*gang.waiting, *gang.placed, *gang.succeeded]
                    self._regroup(filter(self._store.pods.__contains__, uids))
        elif isinstance(record, DeviceClaim):
            self._store.claim_changed(record.key)
        elif record.kind == "Namespace":
            if Reads.NAMESPACES in self.bundle.grouping_reads:
                self._regroup(pod.uid for pod in self.pods() if pod.namespace == record.name)
            self._intake.namespace_changed(record.name)
            self._notice([Event(Change.NAMESPACE, record=record)])
        else:
            if isinstance(record, Selecting):
                self._controller_changed(record)
            self._notice([Event(Change.RECORD, record=record)])

    def _controller_changed(self, record: Selecting) -> None:
        key = record.kind, record.key
        if not record.governs_pods and key not in self._governing:
            return
        self._governing.discard(key)
        current = self._cluster.record(record.kind, Selecting, record.name, record.namespace)
        if current and current.governs_pods:
            self._governing.add(key)
        owned = self._store.owned_by(record.namespace, record.name)
        self._regroup(owned)
        for uid in filter(self._store.waiting.__contains__, owned):
            self._intake.add(uid)  # its time limit or its place may have changed

    def _regroup(self, uids: Iterable[str] | None = None) -> None:
        store = self._store
        if uids is None:
            self._regrouped_at = store.now
        for uid in store.pods if uids is None else uids:
            if self._settings.takes(store.pods[uid]) or self._cluster.pools.names:
                before = store.waiting.get(uid)
                self._notice(store.reindex(uid))
                if store.waiting.get(uid) != before:
                    self._intake.add(uid)


def _declarations(bundle: Bundle) -> tuple[object, ...]:
    return bundle.queues, bundle.queue_resources, bundle.reclaims_shares, [*bundle.pools]


def _reads_differently(old: Pod, new: Pod) -> bool:
    """False for our own status writes, which must wake nothing."""
    fields = ("spec", "labels", "annotations", "owner", "active_deadline", "claims")
    return any(getattr(old, name) != getattr(new, name) for name in fields)
