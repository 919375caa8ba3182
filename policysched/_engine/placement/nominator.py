"""Room that is set aside for pods that still wait.

A preemptor is nominated to the node that its victims are leaving. A *hold* is a nomination without
victims: it keeps the room that frees up for a gang that would otherwise starve.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from policysched._engine.pending import PendingPod
from policysched._engine.precedence import may_evict, may_use_held_room
from policysched._model import NO_ROWS, AssignedPod, Cluster, Event, Memo, Rows


class Nomination(NamedTuple):
    assigned: AssignedPod
    priority: int
    is_hold: bool = False


class Nominator:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nominations: dict[str, tuple[Nomination, int]] = {}  # with its row in the pod table
        self._by_node: dict[str, set[str]] = {}
        self._answers = Memo(32)

    def get(self, uid: str) -> Nomination | None:
        return self._nominations[uid][0] if uid in self._nominations else None

    def on_node(self, name: str) -> Collection[str]:
        return self._by_node.get(name, ())

    def add(self, nomination: Nomination) -> None:
        uid = nomination.assigned.pod.uid
        self._nominations[uid] = (nomination, self._cluster.nominate(nomination.assigned))
        self._by_node.setdefault(nomination.assigned.node, set()).add(uid)
        self._answers.clear()

    def withdraw(self, uids: Iterable[str]) -> list[Event]:
        events = []
        for uid in uids:
            if uid in self._nominations:
                node = self._nominations.pop(uid)[0].assigned.node
                self._by_node[node].remove(uid)
                if not self._by_node[node]:
                    del self._by_node[node]
                events.append(self._cluster.withdraw(uid))
                self._answers.clear()
        return events

    def ahead_of(self, pending: PendingPod, *, holds: bool = True) -> Rows:
        """The pod table's rows of the nominees that this pod must leave room for."""
        if not self._nominations:
            return NO_ROWS
        priority, own, cleared = pending.priority, pending.nominees, pending.cleared_nodes

        def is_ahead(other: Nomination) -> bool:
            if not other.is_hold:
                return not may_evict(priority, other.priority)
            urgent = pending.repairing or other.assigned.node in cleared
            return holds and not may_use_held_room(priority, other.priority, urgent=urgent)

        def compute() -> Rows:
            entries = self._nominations.items()
            rows = [row for uid, (each, row) in entries if uid not in own and is_ahead(each)]
            return np.array(rows, np.intp)

        return self._answers.get((priority, pending.repairing, own, cleared, holds), compute)

    def holder(self) -> str | None:
        """The gang that holds room. At most one does."""

        def compute() -> str | None:
            held = (each.assigned.gang for each, _ in self._nominations.values() if each.is_hold)
            return next(held, None)

        return self._answers.get("holder", compute)
