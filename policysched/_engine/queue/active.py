"""The pods that are ready for an attempt, in the order of their turn.

An `order` rule that reads other pods changes with every placement. Pods that give such rules the
same inputs (one team's, say) keep their order among themselves, so they share a lane, and only
the head of each lane is ranked anew.
"""

import math
from collections.abc import Hashable, Iterator
from typing import Any

from policysched._compiler import Bundle
from policysched._engine.decisions import Fault, ReportFault
from policysched._engine.pending import PendingPod
from policysched._engine.precedence import urgency
from policysched._engine.queue.heap import NamedHeap
from policysched._language import Reads
from policysched._model import View
from policysched._plugins import Score

_MOVING = Reads.PLACED_PODS | Reads.USAGE | Reads.ALL_NODES
_FIRST_ORDER = 2  # where the `order` values begin in a rank

Rank = tuple[Any, ...]


class Queue:
    def __init__(self, bundle: Bundle, view: View, report: ReportFault) -> None:
        self._report = report
        self._view = view
        self._orders = [(rule, bool(rule.rule.expr.reads & _MOVING)) for rule in bundle.orders]
        self._lanes: dict[Hashable, NamedHeap[Rank]] = {}
        self._queued: dict[str, tuple[PendingPod, Hashable]] = {}

    def __len__(self) -> int:
        return len(self._queued)

    def __iter__(self) -> Iterator[str]:
        return iter(self._queued)

    def __contains__(self, uid: str) -> bool:
        return uid in self._queued

    def push(self, pending: PendingPod) -> None:
        pod = pending.pod
        self.discard(pod.uid)
        keys: list[float] = []
        inputs: list[Hashable] = []
        for rule, moving in self._orders:
            if rule not in pending.rules.orders:
                keys.append(math.inf)
                inputs.append(None)
            elif moving:
                keys.append(0)
                inputs.append((rule.inputs(pending.attempt(self._view)),))
            else:
                keys.append(self._key(rule, pending))
                inputs.append(None)
        age = (pod.created, pod.arrival, pod.namespace, pod.name)
        lane = tuple(inputs)
        if lane not in self._lanes:
            self._lanes[lane] = NamedHeap()
        self._lanes[lane].push(
            pod.uid, (*urgency(pending.priority, repairing=pending.repairing), *keys, *age)
        )
        self._queued[pod.uid] = (pending, lane)

    def discard(self, uid: str) -> None:
        if uid in self._queued:
            _, lane = self._queued.pop(uid)
            self._lanes[lane].discard(uid)
            if not self._lanes[lane]:
                del self._lanes[lane]

    def pop(self) -> str:
        heads = [lane.peek() for lane in self._lanes.values()]
        if len(heads) > 1:
            most_urgent = min(rank[:_FIRST_ORDER] for rank, _ in heads)
            heads = [
                (self._current(rank, uid), uid)
                for rank, uid in heads
                if rank[:_FIRST_ORDER] == most_urgent
            ]
        _, uid = min(heads)
        self.discard(uid)
        return uid

    def _current(self, rank: Rank, uid: str) -> Rank:
        pending, _ = self._queued[uid]
        keys = list(rank)
        for position, (rule, moving) in enumerate(self._orders, _FIRST_ORDER):
            if moving and rule in pending.rules.orders:
                keys[position] = math.inf
                try:
                    keys[position] = self._key(rule, pending)
                except Exception as error:  # like a missing value, it costs the pod only its place
                    self._report(Fault(pending.pod, error))
        return tuple(keys)

    def _key(self, rule: Score, pending: PendingPod) -> float:
        value = float(rule.values(pending.attempt(self._view), self._view.cluster.nodes.present))
        return math.inf if math.isnan(value) else -value
