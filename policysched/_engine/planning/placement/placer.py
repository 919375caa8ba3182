"""Where one pod can go, where it should, and putting it there."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from policysched._compiler import Bundle, Preemptor
from policysched._engine.planning.placement.ranking import best_node
from policysched._engine.state.pending import Assignment, PendingPod
from policysched._engine.state.precedence import Precedence, may_evict_any
from policysched._engine.state.store import PodStore
from policysched._model import (
    Allocation,
    AssignedPod,
    Choice,
    DeviceChoice,
    Event,
    Grounds,
    Mask,
    Rows,
    View,
    device_choices,
    grown,
)
from policysched._plugins import ALLOCATORS, Filter, passing, uses_devices


def with_later(
    assignments: Sequence[Assignment],
) -> Iterator[tuple[PendingPod, int, list[PendingPod]]]:
    """Each assignment, with the members after it that need devices on the same node."""
    by_node: dict[int, list[PendingPod]] = {}
    for pending, row in assignments:
        if uses_devices(pending.pod):
            by_node.setdefault(row, []).append(pending)
    for pending, row in assignments:
        if uses_devices(pending.pod):
            by_node[row].pop(0)
        yield pending, row, by_node.get(row, [])


class Placer:
    def __init__(self, store: PodStore) -> None:
        self.cluster = store.cluster
        self.gangs = store.gangs
        self.reservations = store.reservations
        self.settings = store.settings
        self.quota = store.quota
        self.actual = store.view
        self._store = store
        self.work = 0  # counts passes over the nodes, a measure of time that every run shares
        self.work_in_rounds = 0  # the part that is for swaps and moves, which `Rounds` paces
        # By kind of preemptor: the pods protected from it since `Protections` last looked.
        self.preemptors: dict[Hashable, tuple[Preemptor | None, Mask]] = {}
        self._protected: tuple[object, dict[Hashable, Mask | None]] = (None, {})

    @property
    def bundle(self) -> Bundle:
        return self._store.bundle

    def has_rival(self, job: Precedence) -> bool:
        """Whether there is a pod to evict, or one that may come to take a leaving pod's room."""
        return may_evict_any(job, self.cluster) or bool(
            job.priority > self._store.least_priority and self.cluster.pods.leaving().any()
        )

    def rows_of(self, uids: Iterable[str]) -> Rows:
        """In the pod table, of those that are placed."""
        return np.fromiter(map(self.cluster.row_of, filter(self.cluster.placed, uids)), np.intp)

    def candidates(self) -> Mask:
        """The nodes that this instance may use."""
        nodes, selector = self.cluster.nodes, self.settings.node_selector
        return nodes.present if selector is None else nodes.selected_by(selector)

    def feasible(
        self,
        pending: PendingPod,
        view: View | None = None,
        among: Mask | None = None,
        filters: Sequence[Filter] | None = None,
    ) -> Mask:
        """As in kube-scheduler, a node must pass both with its nominees and without them."""
        self.work += 1
        view = view or self.actual
        still_open = self.open_to(pending) if filters is None else None
        filters = pending.rules.filters if filters is None else filters
        mask = passing(pending.attempt(view), filters, self.candidates())
        for limit in (among, pending.allowed, still_open):
            if limit is not None:
                mask &= limit
        if self.reservations and mask.any() and len(ahead := self.reservations.ahead_of(pending)):
            mask = passing(pending.attempt(view.adding(ahead)), filters, mask)
        return mask

    def open_to(self, pending: PendingPod) -> Mask | None:
        """The nodes that no preemptor has closed to this pod. None if there is no other."""
        if not len(nominees := self.reservations.closing_to(pending)):
            return None
        mask = np.ones(self.cluster.nodes.size, np.bool_)
        mask[self.cluster.pods.node_rows.take(nominees)] = False
        for key, rows in self.reservations.domains_closed_to(pending):
            codes = self.cluster.nodes.label(key).codes
            closed = codes.take(self.cluster.pods.node_rows.take(rows))
            mask &= ~np.isin(codes, closed[closed != 0])
        return mask

    def protected(self, now: float, preemptor: Preemptor | None = None) -> Mask | None:
        """Which rows of the pod table a `protect` rule holds for. None if there is no rule."""
        moment, kind = (
            (self.bundle, self.cluster.version, now),
            self.bundle.eviction.preemptor_key(preemptor),
        )
        if self._protected[0] != moment:
            self._protected = moment, {}
        answers = self._protected[1]
        if kind not in answers:
            answers[kind] = mask = self.bundle.eviction.protect.holds(self.actual, now, preemptor)
            if mask is not None:
                self.work += 4
                real = mask & ~self._on_trial()
                first, earlier = self.preemptors.get(kind, (preemptor, real))
                self.preemptors[kind] = first, grown(earlier, len(real)) | real
        return answers[kind]

    def _on_trial(self) -> Mask:
        """The rows of waiting pods. In a transaction, one may have the row of a victim."""
        waiting = self._store.waiting
        return self.cluster.pods.numbers("waits", lambda each: each.pod.uid in waiting) > 0

    def eligible(self, pending: PendingPod, *, in_any_pool: bool = False) -> Mask:
        """The nodes that pass the filters which no pod's arrival or departure can affect."""
        filters = [rule for rule in pending.rules.filters if rule.plugin.reads_only_node]
        if in_any_pool:
            filters = [rule for rule in filters if not rule.plugin.is_about_pools]
        return passing(pending.attempt(self.actual), filters, self.candidates())

    def best(self, pending: PendingPod, feasible: Mask) -> int:
        narrowed = None if pending.allowed is None else Grounds.TURN
        if pending.failed_nodes:
            before, feasible = feasible, self._least_failed(pending, feasible)
            narrowed = Grounds.RETRY if (before != feasible).any() else narrowed
        nominated = self.cluster.nodes.row_of.get(pending.nominated_node)
        if nominated is not None and feasible[nominated]:
            pending.choice = nominated, Choice(Grounds.NOMINATION)
        else:
            pending.choice = best_node(pending.attempt(self.actual), pending.rules, feasible)
        row, choice = pending.choice
        if narrowed and choice.by == Grounds.ONLY:
            pending.choice = row, Choice(narrowed)
        return row

    def _least_failed(self, pending: PendingPod, feasible: Mask) -> Mask:
        failures = np.zeros(len(feasible))
        for name, count in pending.failed_nodes.items():
            if (row := self.cluster.nodes.row_of.get(name)) is not None:
                failures[row] = count
        least: Mask = feasible & (failures == failures[feasible].min())
        return least

    def assigned(
        self,
        pending: PendingPod,
        row: int,
        later: Sequence[PendingPod] = (),
        view: View | None = None,
    ) -> AssignedPod:
        """`later` are members of its gang that will follow it to that node."""
        pod = pending.pod
        allocations: tuple[Allocation, ...] = ()
        node, standing = self.cluster.nodes.names[row], pending.standing
        for allocator in ALLOCATORS:
            if allocator.serves(pod):
                view = view or self.with_nominees(pending)
                others = [each.attempt(view) for each in later]
                allocations += allocator.choose(pending.attempt(view), row, others)
        if uses_devices(pod):
            chosen = [each for each in allocations if isinstance(each, DeviceChoice)]
            pod = self.cluster.devices.counted(pod, chosen)
            standing = standing._replace(spare_gpus=np.inf)
        if self.cluster.pools.names:
            standing = standing._replace(pool=self.cluster.pools.of(node), pools=None)
        return AssignedPod(
            pod,
            node,
            pending.gang.name,
            allocations,
            standing=standing,
            since=pending.now,
            ends_by=pending.now + pending.runs_for,
        )

    def with_nominees(self, pending: PendingPod) -> View:
        nominees = self.reservations.ahead_of(pending)
        return self.actual.adding(nominees) if len(nominees) else self.actual

    def place(self, pending: PendingPod, row: int) -> Event:
        return self.cluster.place(self.assigned(pending, row))

    def would_fit(
        self,
        assignments: Sequence[Assignment],
        view: View | None = None,
        without: Iterable[str] = (),
    ) -> bool:
        """Whether each pod in turn passes every filter on its node, with some pods gone."""
        with self.cluster.transaction():
            for uid in without:
                self.cluster.unplace(uid)
            for pending, row in assignments:
                if not self.feasible(pending, view)[row]:
                    return False
                if len(assignments) > 1:  # or else nothing will look at it there
                    self.place(pending, row)
            return self.can_seat(assignments, lambda: view or self.actual)

    def can_seat(self, placed: Sequence[Assignment], view_of: Callable[[], View]) -> bool:
        """Whether these members, which were just placed, would all get devices if they were bound.

        One that fits only if its siblings take other devices holds none so far. That was judged for
        its node alone, but nodes may share devices, and the members share their queue's limit.
        """
        cluster = self.cluster
        users = [each for each in placed if uses_devices(each[0].pod)]
        if len(users) < 2 or all(_is_seated(cluster.placed(each.pod.uid)) for each, _ in users):
            return True
        view = view_of()
        with cluster.transaction():
            for pending, _ in reversed(users):
                cluster.unplace(pending.pod.uid)
            for pending, row, later in with_later(users):
                limits = [each for each in pending.rules.filters if each.plugin.is_queue_limit]
                beside_nominees = view.adding(self.reservations.ahead_of(pending))
                assigned = self.assigned(pending, row, later, beside_nominees)
                if not (_is_seated(assigned) and self.feasible(pending, view, filters=limits)[row]):
                    return False
                cluster.place(assigned)
            return True


def _is_seated(assigned: AssignedPod | None) -> bool:
    return assigned is not None and all(each.given for each in device_choices(assigned))
