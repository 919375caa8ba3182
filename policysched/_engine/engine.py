"""The scheduler without its I/O: events go in, time among them, and decisions come out.

Events only record what is so and wake the pods that it could help. Nothing is decided outside
`step`, so an engine that is fed and never stepped is a warm standby.
"""

from collections import deque
from collections.abc import Container, Iterable
from contextlib import AbstractContextManager

from policysched._compiler import Bundle
from policysched._engine.cycle import CLOCK_SECONDS, Turns
from policysched._engine.decisions import Decision
from policysched._engine.gangs.holds import Holds
from policysched._engine.pending import PendingPod
from policysched._engine.placement.nominator import Nomination
from policysched._engine.placement.placer import Placer
from policysched._engine.plan import Outcome
from policysched._engine.queue.scheduling import WaitingRoom
from policysched._engine.settings import Settings
from policysched._engine.store import PodStore
from policysched._language import Reads
from policysched._model import (
    AssignedPod,
    Change,
    Cluster,
    Event,
    Node,
    Object,
    Pod,
    PodGroup,
    Record,
)

_RERANK_SECONDS = 1.0  # for `order` rules that read the time


class Engine:
    def __init__(self, bundle: Bundle, settings: Settings, now: float) -> None:
        self.cluster = Cluster()
        self.store = PodStore(self.cluster, bundle, settings, now)
        self.placer = Placer(self.cluster, settings)
        self._room = WaitingRoom(self.store, self.placer.actual)
        self._holds = Holds(self.placer, self.store.gangs, settings.hold_after)
        self._turns = Turns(self.store, self._room, self.placer, self._holds, self._notice)
        self._settings = settings
        self._outbox: deque[Decision] = deque()
        self._ranked_at = self._regrouped_at = now

    def upsert(self, item: Object) -> None:
        if isinstance(item, Pod):
            self._put_pod(item)
        elif isinstance(item, Node):
            self._put_node(item)
        elif self.cluster.put_record(item):
            self._record_changed(item)

    def remove(self, kind: str, key: str) -> None:
        if kind == "Pod":
            self._leave(key)
            self._notice(self.store.remove(key))
        elif kind == "Node":
            self._notice(self.cluster.remove_node(key))
        elif record := self.cluster.remove_record(kind, key):
            self._record_changed(record)

    def retain(self, kind: str, keys: Container[str]) -> None:
        """After a relist: whatever it did not mention was deleted."""
        if kind == "Pod":
            known = list(self.store.pods)
        elif kind == "Node":
            known = list(self.cluster.nodes.row_of)
        else:
            known = [record.key for record in self.cluster.all_records(kind, Record)]
        for key in known:
            if key not in keys:
                self.remove(kind, key)

    def set_bundle(self, bundle: Bundle) -> None:
        old, self.store.bundle = self.store.bundle, bundle
        self._turns.lone.forget_failures()
        self._room.admit_everyone()
        if bundle.grouping != old.grouping:  # it visits every placed pod, which can take seconds
            self._regroup()

    def advance(self, now: float) -> None:
        store = self.store
        store.now = now
        if now >= self._regrouped_at + CLOCK_SECONDS and Reads.CLOCK in store.bundle.grouping_reads:
            self._regroup()
        if now >= self._ranked_at + _RERANK_SECONDS:
            self._ranked_at = now
            if Reads.CLOCK in store.bundle.ordering_reads:
                self._room.admit(list(self._room.queue))
        self._room.wake_overdue()

    def step(self) -> list[Decision] | None:
        """One attempt, for the next pod or gang. None when nothing is ready."""
        if self._outbox:
            return [self._outbox.popleft()]
        self._wake_gangs()
        uid = self._room.next()
        if uid is not None:
            return self._turns.take(uid)
        if self._room.faulty:
            uid, message = self._room.faulty.popitem()
            return self._turns.fail([uid], message)
        return None

    def rehearse(self, uid: str) -> AbstractContextManager[tuple[list[PendingPod], Outcome]]:
        """A waiting pod's turn, out of order and without effect."""
        return self._turns.rehearse(uid)

    def forget(self, uid: str, message: str) -> None:
        """The pod's bind has failed for certain."""
        assigned = self.cluster.placed(uid)
        if assigned is None or not self.store.is_reserved(uid):
            return
        self._notice(self.store.unreserve(uid))
        if uid in self.store.waiting:
            self._outbox.extend(self._turns.fail([uid], message))
            if assigned.gang is not None:  # its siblings are bound: nobody may take its place
                self.placer.nominator.make(Nomination(assigned, assigned.pod.priority))

    def abandon(self, uids: Iterable[str], message: str) -> None:
        """Like `forget`, for all the pods of a Bind that was never begun: no place is kept."""
        for uid in filter(self.store.is_reserved, uids):
            self._notice(self.store.unreserve(uid))
            if uid in self.store.waiting:
                self._outbox.extend(self._turns.fail([uid], message))

    def eviction_failed(self, uid: str) -> None:
        self._notice(self.store.mark_evicted(uid, evicted=False))
        if assigned := self.cluster.placed(uid):
            for nominee in self.placer.nominator.on_node(assigned.node):
                self._room.back_off(nominee)

    def next_deadline(self) -> float | None:
        due = self._room.parking.next_deadline()
        deadlines = [] if due is None else [due[0]]
        if self.store.waiting and Reads.CLOCK in self.store.bundle.grouping_reads:
            deadlines.append(self._regrouped_at + CLOCK_SECONDS)
        return min(deadlines, default=None)

    def pod(self, uid: str) -> Pod | None:
        return self.store.pods.get(uid)

    def pending(self) -> dict[str, int]:
        return {
            "active": len(self._room.queue),
            "backoff": self._room.parking.count(backing_off=True),
            "unschedulable": self._room.parking.count(backing_off=False),
            "gated": len(self.store.gated),
        }

    def _put_node(self, node: Node) -> None:
        old = self.cluster.nodes.get(node.name)
        events = self.cluster.put_node(node)
        if old is not None and self._settings.offers(node) and not self._settings.offers(old):
            events.append(Event(Change.NODE_ADDED, events[0].node_row))
        self._notice(events)

    def _put_pod(self, pod: Pod) -> None:
        store, uid = self.store, pod.uid
        old = store.pods[uid] if uid in store.waiting else None
        events = store.put(pod)
        if uid not in store.waiting:
            if not store.is_reserved(uid):
                self._leave(uid)
        elif old is None or _reads_differently(old, pod):
            self._room.admit([uid])
        if uid in store.waiting and not self._turns.has_tried(uid):
            self._adopt_nomination(pod)
        self._notice(events)

    def _adopt_nomination(self, pod: Pod) -> None:
        """Until we have tried a pod ourselves, what another leader promised it stands."""
        nominator = self.placer.nominator
        self._notice(event for _, event in nominator.withdraw([pod.uid]).values())
        if pod.nominated_node:
            nominee = AssignedPod(pod, pod.nominated_node, self.store.waiting[pod.uid].gang)
            nominator.make(Nomination(nominee, pod.priority))

    def _leave(self, uid: str) -> None:
        """The pod waits no more."""
        self._room.dismiss(uid)
        self._room.forget_errors(uid)
        self._turns.forget(uid)
        self._notice(event for _, event in self.placer.nominator.withdraw([uid]).values())

    def _notice(self, events: Iterable[Event]) -> None:
        room = self._room
        for event in events:
            room.notice(event)
            if event.node_row >= 0 and event.change is not Change.POD_DETAILS:
                for uid in self.placer.nominator.on_node(self.cluster.nodes.names[event.node_row]):
                    room.wake(room.parking.name_of(uid))

    def _record_changed(self, record: Record) -> None:
        if isinstance(record, PodGroup):
            self.store.changed_gangs.update(dict.fromkeys(self.store.gangs.sized_by(record)))
        elif record.kind == "Namespace":
            if Reads.NAMESPACES in self.store.bundle.grouping_reads:
                self._regroup(record.name)
            self._room.namespace_changed(record.name)
            self._notice([Event(Change.NAMESPACE, record=record)])
        else:
            self._notice([Event(Change.RECORD, record=record)])

    def _regroup(self, namespace: str | None = None) -> None:
        store = self.store
        if namespace is None:
            self._regrouped_at = store.now
        for uid, pod in store.pods.items():
            if namespace in (None, pod.namespace) and store.claims(pod):
                before = store.waiting.get(uid)
                self._notice(store.refile(uid))
                if store.waiting.get(uid) != before:
                    self._room.admit([uid])

    def _wake_gangs(self) -> None:
        """Put off until now, so that a thousand arrivals cost one pass over the gang."""
        store, room = self.store, self._room
        while store.changed_gangs:
            name, _ = store.changed_gangs.popitem()
            if gang := store.gangs.get(name):
                room.gang_changed(gang)
        if self._holds.contenders and self.placer.nominator.holder() is None:
            while self._holds.contenders:
                room.wake(self._holds.contenders.popitem()[0], urgently=True)


def _reads_differently(old: Pod, new: Pod) -> bool:
    """Not so for our own status writes, which must wake nothing."""
    return (old.spec, old.labels, old.annotations, old.owner) != (
        new.spec,
        new.labels,
        new.annotations,
        new.owner,
    )
