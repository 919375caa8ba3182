"""Drives the engine from event to event, in place of the controllers and the kubelets."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace as with_changes

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import Bind, Cause, Placement, Settings
from policysched._model import DeviceClaim, Node, Object, Pod, Slice, serves_a_node
from policysched._simulator.cluster import SimulatedCluster, beside_other_schedulers
from policysched._simulator.replay.alarms import Alarms
from policysched._simulator.replay.background import at_the_start
from policysched._simulator.replay.crews import Crews
from policysched._simulator.replay.history import History, JobRecord
from policysched._simulator.replay.ledger import Ledger, LivePod
from policysched._simulator.replay.outages import (
    Outage,
    is_replaced_while_terminating,
    tolerated_for,
    unreachable,
)
from policysched._simulator.replay.work import Recovery
from policysched._trace import (
    Arrival,
    Gone,
    Namesakes,
    NodeDown,
    NodeGone,
    NodeUp,
    Put,
    Trace,
    TraceEvent,
)

# With nothing left to arrive or end, a time rule may still let a job in. This outlasts a week.
_PATIENCE_SECONDS = 8 * 86400.0
_FIRST_QUESTION_SECONDS = 60.0


def replay(
    bundle: Bundle,
    objects: Sequence[Object],
    trace: Trace,
    settings: Settings,
    progress: Callable[[int], None] = lambda finished: None,
    *,
    faults: Sequence[NodeDown | NodeUp] = (),
    recovery: Recovery,
) -> History:
    """`recovery` is for the jobs of which the trace does not say."""
    quiet = with_changes(settings, tells_pods=False)
    return _Player(bundle, objects, trace, quiet, faults, recovery).play(progress)


class _Player(SimulatedCluster):
    """`self._now` is on the trace's clock, and the engine's is `self._epoch` ahead of it."""

    def __init__(
        self,
        bundle: Bundle,
        objects: Sequence[Object],
        trace: Trace,
        settings: Settings,
        faults: Sequence[NodeDown | NodeUp],
        recovery: Recovery,
    ) -> None:
        self._now, self._epoch = trace.start, trace.epoch
        began = trace.start + trace.epoch
        pods, others = at_the_start(objects, began)
        untraced = [pod for pod in pods if not (trace.has_pod(pod.uid) or pod.gated)]
        super().__init__(bundle, others, began, beside_other_schedulers(settings, untraced))
        lasting = [Arrival(trace.start, (pod,), math.inf, 0, is_job=False) for pod in untraced]
        self._events = heapq.merge(trace.events(objects), lasting, key=_order)
        self._history = History(trace.start, trace.start, trace.epoch)
        sizes = {*trace.sizes(objects), *(pod.requests for pod in pods)}
        self._faults = deque(faults)
        self._outages: dict[str, Outage] = {}
        self._last_fault = trace.start
        self._ledger = Ledger(self.engine, self._history, sizes, recovery, self._outages)
        for node in filter(None, self.engine.cluster.nodes.items):
            self._ledger.node_changed(node.name, trace.start)
        self._lives: dict[str, LivePod] = {}
        self._alarms = Alarms()
        self._crews = Crews(self.engine, lambda at, life: self._set_alarm(at, self._end, life))
        self._questions: list[tuple[float, int, LivePod, int, float]] = []
        self._ended: list[LivePod] = []
        self._succeeded: dict[JobRecord, list[str]] = {}
        self._serials = itertools.count()
        self._finished = 0
        self._namesakes = Namesakes()

    def play(self, progress: Callable[[int], None]) -> History:
        event = next(self._events, None)
        while True:
            self.engine.advance(self._now + self._epoch)
            if self._alarms.ring(self._now):
                self._history.end = self._now
            self._clear_ended()
            while event is not None and event.at <= self._now:
                self._take(event)
                event = next(self._events, None)
            while self._faults and self._faults[0].at <= self._now:
                self._take_fault(self._faults.popleft())
            self._decide()
            progress(self._finished)
            due = min(math.inf if event is None else event.at, self._alarms.earliest())
            if self._faults and (due < math.inf or self._ledger.unfinished_jobs):
                due = min(due, self._faults[0].at)
            if due == math.inf and self._is_over():
                if self._alarms.earliest() == math.inf:
                    return self._close()
                due = self._alarms.earliest()
            self._ledger.settle(self._now)
            self._now = min(due, self._engine_due())

    # What the trace and the alarms bring.

    def _take(self, event: TraceEvent) -> None:
        now = self._history.end = self._now
        match event:
            case Put(item=Node() as node):
                self._put_node(node)
            case Put(item=item):
                self.engine.upsert(item)
                if isinstance(item, Slice) and item.node:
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

    def _arrive(self, arrival: Arrival) -> None:
        for pod in arrival.pods:
            self.engine.upsert(pod)
        gang = arrival.origin and self.engine.gang_of(pod.uid)
        if gang and arrival.origin and (suffix := self._namesakes.suffix(gang, arrival.origin)):
            arrival = arrival._replace(pods=(replace(pod, gang_suffix=suffix),))
            self.engine.remove("Pod", pod.uid)
            self.engine.upsert(arrival.pods[0])
        lives = self._ledger.admit(arrival, self._now)
        self._crews.join(lives)
        self._ask_later(lives[0], 0.0)
        for life in lives:
            self._lives[life.pod.uid] = life
            self._set_alarm(arrival.until, self._end, life, is_certain=True)
            if life.pod.node_name:
                self._start(life)

    def _end(self, life: LivePod) -> None:
        if self._lives.pop(life.pod.uid, None) is None:
            return
        if life.started is None:
            self._ledger.stops_waiting(life, self._now)
        else:
            self._ledger.stops(life, self._now, is_lost=_is_stalled(life))
        self._ledger.leaves(life, self._now)
        life.phase += 1
        self._ended.append(life)
        self._finished += life.pod.name == life.arrival.pods[0].name
        self._crews.leave(life)

    def _create_again(self, life: LivePod) -> None:
        """As its controller would. On a node that is down, the old pod stays beside the new."""
        self._vacate(life)
        old = life.pod
        life.phase += 1
        life.pod = replace(
            old,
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
        outage = self._outages.get(old.node_name)
        if outage is None or outage.node is None:
            self.remove(old.uid)
        elif is_replaced_while_terminating(old):
            outage.leftovers.append(old.uid)
            life.pod = self._with_new_identity(life.pod)
            self._lives[life.pod.uid] = self._lives.pop(old.uid)
        else:
            life.pod = old
            return
        self.engine.upsert(life.pod)
        if life.job.waiting == 1 or outage:
            self._ask_later(life, 0.0)

    def _with_new_identity(self, pod: Pod) -> Pod:
        """With claims of its own, in place of those that were made for the old pod."""
        serial, claims = f"~{next(self._serials)}", list(pod.claims)
        uid = pod.uid.partition("~")[0] + serial
        for index, each in enumerate(claims):
            old = self.engine.cluster.devices.claims.get(f"{pod.namespace}/{each.claim}")
            if old and each.is_generated:
                name = old.name.partition("~")[0] + serial
                claims[index] = replace(each, claim=name)
                self.engine.upsert(replace(old, name=name, owner=uid, given=None, reserved=()))
        return replace(pod, uid=uid, claims=tuple(claims), extended_claim="")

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

    # Nodes.

    def _put_node(self, node: Node) -> None:
        if outage := self._outages.get(node.name):
            outage.node, node = node, unreachable(node)
        self.engine.upsert(node)
        self._ledger.node_changed(node.name, self._now)

    def _remove_node(self, name: str) -> None:
        if outage := self._outages.get(name):
            outage.node = None
            self._delete_leftovers(outage)
        lost = []
        for life in self._lives_on(name):
            if serves_a_node(life.pod):
                self._end(life)
            else:
                lost.append(life)
        self._clear_ended()
        for life in lost:
            if life.started is not None and not life.pod.terminating:
                self._count_eviction(life.job, "nodeRemoved")
            self._create_again(life)
        self.engine.remove("Node", name)
        self._ledger.node_changed(name, self._now)

    def _take_fault(self, event: NodeDown | NodeUp) -> None:
        self._last_fault = self._now
        lives = [each for each in self._lives_on(event.name) if not serves_a_node(each.pod)]
        if isinstance(event, NodeDown):
            self._go_down(event.name, lives)
        else:
            self._come_up(event.name, lives)

    def _go_down(self, name: str, lives: Sequence[LivePod]) -> None:
        node = self.engine.cluster.nodes.get(name)
        self._outages[name] = Outage(node)
        if node:
            self._put_node(node)
        for job in {each.job for each in lives if not each.pod.terminating}:
            job.faults += 1
        for life in lives:
            self._history.end = self._now
            self._cut_off(life)

    def _come_up(self, name: str, lives: Sequence[LivePod]) -> None:
        outage = self._outages.pop(name)
        self._delete_leftovers(outage)
        if outage.node:
            self._put_node(outage.node)
        for life in lives:
            if life.pod.terminating:
                self._create_again(life)
            else:
                self._update(life, ready=True)
                self._start(life)

    def _cut_off(self, life: LivePod) -> None:
        """Its node is down."""
        self._vacate(life)
        self._update(life, ready=False)
        life.job.reason, life.job.message = None, f"Its node {life.pod.node_name} is down."
        if life.pod.terminating:
            self._set_alarm(life.pod.grace_ends - self._epoch, self._create_again, life)
        else:
            self._set_alarm(self._now + tolerated_for(life.pod), self._delete_for_taint, life)

    def _delete_for_taint(self, life: LivePod) -> None:
        grace_ends = self._now + self._epoch + life.pod.spec.grace
        self._update(life, terminating=True, grace_ends=grace_ends)
        self._create_again(life)

    def _delete_leftovers(self, outage: Outage) -> None:
        while outage.leftovers:
            self._delete(outage.leftovers.pop())

    def _lives_on(self, node: str) -> list[LivePod]:
        return [each for each in self._lives.values() if each.pod.node_name == node]

    def _update(self, life: LivePod, **changes: object) -> None:
        life.pod = replace(life.pod, **changes)
        self.engine.upsert(life.pod)

    # Work.

    def _start(self, life: LivePod) -> None:
        if life.pod.node_name in self._outages and not serves_a_node(life.pod):
            self._cut_off(life)  # it tolerates the taints
            return
        self._history.end = self._now
        self._ledger.starts(life, self._now)
        self._crews.start(life, self._now)

    def _vacate(self, life: LivePod) -> None:
        """It no longer holds GPUs that work."""
        self._crews.interrupt(life, self._now)
        if life.started is not None:
            self._ledger.stops(life, self._now, is_lost=True)
            self._ledger.waits(life, self._now)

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
        self._start(life)

    def evict(self, victim: Placement, cause: Cause) -> None:
        life = self._lives.get(victim.pod.uid)
        pod = life.pod if life else victim.pod
        gone = self._now + min(pod.spec.grace, victim.grace or math.inf)
        pod = replace(pod, terminating=True, preempted=True, grace_ends=gone + self._epoch)
        self.engine.upsert(pod)
        if life:  # or else it has been replaced, and lingers on a node that is down
            life.pod = pod
            self._count_eviction(life.job, cause.value)
            self._crews.interrupt(life, self._now)
            self._set_alarm(gone, self._create_again, life)

    def _decide(self) -> None:
        self._crews.review(self._now)
        for decision in self.schedule():
            if isinstance(decision, Bind):
                first = decision.placements[0]
                self._lives[first.pod.uid].job.queue = first.queue
            self._crews.review(self._now)
        questions = self._questions
        while questions and questions[0][0] <= self._now:
            _, _, life, phase, pause = heapq.heappop(questions)
            if life.phase == phase and life.started is None:
                self._ask_why(life)
                self._ask_later(life, 4 * pause or _FIRST_QUESTION_SECONDS)

    def _count_eviction(self, job: JobRecord, cause: str) -> None:
        if job.evicted_at != self._now:
            job.causes += (cause,)
        job.evicted_at = self._now

    def _ask_later(self, life: LivePod, pause: float) -> None:
        """The pauses grow, so a long wait costs few questions, and the last is about its bulk."""
        entry = (self._now + pause, next(self._serials), life, life.phase, pause)
        heapq.heappush(self._questions, entry)

    def _ask_why(self, life: LivePod) -> None:
        if refusal := self.engine.latest_refusal(life.pod.uid):
            life.job.reason, life.job.message = refusal.reason.value, refusal.message

    # Time.

    def _set_alarm(
        self, at: float, act: Callable[[LivePod], None], life: LivePod, *, is_certain: bool = False
    ) -> None:
        self._alarms.set(max(at, self._now), act, life, is_certain=is_certain)

    def _engine_due(self) -> float:
        due = self.engine.next_deadline()
        if due is None:
            return math.inf
        return max(due, math.nextafter(self._now + self._epoch, math.inf)) - self._epoch

    def _is_over(self) -> bool:
        """Nothing will arrive or end. If no wait can help, all are tried again for a final word."""
        last_change = max(self._history.end, self._last_fault)
        is_patient = self._engine_due() <= last_change + _PATIENCE_SECONDS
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
                self._ledger.stops(life, end, is_lost=_is_stalled(life))
        return self._history


def _is_stalled(life: LivePod) -> bool:
    return life.work.since is None and not life.pod.terminating


def _order(event: TraceEvent) -> tuple[float, bool]:
    return event.at, isinstance(event, Arrival)
