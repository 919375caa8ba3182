"""Room that is set aside for pods that still wait.

A preemptor is nominated to the node that its victims are leaving. A *hold* is a nomination without
victims: it keeps the room that frees up for a gang that would otherwise starve.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import Precedence, may_evict, may_use_held_room
from policysched._model import NO_ROWS, AssignedPod, Change, Cluster, Event, Memo, Rows, View
from policysched._plugins import FilterPlugin


class ClosedDomain(NamedTuple):
    """A preemptor's filter reads the pods of its node's domain of this label."""

    key: str
    rule: FilterPlugin
    inputs: Hashable  # what the rule reads of the preemptor


class Nomination(NamedTuple):
    assigned: AssignedPod
    precedence: Precedence
    is_hold: bool = False
    latest_start: float = -math.inf  # of a hold, if known: a pod that ends by then may backfill
    # The preemptor's filters read the node's other pods. Those that it outranks are kept off the
    # node, or a backlog would refill it after each victim, and be evicted in turn without end.
    closes_node: bool = False
    closed_domains: tuple[ClosedDomain, ...] = ()  # only to the pods that the filter would count

    @classmethod
    def of_preemptor(
        cls, pending: PendingPod, assigned: AssignedPod, precedence: Precedence, view: View
    ) -> "Nomination":
        if not pending.closes_node:
            return cls(assigned, precedence)
        attempt = pending.attempt(view)
        domains = tuple(
            ClosedDomain(key, rule.plugin, rule.inputs(attempt))
            for rule in pending.rules.filters
            for key in rule.minded_domains(attempt)
        )
        return cls(assigned, precedence, closes_node=True, closed_domains=domains)


_Group = tuple[Precedence, bool, float, bool, tuple[ClosedDomain, ...]]


class Nominator:
    def __init__(self, cluster: Cluster) -> None:
        self.holders: dict[str | None, str] = {}  # the gang that holds room, for each queue
        self._cluster = cluster
        self._nominations: dict[str, Nomination] = {}
        # Their rows in the pod table, by all that decides whom they keep out.
        self._groups: dict[_Group, dict[str, int]] = {}
        self._by_node: dict[str, set[str]] = {}
        self._held: Counter[str | None] = Counter()
        self._answers = Memo(32)

    def get(self, uid: str) -> Nomination | None:
        return self._nominations.get(uid)

    def on_node(self, name: str) -> Collection[str]:
        return self._by_node.get(name, ())

    def add(self, nomination: Nomination) -> None:
        assigned = nomination.assigned
        self._nominations[assigned.pod.uid] = nomination
        self._groups.setdefault(nomination[1:], {})[assigned.pod.uid] = self._cluster.nominate(
            assigned
        )
        self._by_node.setdefault(assigned.node, set()).add(assigned.pod.uid)
        if nomination.is_hold and assigned.gang:
            self.holders[assigned.standing.queue] = assigned.gang
            self._held[assigned.standing.queue] += 1
        self._answers.clear()

    def withdraw(self, uids: Iterable[str]) -> list[Event]:
        events = []
        for uid in uids:
            if nomination := self._nominations.pop(uid, None):
                node, queue = nomination.assigned.node, nomination.assigned.standing.queue
                del self._groups[nomination[1:]][uid]
                if not self._groups[nomination[1:]]:
                    del self._groups[nomination[1:]]
                self._by_node[node].remove(uid)
                if not self._by_node[node]:
                    del self._by_node[node]
                if nomination.is_hold:
                    self._held[queue] -= 1
                    if not self._held[queue]:
                        del self._held[queue], self.holders[queue]
                events.append(self._cluster.withdraw(uid))
                self._answers.clear()
        return events

    def restate(self, uids: Iterable[str], job: Precedence) -> list[Event]:
        """Gives holds their job's new standing. The events wake those who may now use the room."""
        events = []
        for old in filter(None, map(self.get, uids)):
            precedence = job._replace(priority=old.precedence.priority)  # each member has its own
            if old.is_hold and old.precedence != precedence:
                events += self.withdraw([old.assigned.pod.uid])
                standing = old.assigned.standing._replace(borrowing=precedence.borrowing)
                assigned = old.assigned._replace(standing=standing)
                self.add(old._replace(assigned=assigned, precedence=precedence))
        return events

    def ahead_of(self, pending: PendingPod, *, holds: bool = True) -> Rows:
        """The pod table's rows of the nominees that this pod must leave room for."""
        if not self._nominations:
            return NO_ROWS
        ends_by = pending.now + pending.runs_for
        own = (pending.nominees, pending.cleared_nodes)
        key = (pending.precedence, pending.repairing, *own, ends_by, holds)
        return self._answers.get(key, lambda: np.fromiter(self._ahead_of(pending, holds), np.intp))

    def closing_to(self, pending: PendingPod) -> Rows:
        """The pod table's rows of the nominees that keep this pod off their nodes altogether."""
        if not self._nominations:
            return NO_ROWS
        key = (pending.precedence, pending.nominees)
        return self._answers.get(key, lambda: np.fromiter(self._closing_to(pending), np.intp))

    def _closing_to(self, pending: PendingPod) -> Iterator[int]:
        for (theirs, _, _, closes_node, _), rows in self._groups.items():
            if closes_node and may_evict(theirs, pending.precedence):
                yield from _rows_without(rows, pending.nominees)

    def domains_closed_to(self, pending: PendingPod) -> Iterator[tuple[str, Rows]]:
        """Labels, each with the rows of the nominees that keep this pod out of their domains."""
        cluster = self._cluster
        for (theirs, _, _, _, domains), rows in self._groups.items():
            if not (domains and may_evict(theirs, pending.precedence)):
                continue
            nominees = np.fromiter(_rows_without(rows, pending.nominees), np.intp)
            if len(nominees):
                # Its arrival could do harm if its leaving could help.
                leaving = Event(
                    Change.POD_GONE, cluster.pods.node_rows[nominees[0]], (pending.pod,)
                )
                sample = cluster.pods.assigned(nominees[0]).pod
                for each in domains:
                    if each.rule.could_help(leaving, sample, cluster):
                        yield each.key, nominees

    def _ahead_of(self, pending: PendingPod, holds: bool) -> Iterator[int]:
        mine, ends_by = pending.precedence, pending.now + pending.runs_for
        for (theirs, is_hold, latest_start, _, _), rows in self._groups.items():
            skipped: Collection[str] = pending.nominees
            if not is_hold:
                if may_evict(mine, theirs):
                    continue
            elif (
                not holds
                or ends_by <= latest_start
                or may_use_held_room(mine, theirs, urgent=pending.repairing)
            ):
                continue
            elif pending.cleared_nodes and may_use_held_room(mine, theirs, urgent=True):
                # Its victims were evicted on these nodes, and that must not be in vain.
                cleared = (uid for node in pending.cleared_nodes for uid in self.on_node(node))
                skipped = pending.nominees.union(cleared)
            yield from _rows_without(rows, skipped)


def _rows_without(rows: Mapping[str, int], skipped: Collection[str]) -> Iterable[int]:
    if not any(uid in rows for uid in skipped):
        return rows.values()
    return (row for uid, row in rows.items() if uid not in skipped)
