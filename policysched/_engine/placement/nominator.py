"""Room set aside for pods that still wait.

A *nomination* keeps the room that a pod's victims are leaving. A *hold* keeps the room that frees
up for a gang that would otherwise starve. Both bind pods of equal or lower priority only.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from policysched._engine.pending import PendingPod
from policysched._model import NO_ROWS, AssignedPod, Cluster, Event, Memo, Rows


class Nomination(NamedTuple):
    assigned: AssignedPod
    priority: int
    is_hold: bool = False


class Nominator:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nominations: dict[str, tuple[Nomination, int]] = {}
        self._by_node: dict[str, set[str]] = {}
        self._binding = Memo(32)

    def get(self, uid: str) -> Nomination | None:
        return self._nominations[uid][0] if uid in self._nominations else None

    def on_node(self, name: str) -> Collection[str]:
        return self._by_node.get(name, ())

    def make(self, nomination: Nomination) -> None:
        uid = nomination.assigned.pod.uid
        self._nominations[uid] = (nomination, self._cluster.nominate(nomination.assigned))
        self._by_node.setdefault(nomination.assigned.node, set()).add(uid)
        self._binding.clear()

    def withdraw(self, uids: Iterable[str]) -> dict[str, tuple[Nomination, Event]]:
        withdrawn = {}
        for uid in uids:
            if uid in self._nominations:
                nomination, _ = self._nominations.pop(uid)
                neighbours = self._by_node[nomination.assigned.node]
                neighbours.remove(uid)
                if not neighbours:
                    del self._by_node[nomination.assigned.node]
                withdrawn[uid] = (nomination, self._cluster.withdraw(uid))
                self._binding.clear()
        return withdrawn

    def binding_on(self, pending: PendingPod, *, holds: bool = True) -> Rows:
        """The rows of the promises that this pod must leave room for."""
        if not self._nominations:
            return NO_ROWS
        priority, repairing = pending.priority, pending.repairing
        cleared = pending.cleared_nodes

        def binds(nomination: Nomination) -> bool:
            if not nomination.is_hold:
                return nomination.priority >= priority
            # A broken gang wastes the nodes it still has, and a nominee's were cleared for it.
            urgent = repairing or nomination.assigned.node in cleared
            return holds and nomination.priority >= priority + urgent

        def compute() -> Rows:
            return np.array(
                [row for each, row in self._nominations.values() if binds(each)], np.intp
            )

        return self._binding.get((priority, repairing, cleared, holds), compute)

    def holder(self) -> str | None:
        """The gang that has the one hold there may be."""

        def compute() -> str | None:
            held = (each.assigned.gang for each, _ in self._nominations.values() if each.is_hold)
            return next(held, None)

        return self._binding.get("holder", compute)
