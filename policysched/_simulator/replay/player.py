"""Drives the engine from event to event, in place of the controllers and the kubelets."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as with_changes

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import Bind, Evict, Placement, Settings
from policysched._model import DeviceClaim, Node, Object, Pod, SampleRecord, Slice, serves_a_node
from policysched._simulator.cluster import SimulatedCluster, beside_other_schedulers
from policysched._simulator.replay.history import History, JobRecord
from policysched._simulator.replay.ledger import Ledger, LivePod
from policysched._trace import Arrival, Gone, NodeGone, Put, Trace, TraceEvent

# With nothing left to arrive or end, a time rule may still let a job in. This outlasts a week.
_PATIENCE_SECONDS = 8 * 86400.0
_FIRST_QUESTION_SECONDS = 60.0

_Timer = tuple[float, int, Callable[[LivePod], None], LivePod, int | None]


def replay(
    bundle: Bundle,
    objects: Sequence[Object],
    trace: Trace,
    settings: Settings,
    progress: Callable[[int], None] = lambda finished: None,
) -> History:
    return _Player(bundle, objects, trace, with_changes(settings, tells_pods=False)).play(progress)


class _Player(SimulatedCluster):
    """`self._now` is on the trace's clock, and the engine's is `self._epoch` ahead of it."""

    def __init__(
        self, bundle: Bundle, objects: Sequence[Object], trace: Trace, settings: Settings
    ) -> None:
        self._now, self._epoch = trace.start, trace.epoch
        began = trace.start + trace.epoch
        given = [_no_younger_than(began, each) for each in objects]
        pods = [e for e in given if isinstance(e, Pod) and not (e.finished or e.terminating)]
        others = [_as_background(each, began, pods) for each in given if each.kind != "Pod"]
        untraced = [pod for pod in pods if not (trace.has_pod(pod.uid) or pod.gated)]
        super().__init__(bundle, others, began, beside_other_schedulers(settings, untraced))
        lasting = [Arrival(trace.start, (pod,), math.inf, 0, is_job=False) for pod in untraced]
        self._events = heapq.merge(trace.events(objects), lasting, key=_order)
        self._history = History(trace.start, trace.start, trace.epoch)
        sizes = {*trace.sizes(objects), *(pod.requests for pod in pods)}
        self._ledger = Ledger(self.engine, self._history, sizes)
        for node in filter(None, self.engine.cluster.nodes.items):
            self._ledger.node_changed(node.name, trace.start)
        self._lives: dict[str, LivePod] = {}
        self._timers: list[_Timer] = []
        self._questions: list[tuple[float, int, LivePod, int, float]] = []
        self._ended: list[LivePod] = []
        self._succeeded: dict[JobRecord, list[str]] = {}
        self._serials = itertools.count()
        self._finished = 0

    def play(self, progress: Callable[[int], None]) -> History:
        event = next(self._events, None)
        while True:
            self.engine.advance(self._now + self._epoch)
            self._ring_timers()
            while event is not None and event.at <= self._now:
                self._take(event)
                event = next(self._events, None)
            self._decide()
            progress(self._finished)
            due = min(math.inf if event is None else event.at, self._next_timer())
            if due == math.inf and self._is_over():
                if self._next_timer() == math.inf:
                    return self._close()
                due = self._next_timer()
            self._ledger.settle(self._now)
            self._now = min(due, self._engine_due())

    # What the trace and the timers bring.

    def _take(self, event: TraceEvent) -> None:
        now = self._history.end = self._now
        match event:
            case Put(item=item):
                self.engine.upsert(item)
                if isinstance(item, Node):
                    self._ledger.node_changed(item.name, now)
                elif isinstance(item, Slice) and item.node:
                    self._ledger.node_changed(item.node, now)
            case Gone(kind=kind, key=key):
                old = self.engine.cluster.record(kind, Slice, key) if kind == Slice.KIND else None
                self.engine.remove(kind, key)
                if old and old.node:
                    self._ledger.node_changed(old.node, now)
            case NodeGone(name=name):
                self._remove_node(name)
            case Arrival():
                self._arrive(event)

    def _remove_node(self, name: str) -> None:
        lost = []
        for life in [each for each in self._lives.values() if each.pod.node_name == name]:
            if serves_a_node(life.pod):
                self._end(life)
            else:
                lost.append(life)
        self._clear_ended()
        self._count_eviction([each for each in lost if not each.pod.terminating])
        for life in lost:
            self._create_again(life)
        self.engine.remove("Node", name)
        self._ledger.node_changed(name, self._now)

    def _arrive(self, arrival: Arrival) -> None:
        for pod in arrival.pods:
            self.engine.upsert(pod)
        lives = self._ledger.admit(arrival, self._now)
        self._ask_later(lives[0], 0.0)
        for life in lives:
            self._lives[life.pod.uid] = life
            self._set_timer(arrival.until, self._end, life, is_certain=True)
            if life.pod.node_name:
                self._start(life, arrival.runs - arrival.ran)

    def _start(self, life: LivePod, runs: float) -> None:
        self._history.end = self._now
        self._ledger.starts(life, self._now)
        life.phase += 1
        self._set_timer(self._now + runs, self._end, life)

    def _end(self, life: LivePod) -> None:
        if self._lives.pop(life.pod.uid, None) is None:
            return
        if life.started is None:
            self._ledger.stops_waiting(life, self._now)
        else:
            self._ledger.stops(life, self._now, is_lost=False)
        self._ledger.leaves(life, self._now)
        life.phase += 1
        self._ended.append(life)
        self._finished += life.pod.uid == life.arrival.pods[0].uid

    def _create_again(self, life: LivePod) -> None:
        """Its work is lost."""
        self._ledger.stops(life, self._now, is_lost=True)
        self.remove(life.pod.uid)
        life.phase += 1
        life.pod = replace(
            life.pod,
            node_name="",
            phase="Pending",
            scheduled=0.0,
            started=0.0,
            ready=False,
            terminating=False,
            preempted=False,
            grace_ends=0.0,
            created=self._now + self._epoch,
        )
        self.engine.upsert(life.pod)
        self._ledger.waits(life, self._now)
        if life.job.waiting == 1:
            self._ask_later(life, 0.0)

    def _ring_timers(self) -> None:
        while self._next_timer() <= self._now:
            _, _, act, life, _ = heapq.heappop(self._timers)
            act(life)
            self._history.end = self._now
        self._clear_ended()

    def _clear_ended(self) -> None:
        for life in self._ended:
            if life.job.unfinished and life.pod.node_name:  # its gang must still count it
                self.engine.upsert(replace(life.pod, phase="Succeeded"))
                self.release_claims()
                self._succeeded.setdefault(life.job, []).append(life.pod.uid)
            else:
                if life.pod.workload and life.pod.node_name:  # its Job may have more pods to come
                    self.engine.upsert(replace(life.pod, phase="Succeeded"))
                done = () if life.job.unfinished else self._succeeded.pop(life.job, ())
                for uid in (life.pod.uid, *done):
                    self._delete(uid)
        self._ended.clear()

    def _delete(self, uid: str) -> None:
        """With the claims that were made for it."""
        pod = self.engine.pod(uid)
        self.remove(uid)
        if pod and pod.claims:
            for name in (each.claim for each in pod.claims if each.is_generated):
                self.engine.remove(DeviceClaim.KIND, f"{pod.namespace}/{name}")

    # What the engine decides.

    def bind(self, placement: Placement) -> None:
        life, now = self._lives[placement.pod.uid], self._now + self._epoch
        life.pod = replace(
            life.pod,
            workload=placement.pod.workload,  # by its eviction, another may have that name
            node_name=placement.node,
            phase="Running",
            scheduled=now,
            started=now,
            ready=True,
        )
        self.engine.upsert(life.pod)
        self._start(life, life.arrival.runs)

    def evict(self, victim: Placement) -> None:
        life = self._lives[victim.pod.uid]
        gone = self._now + min(life.pod.spec.grace, victim.grace or math.inf)
        life.pod = replace(
            life.pod, terminating=True, preempted=True, grace_ends=gone + self._epoch
        )
        life.phase += 1
        self.engine.upsert(life.pod)
        self._set_timer(gone, self._create_again, life)

    def _decide(self) -> None:
        for decision in self.schedule():
            if isinstance(decision, Evict):
                self._count_eviction([self._lives[each.pod.uid] for each in decision.victims])
            elif isinstance(decision, Bind):
                first = decision.placements[0]
                self._lives[first.pod.uid].job.queue = first.queue
        questions = self._questions
        while questions and questions[0][0] <= self._now:
            _, _, life, phase, pause = heapq.heappop(questions)
            if life.phase == phase and life.started is None:
                self._ask_why(life)
                self._ask_later(life, 4 * pause or _FIRST_QUESTION_SECONDS)

    def _count_eviction(self, victims: Sequence[LivePod]) -> None:
        for job in {each.job for each in victims}:
            job.evictions += 1

    def _ask_later(self, life: LivePod, pause: float) -> None:
        """The pauses grow, so a long wait costs few questions, and the last is about its bulk."""
        entry = (self._now + pause, next(self._serials), life, life.phase, pause)
        heapq.heappush(self._questions, entry)

    def _ask_why(self, life: LivePod) -> None:
        if refusal := self.engine.latest_refusal(life.pod.uid):
            life.job.reason, life.job.message = refusal.reason.value, refusal.message

    # Time.

    def _set_timer(
        self, at: float, act: Callable[[LivePod], None], life: LivePod, *, is_certain: bool = False
    ) -> None:
        if at < math.inf:
            phase = None if is_certain else life.phase
            heapq.heappush(
                self._timers, (max(at, self._now), next(self._serials), act, life, phase)
            )

    def _next_timer(self) -> float:
        timers = self._timers
        while timers and timers[0][4] not in (None, timers[0][3].phase):
            heapq.heappop(timers)
        return timers[0][0] if timers else math.inf

    def _engine_due(self) -> float:
        due = self.engine.next_deadline()
        if due is None:
            return math.inf
        return max(due, math.nextafter(self._now + self._epoch, math.inf)) - self._epoch

    def _is_over(self) -> bool:
        """Nothing will arrive or end. If no wait can help, all are tried again for a final word."""
        is_patient = self._engine_due() <= self._history.end + _PATIENCE_SECONDS
        if self._ledger.unfinished_jobs and is_patient:
            return False
        self.engine.set_bundle(self.engine.bundle)
        self._decide()
        return True

    def _close(self) -> History:
        end = self._history.end
        self._ledger.settle(self._now)
        for life in self._lives.values():
            if life.started is None:
                self._ask_why(life)
                self._ledger.stops_waiting(life, end)
            else:
                self._ledger.stops(life, end, is_lost=False)
        return self._history


def _order(event: TraceEvent) -> tuple[float, bool]:
    return event.at, isinstance(event, Arrival)


def _as_background(item: Object, began: float, pods: Sequence[Pod]) -> Object:
    """A sample counts as taken at the start, of the pods that ran then, and it holds to the end."""
    if not isinstance(item, SampleRecord):
        return item
    values = {node: (value, began) for node, (value, _) in item.sample.values.items()}
    running = frozenset(pod.uid for pod in pods if pod.node_name)
    return SampleRecord.of(replace(item.sample, values=values, expires=False, includes=running))


def _no_younger_than(moment: float, item: Object) -> Object:
    """The files were written, or read, after the trace."""
    if isinstance(item, Pod):
        times: Iterator[tuple[str, float]] = (
            (name, getattr(item, name)) for name in ("created", "scheduled", "started")
        )
        return replace(item, **{name: min(at, moment) for name, at in times})
    return replace(item, created=min(item.created, moment)) if isinstance(item, Node) else item
