"""Room set aside for pods that still wait.

A *nomination* keeps the room that a pod's victims are leaving. A *hold* keeps the room that frees
up for a gang that would otherwise starve. Both bind pods of equal or lower priority only.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from policysched.engine._applicant import Applicant
from policysched.model._changes import Event
from policysched.model._cluster import Cluster
from policysched.model._columns import NO_ROWS, Rows
from policysched.model._pod_table import Resident
from policysched.model._shared import Memo


class Promise(NamedTuple):
    resident: Resident
    priority: int
    is_hold: bool = False


class Promises:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._promises: dict[str, tuple[Promise, int]] = {}
        self._by_node: dict[str, set[str]] = {}
        self._binding = Memo(32)

    def get(self, uid: str) -> Promise | None:
        return self._promises[uid][0] if uid in self._promises else None

    def on_node(self, name: str) -> Collection[str]:
        return self._by_node.get(name, ())

    def make(self, promise: Promise) -> None:
        uid = promise.resident.pod.uid
        self._promises[uid] = (promise, self._cluster.promise(promise.resident))
        self._by_node.setdefault(promise.resident.node, set()).add(uid)
        self._binding.clear()

    def withdraw(self, uids: Iterable[str]) -> dict[str, tuple[Promise, Event]]:
        withdrawn = {}
        for uid in uids:
            if uid in self._promises:
                promise, _ = self._promises.pop(uid)
                neighbours = self._by_node[promise.resident.node]
                neighbours.remove(uid)
                if not neighbours:
                    del self._by_node[promise.resident.node]
                withdrawn[uid] = (promise, self._cluster.withdraw(uid))
                self._binding.clear()
        return withdrawn

    def binding_on(self, applicant: Applicant, *, holds: bool = True) -> Rows:
        """The rows of the promises that this pod must leave room for."""
        if not self._promises:
            return NO_ROWS
        priority, repairing = applicant.priority, applicant.repairing
        cleared = applicant.cleared_nodes

        def binds(promise: Promise) -> bool:
            if not promise.is_hold:
                return promise.priority >= priority
            # A broken gang wastes the nodes it still has, and a nominee's were cleared for it.
            urgent = repairing or promise.resident.node in cleared
            return holds and promise.priority >= priority + urgent

        def compute() -> Rows:
            return np.array([row for each, row in self._promises.values() if binds(each)], np.intp)

        return self._binding.get((priority, repairing, cleared, holds), compute)

    def holder(self) -> str | None:
        """The gang that has the one hold there may be."""

        def compute() -> str | None:
            held = (each.resident.gang for each, _ in self._promises.values() if each.is_hold)
            return next(held, None)

        return self._binding.get("holder", compute)
