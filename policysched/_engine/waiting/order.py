"""The order of the queue: standing, priority, the `order` rules, fair share, and then age."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import indexOf

from policysched._compiler import PolicyScore
from policysched._engine.decisions import Fault, ReportFault
from policysched._engine.heap import KeyedHeap
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, Lane, Position
from policysched._engine.waiting.hints import TopicIndex
from policysched._language import Reads
from policysched._model import Change, Event, View
from policysched._plugins import Attempt

_READS_CLUSTER = Reads.PLACED_PODS | Reads.USAGE | Reads.ALL_NODES | Reads.QUEUE
_FIRST_ORDER = 3  # an index in a position; the queue's share follows the `order` values
_SHARE_SECONDS, _SHARES_PER_SECOND = 5.0, 50
_UNREAD_BY_ORDERS = (
    Change.RECORD,
    Change.NODE_TAINTS,
    Change.NODE_CONDITIONS,
    Change.NODE_DETAILS,
    Change.LOAD,
)


class Order:
    """Ranks jobs, and keeps the active classes sorted."""

    def __init__(self, store: PodStore, view: View, report: ReportFault) -> None:
        bundle, now = store.bundle, store.now
        self._share_position = _FIRST_ORDER + len(bundle.orders)
        self._by_queue: dict[str, dict[Lane, None]] = {}
        self.shares_at = now
        self.now = now  # rules that read the time all see one moment, so that ranks compare
        self.numeric_width = self._share_position + 5  # the names follow
        self._gangs = store.gangs
        self._view = view
        self._shares = store.quota.shares
        self._report = report
        self._rules = dict(enumerate(bundle.orders, _FIRST_ORDER))
        self._moving: dict[int, TopicIndex[Lane]] = {
            position: TopicIndex(rule.about, report)
            for position, rule in self._rules.items()
            if rule.rule.expr.reads & _READS_CLUSTER
        }
        self._lanes: dict[Hashable, Lane] = {}
        self._lane_numbers = itertools.count()
        self._stale: set[Lane] = set()
        self._active: KeyedHeap[Lane, Position] = KeyedHeap()

    def place_of(self, members: Sequence[PendingPod]) -> tuple[Lane, Position]:
        """A gang takes the place of its best member. The caller must add a class to the lane."""
        places = [(*self._place_of(each), each) for each in members]
        lane_key, rank, best = min(places, key=lambda place: place[1])
        if any(key != lane_key for key, _, _ in places):
            lane_key, rank, best = min(places, key=lambda place: self._evaluated(*place[1:]))
        lane = self._lanes.get(lane_key)
        if lane is None:
            moving = [at for at in self._moving if self._rules[at] in best.rules.orders]
            topics = {at: self._rules[at].about.topics(self._attempt(best)) for at in moving}
            lane = Lane(lane_key, next(self._lane_numbers), dict.fromkeys(moving, 0.0), best)
            self._lanes[lane_key] = lane
            self._stale.add(lane)
            if (queue := best.standing.queue) is not None:
                self._by_queue.setdefault(queue, {})[lane] = None
                lane.values[self._share_position] = 0.0
            for position in moving:
                self._moving[position].add(lane, topics[position])
        lane.sample = best
        return lane, rank

    def drop_if_empty(self, lane: Lane) -> None:
        if not lane.classes:
            self._lanes.pop(lane.key, None)
            self._stale.discard(lane)
            if (queue := lane.sample.standing.queue) is not None:
                del self._by_queue[queue][lane]
                if not self._by_queue[queue]:
                    del self._by_queue[queue]
                    self._view.cluster.queues.changed.add(queue)  # it may now be forgotten
            for index in self._moving.values():
                index.discard(lane)

    def has_jobs_in(self, queue: str) -> bool:
        return queue in self._by_queue

    def queues(self) -> Iterable[str]:
        return self._by_queue

    def lanes(self) -> list[Lane]:
        return list(self._lanes.values())

    def lanes_in(self, queue: str) -> Iterable[Lane]:
        return self._by_queue.get(queue, ())

    def values_now(self, lane: Lane) -> dict[int, float]:
        """What `refresh` would give it."""
        if lane not in self._stale:
            return lane.values
        return {at: self._moving_value(at, lane.sample) for at in lane.values}

    def set_active(self, job_class: JobClass, *, active: bool) -> None:
        """Call it again whenever the head of an active class changes."""
        lane = job_class.lane
        if active:
            lane.active.push(job_class, job_class.position_in_lane)
        else:
            lane.active.discard(job_class)
        self._sort(lane)

    def first_active(self) -> JobClass | None:
        return self._active.peek()[1].active.peek()[1] if self._active else None

    def notice(self, event: Event) -> None:
        if event.change not in _UNREAD_BY_ORDERS:
            for index in self._moving.values():
                self._stale.update(index.concerned_by(event, self._view.cluster))

    def queue_changed(self, name: str) -> None:
        self._stale.update(self._by_queue.get(name, ()))

    def refresh_shares(self, now: float) -> None:
        """Usage changes all the time, so all shares are taken at one moment, every few seconds."""
        if now >= self.shares_at + max(_SHARE_SECONDS, len(self._lanes) / _SHARES_PER_SECOND):
            self.shares_at = now
            for lanes in self._by_queue.values():
                self._stale.update(lanes)

    def advance(self, now: float) -> None:
        self.now = now
        self._stale.update(self._lanes.values())

    def refresh(self, changed: Callable[[Lane], None], *, active_only: bool) -> None:
        """Works out the stale lanes' values. Those of lanes that are not compared can wait."""
        lanes: Iterable[Lane] = self._stale
        if active_only:
            lanes = self._active.among(self._stale) if len(self._active) > 1 else ()
        for lane in list(lanes):
            self._stale.remove(lane)
            values = {at: self._moving_value(at, lane.sample) for at in lane.values}
            if values != lane.values:
                lane.values = values
                self._sort(lane)
                changed(lane)

    def _sort(self, lane: Lane) -> None:
        if lane.active:
            self._active.push(lane, lane.current(lane.active.peek()[0]))
        else:
            self._active.discard(lane)

    def _place_of(self, pending: PendingPod) -> tuple[Hashable, Position]:
        pod = pending.pod
        values: list[float] = []
        lane_key: list[Hashable] = []
        for position, rule in self._rules.items():
            if rule not in pending.rules.orders:
                values.append(math.inf)
            elif position in self._moving:
                values.append(0)
                # Relabelling a namespace must not change the sample of another namespace's lane.
                home = pod.namespace if Reads.NAMESPACES in rule.rule.expr.reads else None
                lane_key.append((position, rule.inputs(self._attempt(pending)), home))
            else:
                values.append(self._value(rule, pending))
        age = (-pod.urgency, pending.in_line_since, pod.arrival, pod.namespace, pod.name)
        if pending.standing.queue is not None:
            lane_key.append(pending.standing.queue)
        return tuple(lane_key), (0, *pending.rank[1:], *values, 0, self._seat(pending), *age)

    def _seat(self, pending: PendingPod) -> int:
        """In a queue, spare members come after every minimum, and their gangs take turns."""
        gang, uid = self._gangs.get(pending.gang.name), pending.pod.uid
        if not (
            gang and pending.gang.goes_singly and pending.standing.queue and uid in gang.waiting
        ):
            return 0
        ahead = len(gang.placed) + len(gang.succeeded) + indexOf(gang.waiting, uid)
        return max(ahead + 1 - pending.gang.min_available, 0)

    def _evaluated(self, rank: Position, pending: PendingPod) -> Position:
        moving = [at for at in self._moving if self._rules[at] in pending.rules.orders]
        return tuple(
            self._moving_value(at, pending) if at in moving else each
            for at, each in enumerate(rank)
        )

    def _moving_value(self, position: int, pending: PendingPod) -> float:
        if (queue := pending.standing.queue) is not None and position not in self._rules:
            return self._shares.turn_of(queue, self.shares_at)
        try:
            return self._value(self._rules[position], pending)
        except Exception as error:  # like a missing value, it costs the lane only its place
            self._report(Fault(pending.pod, error))
            return math.inf

    def _value(self, rule: PolicyScore, pending: PendingPod) -> float:
        value = float(rule.values(self._attempt(pending), self._view.cluster.nodes.present))
        return math.inf if math.isnan(value) else -value

    def _attempt(self, pending: PendingPod) -> Attempt:
        return Attempt(pending.pod, self._view, self.now, pending.gang, pending.standing)
