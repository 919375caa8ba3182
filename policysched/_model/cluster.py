"""Everything the scheduler knows of the cluster.

A pod is *placed* when it is bound or has been chosen for a node, and then it counts everywhere.
A pod is *nominated* when room is set aside for it while it still waits, and then it counts
only in a View that asks for it. Placing and unplacing can be tried inside a transaction.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

import msgspec

from policysched._model.allocation import Allocation, Reserver
from policysched._model.census import Census
from policysched._model.changes import Change, Event, node_changes, pod_changes
from policysched._model.devices.claims import DeviceClaim
from policysched._model.devices.index import Devices
from policysched._model.load import Load, LoadSample
from policysched._model.objects.node import Node
from policysched._model.objects.records import Namespace, Record
from policysched._model.pools import Pools
from policysched._model.queues.accounts import Queues
from policysched._model.queues.tree import QueueSpec
from policysched._model.sharing import EMPTY, Labels, Memo
from policysched._model.storage.index import Storage
from policysched._model.tables.nodes import NodeTable
from policysched._model.tables.pods import AssignedPod, PodTable

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class Transaction:
    """Undone on leaving its `with` block."""

    def __init__(self, log: list[tuple[AssignedPod, bool]], undo: Callable[[int], None]) -> None:
        self._log = log
        self._undo = undo
        self._keep = len(log)

    def mark(self) -> int:
        return len(self._log)

    def roll_back(self, mark: int | None = None) -> None:
        self._undo(self._keep if mark is None else mark)


class ClusterReader(Protocol):
    """What code outside the engine may ask of the cluster."""

    @property
    def nodes(self) -> NodeTable: ...
    @property
    def storage(self) -> Storage: ...
    @property
    def devices(self) -> Devices: ...
    @property
    def queues(self) -> Queues: ...
    @property
    def pools(self) -> Pools: ...
    def placed(self, uid: str) -> AssignedPod | None: ...
    def assigned_pods(self) -> Iterator[AssignedPod]: ...
    def record(self, kind: str, expected: type[R], name: str, namespace: str = "") -> R | None: ...
    def all_records(self, kind: str, expected: type[R]) -> Iterator[R]: ...


class Cluster:
    def __init__(self, allocators: Sequence[Reserver], gpu_drivers: Collection[str] = ()) -> None:
        self.allocators = allocators
        self.nodes = NodeTable()
        self.pods = PodTable()
        self.storage = Storage(self.nodes, self.pods)
        self.devices = Devices(self.nodes, self.pods, gpu_drivers)
        self.load = Load(self.nodes)
        self.census = Census()
        self.pools = Pools(self.nodes)
        self.queues = Queues()
        self.in_transaction = False
        self.unavailable: dict[str, str] = {}  # the kinds that cannot be read now, and why
        self.version = 0  # changes with anything at all
        self._placed_rows: dict[str, int] = {}
        self._nominated_rows: dict[str, int] = {}
        self._records: defaultdict[str, dict[str, dict[str, Record]]] = defaultdict(dict)
        self._record_versions: defaultdict[str, int] = defaultdict(int)
        self._record_memos: defaultdict[str, Memo] = defaultdict(lambda: Memo(512))
        self._log: list[tuple[AssignedPod, bool]] | None = None

    def put_node(self, node: Node) -> list[Event]:
        changes = list(node_changes(self.nodes.get(node.name), node))
        if not changes:
            return []
        self.version += 1
        row = self.nodes.put(node)
        return [Event(change, row) for change in changes]

    def remove_node(self, name: str) -> list[Event]:
        if self.nodes.get(name) is None:
            return []
        self.version += 1
        return [Event(Change.NODE_REMOVED, self.nodes.remove(name))]

    def put_load(self, sample: LoadSample, now: float) -> list[Event]:
        events = self.load.put(sample, now)
        self.version += len(events)
        return events

    def expire_load(self, now: float) -> list[Event]:
        events = self.load.expire(now)
        self.version += len(events)
        return events

    def placed(self, uid: str) -> AssignedPod | None:
        row = self._placed_rows.get(uid)
        return None if row is None else self.pods.items[row]

    def row_of(self, uid: str) -> int:
        return self._placed_rows[uid]

    def nominated_row(self, uid: str) -> int:
        return self._nominated_rows[uid]

    def assigned_pods(self) -> Iterator[AssignedPod]:
        return (self.pods.assigned(row) for row in self._placed_rows.values())

    def unwritten(self, assigned: AssignedPod) -> tuple[Allocation, ...]:
        if not assigned.allocations:
            return ()
        allocators = (each for each in self.allocators if each.serves(assigned.pod))
        return tuple(found for each in allocators for found in each.unwritten(self, assigned))

    def place(self, assigned: AssignedPod) -> Event:
        pod = assigned.pod
        assert pod.uid not in self._placed_rows
        node_row = self.nodes.hold_row(assigned.node)
        self._placed_rows[pod.uid] = self._occupy(assigned, node_row, counted=True)
        self.nodes.charge(node_row, pod.resources.charges, 1)
        self._changed(assigned, placed=True)
        return Event(Change.POD_PLACED, node_row, (pod,))

    def unplace(self, uid: str) -> Event:
        row = self._placed_rows.pop(uid)
        assigned = self.pods.assigned(row)
        self.nodes.charge(self.pods.node_rows.item(row), assigned.pod.resources.charges, -1)
        self._changed(assigned, placed=False)
        return self._vacate(row)

    def put_assigned(self, assigned: AssignedPod) -> list[Event]:
        """Places a pod, or brings a placed one up to date."""
        uid = assigned.pod.uid
        old = self.placed(uid)
        if old is None:
            return [self.place(assigned)]
        if old.node != assigned.node:
            return [self.unplace(uid), self.place(assigned)]
        changes = list(pod_changes(old.pod, assigned.pod))
        if old.unevictable != assigned.unevictable and Change.POD_RELABELLED not in changes:
            changes.append(Change.POD_RELABELLED)
        if _exposure(old) != _exposure(assigned):
            changes.append(Change.POD_STANDING)
        if not changes and (old.gang, old.allocations) != (assigned.gang, assigned.allocations):
            changes = [Change.POD_DETAILS]
        if not changes:
            self.pods.refresh(self._placed_rows[uid], assigned)
            self.version += old.since != assigned.since
            return []
        row = self._placed_rows[uid]
        node_row = self.pods.node_rows.item(row)
        if _holdings(old) == _holdings(assigned):  # no ledger, queue or allocator need hear of it
            self.pods.replace(row, assigned)
            self.version += 1
        else:
            self.unplace(uid)
            self.place(assigned)
        return [Event(change, node_row, (old.pod, assigned.pod)) for change in changes]

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        outermost = self._log is None
        log = self._log = [] if self._log is None else self._log
        self.in_transaction = True
        transaction = Transaction(log, self._undo)
        changed_queues, self.queues.changed = self.queues.changed, set()
        try:
            yield transaction
        finally:
            transaction.roll_back()
            self.queues.changed = changed_queues
            if outermost:
                self._log, self.in_transaction = None, False

    def nominate(self, assigned: AssignedPod) -> int:
        """Returns its row in the pod table."""
        uid = assigned.pod.uid
        assert uid not in self._nominated_rows
        node_row = self.nodes.hold_row(assigned.node)
        row = self._nominated_rows[uid] = self._occupy(assigned, node_row, counted=False)
        self.version += 1
        return row

    def withdraw(self, uid: str) -> Event:
        self.version += 1
        return self._vacate(self._nominated_rows.pop(uid))

    def record(self, kind: str, expected: type[R], name: str, namespace: str = "") -> R | None:
        return self.records(kind, expected, namespace).get(name)

    def records(self, kind: str, _expected: type[R], namespace: str = "") -> Mapping[str, R]:
        """By name. Objects that have no namespace are under the empty one."""
        return self._records[kind].get(namespace, EMPTY)  # type: ignore[return-value]

    def all_records(self, kind: str, expected: type[R]) -> Iterator[R]:
        for namespace in self._records[kind]:
            yield from self.records(kind, expected, namespace).values()

    def put_record(self, record: Record) -> bool:
        """Whether anything that we read of it is new."""
        siblings = self._records[record.kind].setdefault(record.namespace, {})
        old = siblings.get(record.name)
        siblings[record.name] = record
        if old is not None and msgspec.structs.replace(old, version=record.version) == record:
            if isinstance(record, DeviceClaim):  # its writers need the latest version
                self.devices.claims[record.key] = record
            return False
        self.storage.replace(old, record)
        self.devices.replace(old, record)
        self._record_changed(record.kind)
        return True

    def remove_record(self, kind: str, key: str) -> Record | None:
        namespace, _, name = key.rpartition("/")
        siblings = self._records[kind].get(namespace, {})
        old = siblings.pop(name, None)
        if old is not None:
            if not siblings:
                del self._records[kind][namespace]
            self.storage.replace(old, None)
            self.devices.replace(old, None)
            self._record_changed(kind)
        return old

    def declare_queues(self, specs: Mapping[str, QueueSpec], resources: Iterable[str]) -> None:
        self.version += 1
        was_in_use = bool(self.queues.in_use())
        self.queues.declare(specs, resources)
        for row in (
            (*self._placed_rows.values(), *self._nominated_rows.values()) if was_in_use else ()
        ):
            self._count_in_queue(self.pods.assigned(row), row, 1)

    def set_unavailable(self, kind: str, why: str | None) -> None:
        if why is None:
            self.unavailable.pop(kind, None)
        else:
            self.unavailable[kind] = why
        self._record_changed(kind)

    def why_unavailable(self, kind: str) -> str:
        return f"{kind} objects, which the scheduler cannot read now: {self.unavailable[kind]}"

    def record_version(self, kind: str) -> int:
        return self._record_versions[kind]

    def until_changed(self, kind: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers what depends on the records of one kind, until one of them changes."""
        return self._record_memos[kind].get(key, compute)

    def namespace_labels(self, name: str) -> Labels:
        namespace = self.record("Namespace", Namespace, name)
        return EMPTY if namespace is None else namespace.labels

    def namespace_annotations(self, name: str) -> Labels:
        namespace = self.record("Namespace", Namespace, name)
        return EMPTY if namespace is None else namespace.annotations

    def _record_changed(self, kind: str) -> None:
        self.version += 1
        self._record_versions[kind] += 1
        self._record_memos[kind].clear()

    def _occupy(self, assigned: AssignedPod, node_row: int, *, counted: bool) -> int:
        row = self.pods.add(assigned, node_row, counted=counted)
        self._count_in_queue(assigned, row, 1)
        for allocator in self.allocators:
            if allocator.serves(assigned.pod):
                allocator.reserve(self, row)
        return row

    def _vacate(self, row: int) -> Event:
        assigned, node_row = self.pods.assigned(row), self.pods.node_rows.item(row)
        for allocator in self.allocators:
            if allocator.serves(assigned.pod):
                allocator.release(self, row)
        self._count_in_queue(assigned, row, -1)
        self.pods.remove(row)
        self.nodes.release_row(node_row)
        return Event(Change.POD_GONE, node_row, (assigned.pod,))

    def _count_in_queue(self, each: AssignedPod, row: int, sign: int) -> None:
        if each.standing.queue is not None:
            job, placed = each.gang or each.pod.uid, bool(self.pods.counted[row])
            self.queues.count(each.pod, each.standing, job, sign, placed=placed)

    def _changed(self, assigned: AssignedPod, *, placed: bool) -> None:
        self.version += 1
        if self._log is not None:
            self._log.append((assigned, placed))

    def _undo(self, length: int) -> None:
        log, self._log = self._log, None
        assert log is not None
        while len(log) > length:
            assigned, placed = log.pop()
            if placed:
                self.unplace(assigned.pod.uid)
            else:
                self.place(assigned)
        self._log = log


def _exposure(each: AssignedPod) -> tuple[object, ...]:
    flags = each.is_going_soon, each.is_oversized, each.is_stranded, each.is_lost
    return each.standing, each.ends_by, each.unevictable, flags


def _holdings(each: AssignedPod) -> tuple[object, ...]:
    pod = each.pod
    claims = pod.mounts, pod.claims, pod.extended_claim
    account = each.standing.queue, each.standing.pool, each.is_stranded
    return pod.spec, pod.resources, claims, pod.terminating, account, each.allocations
