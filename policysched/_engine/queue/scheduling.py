"""The scheduling queue: each pending pod is either active or parked.

A woken pod goes straight back into the queue, in its proper place. Only when it is woken again and
again while the queue never runs dry does it *cool* until the queue does, or for a second, so that
hopeless pods of high priority cannot keep the others from their turn.
"""

from collections import Counter
from collections.abc import Iterable
from weakref import WeakSet

from policysched._engine.decisions import Fault, ReportFault, internal_error
from policysched._engine.gangs.index import Gang, GangStatus
from policysched._engine.placement.nominator import Nominator
from policysched._engine.queue.active import Queue
from policysched._engine.queue.unschedulable import Parked, Parking
from policysched._engine.store import PodStore
from policysched._language import Reads
from policysched._model import Change, Event, View

_FREE_WAKE_UPS = 2
_COOLING_SECONDS = 1.0
_MAX_BACK_OFF_SECONDS = 10.0


class SchedulingQueue:
    def __init__(self, store: PodStore, view: View, report: ReportFault) -> None:
        self._report = report
        self._started: WeakSet[Gang] = WeakSet()  # as of when their waiting members were ranked
        self.parking = Parking()
        self.active = Queue(store.bundle, view, report)
        self.faulty: dict[str, str] = {}  # could not be queued, and are yet to be told why
        self._store = store
        self._view = view
        self._wake_ups: Counter[str] = Counter()  # since the queue last ran dry
        self._cooling: dict[str, None] = {}
        self._errors: Counter[str] = Counter()

    def activate(self, uids: Iterable[str]) -> None:
        statuses: dict[Gang, GangStatus] = {}
        for uid in uids:
            self.parking.discard(uid)
            self.faulty.pop(uid, None)
            membership = self._store.waiting[uid]
            if membership.gang is None and membership.problem:
                self._set_aside(uid, membership.problem)
                continue
            try:
                gang = self._store.gang_of(uid)
                if gang is not None and gang not in statuses:
                    statuses[gang] = gang.status(self._view.cluster)
                self.active.push(self._store.pending(uid, statuses[gang] if gang else None))
            except Exception as error:  # one pod's fault must not stop the others
                self._report(Fault(self._store.pods[uid], error))
                self._set_aside(uid, internal_error(error))

    def remove(self, uid: str) -> None:
        self.faulty.pop(uid, None)
        self.active.discard(uid)
        self.parking.discard(uid)

    def forget_errors(self, uid: str) -> None:
        self._errors.pop(uid, None)

    def activate_all(self) -> None:
        self.active = Queue(self._store.bundle, self._view, self._report)
        self.activate(self._store.waiting)

    def pop(self) -> str | None:
        if not self.active:
            self._wake_ups.clear()
            for name in self._cooling:
                self.activate(self.parking.release(name))
            self._cooling.clear()
        return self.active.pop() if self.active else None

    def park(self, name: str, entry: Parked, until: float) -> None:
        for uid in entry.uids:
            self.active.discard(uid)
        self._cooling.pop(name, None)
        self.parking.park(name, entry, until)

    def back_off(self, uid: str) -> None:
        """After an error: 1, 2, 4, 8 and then 10 seconds, whatever happens meanwhile."""
        delay = min(2.0 ** min(self._errors[uid], 4), _MAX_BACK_OFF_SECONDS)
        self._errors[uid] += 1
        self.park(uid, Parked({uid}, backing_off=True), self._store.now + delay)

    def notice(self, events: Iterable[Event], nominator: Nominator) -> None:
        cluster = self._view.cluster
        for event in events:
            for name in self.parking.helped_by(event, cluster, self._report):
                self.wake(name)
            if event.node_row >= 0 and event.change is not Change.POD_DETAILS:
                for uid in nominator.on_node(cluster.nodes.names[event.node_row]):
                    self.wake(self.parking.name_of(uid))

    def counts(self) -> dict[str, int]:
        return {
            "active": len(self.active),
            "backoff": self.parking.count(backing_off=True),
            "unschedulable": self.parking.count(backing_off=False),
        }

    def gang_started(self, gang: Gang) -> None:
        self._started.add(gang)
        self.activate(list(gang.waiting))

    def wake(self, name: str | None, *, urgently: bool = False) -> None:
        entry = None if name is None else self.parking.get(name)
        if name is None or entry is None or entry.backing_off:
            return
        self._wake_ups[name] += 1
        uids = self.parking.release(name)
        if urgently or self._wake_ups[name] <= _FREE_WAKE_UPS:
            self.activate(uids)
        else:
            cooling = Parked(set(uids), backing_off=True)
            self.park(name, cooling, self._store.now + _COOLING_SECONDS)
            self._cooling[name] = None

    def gang_changed(self, gang: Gang) -> None:
        had_started, status = gang in self._started, gang.status(self._view.cluster)
        (self._started.discard if status.goes_whole else self._started.add)(gang)
        uids = [uid for uid in gang.waiting if not self._is_backing_off(uid)]
        if not status.complete:
            self.activate(uids[:1])  # one turn tells them all
        elif not had_started or status.goes_whole or self._reads_gang(uids[:1]):
            self.activate(uids)

    def namespace_changed(self, namespace: str) -> None:
        if Reads.NAMESPACES in self._store.bundle.ordering_reads:
            pods = self._store.pods
            self.activate([uid for uid in self.active if pods[uid].namespace == namespace])

    def _set_aside(self, uid: str, message: str) -> None:
        self.active.discard(uid)
        self.faulty[uid] = message

    def _is_backing_off(self, uid: str) -> bool:
        entry = self.parking.get(uid)
        return entry is not None and entry.backing_off

    def _reads_gang(self, uids: list[str]) -> bool:
        try:
            return Reads.GANG in self._store.bundle.ordering_reads or any(
                Reads.GANG in self._store.pending(uid).rules.reads for uid in uids
            )
        except Exception:  # admitting the pod will report it
            return True

    def wake_overdue(self) -> None:
        while (due := self.parking.next_deadline()) and due[0] <= self._store.now:
            self._cooling.pop(due[1], None)
            self.activate(self.parking.release(due[1]))
