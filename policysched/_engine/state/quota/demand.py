"""What each queue wants: all that its pods ask for, whether they run or wait.

Shares follow demand, so an eviction must not change it, or each could be cause for another. A pod
therefore counts in every pool that it may use, and a victim counts until it is created again.
"""

from collections import Counter
from collections.abc import Iterator, KeysView, Mapping
from typing import NamedTuple

from policysched._engine.heap import Timers
from policysched._engine.state.reach import Reach
from policysched._model import Amounts, Cluster, in_pool

_RETURN_SECONDS = 300.0  # after its grace period, for a victim to be created again


class Want(NamedTuple):
    queue: str
    amounts: Amounts
    reach: Reach | None  # None where there are no pools, or if its filters have raised


class QueueDemand:
    def __init__(self, cluster: Cluster) -> None:
        self.changes = 0
        self.changed: set[str] = set()  # the queues, until a reader empties it
        self.waiting: Counter[str] = Counter()  # pods, in and beneath each queue
        self._cluster = cluster
        self._pods: dict[str, tuple[Want, tuple[str, ...]]] = {}  # with the queues that it waits in
        self._totals: dict[str, dict[Reach | None, Counter[str]]] = {}
        self._victims: dict[Want, dict[str, None]] = {}
        self._returns: Timers[tuple[Want, str]] = Timers()

    def put(self, uid: str, want: Want | None, *, waits: bool = False) -> None:
        if want is None and uid not in self._pods:
            return
        path = self._cluster.queues.tree.path(want.queue) if want and waits else ()
        old, old_path = self._pods.pop(uid, (None, ()))
        if want:
            self._pods[uid] = want, path
        if path != old_path:
            self._count_waiting(path, 1)
            self._count_waiting(old_path, -1)
        if old != want:
            if want and (victims := self._victims.get(want)):
                self._forget(want, next(iter(victims)))
            elif want:
                self._count(want, 1)
            if old:
                self._count(old, -1)

    def tree_changed(self) -> None:
        for uid, (want, path) in list(self._pods.items()):
            if path:
                self.put(uid, want, waits=True)

    def started(self, uid: str) -> None:
        self.put(uid, self._pods[uid][0])

    def evicted(self, uid: str, gone_by: float) -> None:
        if uid in self._pods:
            want, _ = self._pods.pop(uid)
            self._victims.setdefault(want, {})[uid] = None
            self._returns.push((want, uid), gone_by + _RETURN_SECONDS)

    def expire(self, now: float) -> None:
        for want, uid in self._returns.take_due(now):
            self._forget(want, uid)
            self._count(want, -1)

    @property
    def queues(self) -> KeysView[str]:
        return self._totals.keys()

    def kinds_in(self, queue: str) -> int:
        """How many totals `of` goes over."""
        return len(self._totals.get(queue, ()))

    def next_expiry(self) -> float:
        return self._returns.earliest()

    def of(self, queue: str) -> Mapping[str, float]:
        """By resource, for the queue's own pods."""
        wanted: dict[str, float] = {}
        for reach, totals in self._totals.get(queue, {}).items():
            for resource, amount in self._in_pools(totals, reach):
                wanted[resource] = wanted.get(resource, 0) + amount
        return wanted

    def _in_pools(self, totals: Counter[str], reach: Reach | None) -> Iterator[tuple[str, int]]:
        pools = filter(None, reach.pools(self._cluster)) if reach else ()
        yield from totals.items()
        for pool in pools:
            for resource in self._cluster.queues.pooled:
                yield in_pool(resource, pool), totals[resource]

    def _forget(self, want: Want, uid: str) -> None:
        self._returns.discard((want, uid))
        del self._victims[want][uid]
        if not self._victims[want]:
            del self._victims[want]

    def _count(self, want: Want, sign: int) -> None:
        by_reach = self._totals.setdefault(want.queue, {})
        totals = by_reach.get(want.reach) or by_reach.setdefault(want.reach, Counter())
        for resource, amount in {"pods": 1, **want.amounts}.items():
            totals[resource] += sign * amount
        if not totals["pods"]:
            del by_reach[want.reach]
        if not by_reach:
            del self._totals[want.queue]
        # Nobody empties it while shares go unread, and tenants can make up queues.
        (self.changed.add if by_reach else self.changed.discard)(want.queue)
        self.changes += 1

    def _count_waiting(self, path: tuple[str, ...], sign: int) -> None:
        for name in path:
            self.waiting[name] += sign
            if not self.waiting[name]:
                del self.waiting[name]
