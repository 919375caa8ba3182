"""Every pod that the engine knows, and its state. A pod's identity is its UID, never its name."""

import math
from collections import Counter, OrderedDict
from collections.abc import Mapping

import msgspec

from policysched._compiler import Bundle
from policysched._engine.decisions import Fault, ReportFault, internal_error
from policysched._engine.heap import Timers
from policysched._engine.settings import Settings
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.gangs.markers import ALONE, Membership, membership_of
from policysched._engine.state.gangs.members import Member, State, as_member
from policysched._engine.state.places import Places
from policysched._engine.state.pod_states import (
    SETTLED,
    TRANSITIONS,
    UNBOUND,
    WANTING,
    PodState,
    state_shown_by,
)
from policysched._engine.state.quota.demand import Want
from policysched._engine.state.quota.quota import Quota
from policysched._engine.state.reach import Reach
from policysched._engine.state.references import Claimants, Owners
from policysched._engine.state.reservations import Reservations
from policysched._engine.state.workloads import with_workload
from policysched._model import (
    EMPTY,
    NO_QUEUE,
    AssignedPod,
    Change,
    Cluster,
    Event,
    Pod,
    Standing,
    View,
    claim_keys,
    device_choices,
)
from policysched._plugins import Attempt, GangFacts

_SOON_SECONDS = 120.0  # a pod that will be gone within this time is waited for
_OVERDUE_SECONDS = 15.0  # past its grace period, after which a terminating pod counts as stuck
_UNEVICTABLE_SECONDS = 300.0  # after a deletion was refused
_REFUSED_SECONDS = 30.0  # after a disruption budget refused an eviction
_NOT_PREEMPTIBLE = "is in a PodGroup that is not preemptible"
_WORKLOAD_UNREAD = "has a workload that the scheduler cannot read now"


class PodStore:
    """The only writer of pods' states, of gangs' members, and of which pods the cluster counts."""

    def __init__(
        self, cluster: Cluster, bundle: Bundle, settings: Settings, now: float, report: ReportFault
    ) -> None:
        self.bundle = bundle
        self.now = now
        self.pods: dict[str, Pod] = {}
        self.states: dict[str, PodState] = {}
        self.counts: Counter[PodState] = Counter()
        self.waiting: dict[str, Membership] = {}  # the PENDING pods
        self.gangs = Gangs()
        self.quota = Quota(cluster, self.gangs)
        self.places = Places(cluster)
        self.reservations = Reservations(cluster, self.quota.applicants)
        self.owners = Owners()
        self.claimants = Claimants()
        self.refused: Timers[str] = Timers()  # by a disruption budget, with when to ask again
        self.stranded: set[str] = set()  # gangs
        self._changed_gangs: OrderedDict[str, None] = OrderedDict()
        self._taken_gangs: set[str] = set()
        self.cluster = cluster
        self.view = View(cluster)
        self.settings = settings
        self._report = report
        self._evicted: dict[str, float] = {}  # our victims, and when each should be gone
        self._waiting_since: dict[str, float] = {}
        self._priorities: Counter[int] = Counter()  # of the pods that have a node or wait for one
        self._failed_nodes: dict[str, Counter[str]] = {}
        self._unevictable: dict[str, str] = {}  # and why
        self._reviews: Timers[str] = Timers()  # when a pod may become unevictable, or cease to be

    def put(self, pod: Pod) -> list[Event]:
        old = self.states.get(pod.uid)
        state = state_shown_by(pod, self.settings)
        if old is PodState.ASSUMED and state in UNBOUND:
            state = PodState.ASSUMED
        if old is not None and state not in TRANSITIONS[old]:
            return []
        if old is None and state in UNBOUND:
            self.places.take(pod)
        elif pod.terminating and pod.preempted:
            self.places.vacate(pod)
        known = self.pods.get(pod.uid)
        self.owners.put(pod.uid, pod)
        if known and known.workload:
            pod = msgspec.structs.replace(pod, workload=known.workload)
        self.claimants.put(pod.uid, pod)
        is_new = state in WANTING and pod.priority not in self._priorities
        is_new_low = is_new and pod.priority < self.least_priority < math.inf
        self.pods[pod.uid] = pod
        self._set_state(pod.uid, state)
        if state in SETTLED:
            self._failed_nodes.pop(pod.uid, None)
        if state is PodState.BOUND and pod.terminating:
            self._review_departure(pod)
        return self.reindex(pod.uid) + (self._contested_departures() if is_new_low else [])

    def remove(self, uid: str) -> list[Event]:
        self._set_state(uid, None)
        self.owners.put(uid, None)
        self.claimants.put(uid, None)
        for known in (self.pods, self.waiting, self._failed_nodes, self._unevictable):
            known.pop(uid, None)
        self._evicted.pop(uid, None)
        self._reviews.discard(uid)
        self.refused.discard(uid)
        self.places.forget(uid)
        self.quota.shares.demand.put(uid, None)
        self._enrol(uid, None)
        return self._unplace(uid)

    def assume(self, assigned: AssignedPod) -> Event:
        uid = assigned.pod.uid
        if not self.waiting.pop(uid).terms.is_preemptible:
            assigned = assigned._replace(unevictable=_NOT_PREEMPTIBLE)
        if (moved_at := self.places.moved_at(assigned.pod)) > -math.inf:
            assigned = assigned._replace(moved_at=moved_at)
        self._set_state(uid, PodState.ASSUMED)
        if member := self.gangs.member(uid):
            self.gangs.enrol(uid, member._replace(state=State.PLACED))
        self.pods[uid] = assigned.pod
        self.quota.record(None, assigned)
        if assigned.standing.queue is not None:
            self.quota.shares.demand.started(uid)
        self.cluster.census.add(assigned.pod)
        for choice in device_choices(assigned):
            if choice.is_new and self.claimants.is_shared(choice.claim):
                self.claimants.claim_changed(choice.claim)  # the others now have its devices
        return self.cluster.place(assigned)

    def forget(self, uid: str, node: str) -> list[Event]:
        """Undoes `assume`, for a pod whose bind has failed for certain."""
        self._failed_nodes.setdefault(uid, Counter())[node] += 1
        self._set_state(uid, state_shown_by(self.pods[uid], self.settings))
        self._evicted.pop(uid, None)
        return self.reindex(uid)

    def mark_evicted(self, uid: str, *, evicted: bool) -> list[Event]:
        """A victim counts as leaving from the moment of the decision, ahead of the API server."""
        if uid not in self.pods:
            return []
        pod, placed = self.pods[uid], self.cluster.placed(uid)
        if evicted:
            shortened = self.settings.shortened_grace(placed) if placed else None
            self._evicted[uid] = self.now + (shortened or pod.spec.grace)
            self.places.vacate(pod)
        else:
            self._evicted.pop(uid, None)
            self.places.keep(pod)
        return self.reindex(uid)

    def mark_unevictable(self, uid: str, why: str) -> list[Event]:
        if uid in self.pods and not self.pods[uid].terminating:
            self._unevictable[uid] = why
            self._reviews.push(uid, self.now + _UNEVICTABLE_SECONDS)
        return self.mark_evicted(uid, evicted=False)

    def mark_refused(self, uid: str) -> list[Event]:
        """Preemptors may still take the pod, since no disruption budget binds them."""
        if uid in self.pods:
            self.refused.push(uid, self.now + _REFUSED_SECONDS)
        return self.mark_evicted(uid, evicted=False)

    def mark_stranded(self, name: str, *, stranded: bool) -> list[Event]:
        if stranded == (name in self.stranded):
            return []
        self.stranded ^= {name}
        members = list(gang.placed) if (gang := self.gangs.get(name)) else []
        return [event for uid in members for event in self.reindex(uid)]

    def unseen_victims(self) -> list[str]:
        """Those that the API server does not show as terminating yet."""
        return [uid for uid in self._evicted if not self.pods[uid].terminating]

    @property
    def least_priority(self) -> float:
        return min(self._priorities, default=math.inf)

    def resists_deletion(self, uid: str) -> bool:
        return uid in self._unevictable

    def review_victims(self) -> list[Event]:
        """Follows terminating pods from far off to overdue, and forgives old refusals."""
        events: list[Event] = []
        if not (self._reviews or self.refused):
            return events
        for each in filter(None, map(self.cluster.placed, self.refused.take_due(self.now))):
            row = self.cluster.nodes.row_of[each.node]
            self.cluster.version += 1
            events.append(Event(Change.POD_STANDING, row, (each.pod, each.pod)))
        for uid in self._reviews.take_due(self.now):
            pod = self.pods[uid]
            if not pod.terminating:
                self._unevictable.pop(uid, None)
            elif self.now >= pod.grace_ends + _OVERDUE_SECONDS:
                self._unevictable[uid] = "is still terminating after its grace period"
            else:
                self._review_departure(pod)
            events += self.reindex(uid)
        return events

    def next_review(self) -> float:
        return min(self._reviews.earliest(), self.refused.earliest())

    def reindex(self, uid: str) -> list[Event]:
        """Brings the gangs and the cluster in line with the pod, its state and the bundle."""
        state = self.states[uid]
        pod = self.pods[uid]
        if self.bundle.reads_workloads:
            pod = with_workload(pod, self.cluster, has_node=state not in UNBOUND)
        elif pod.workload:
            pod = msgspec.structs.replace(pod, workload=None)
        pod = self.pods[uid] = self.counted(pod)
        if uid in self._evicted:
            ends = min(self._evicted[uid], pod.grace_ends or math.inf)
            pod = msgspec.structs.replace(pod, terminating=True, preempted=True, grace_ends=ends)
        is_ours = self.settings.takes(pod)
        membership = self.membership(pod) if is_ours else ALONE
        self.waiting.pop(uid, None)
        if state is PodState.PENDING:
            self.waiting[uid] = membership
        is_placed = state is PodState.ASSUMED or state is PodState.BOUND
        self._enrol(uid, as_member(pod, membership, placed=is_placed))
        self._count_demand(pod, membership, state)
        if not is_placed:
            return self._unplace(uid)
        old = self.cluster.placed(uid)
        node = pod.node_name or (old.node if old else "")
        allocations = self.cluster.unwritten(old) if old and old.node == node else ()
        is_lost = pod.terminating and self._is_lost(self.pods[uid], node)
        standing = self._standing(None if is_lost else membership.queue, node, old)
        is_slow = pod.grace_ends > self.now + self.settings.max_grace + _OVERDUE_SECONDS
        if is_slow and membership.queue is not None:
            # Whoever evicted it gave it too long, so it is not waited for but evicted anew.
            pod = msgspec.structs.replace(pod, preempted=uid in self._evicted)
        since = old.since if old else pod.scheduled or pod.started or pod.created
        if old and pod.node_name and not old.pod.node_name:  # its bind may have waited for volumes
            since = max(since, min(pod.scheduled or self.now, self.now))
        immunity = "" if membership.terms.is_preemptible else _NOT_PREEMPTIBLE
        if pod.workload and pod.workload.unread in self.cluster.unavailable:
            immunity = _WORKLOAD_UNREAD  # its queue, its gang and its protection may all be wrong
        assigned = AssignedPod(
            pod,
            node,
            membership.gang,
            allocations,
            self._unevictable.get(uid, "" if pod.terminating else immunity),
            standing,
            since,
            ends_by=since + self.runs_for(pod, membership.gang),
            is_ours=is_ours,
            is_going_soon=pod.terminating and self.now >= pod.grace_ends - _SOON_SECONDS,
            is_oversized=old is not None and self.quota.oversized.judge(old, pod),
            is_stranded=membership.gang in self.stranded and not pod.terminating,
            is_lost=is_lost,
            moved_at=old.moved_at if old else self.places.moved_at(pod),
        )
        self.quota.record(old, assigned)
        if pod.claims and old and old.pod.terminating != pod.terminating:
            self.cluster.devices.review_claims(pod)
        if old is None:
            self.cluster.census.add(pod)
        return self.cluster.put_assigned(assigned)

    def counted(self, pod: Pod) -> Pod:
        """With its devices among its resources: those it has, or the least that it could get."""
        if pod.uid not in self.claimants.pods:
            return pod
        has_node = self.states[pod.uid] in (PodState.ASSUMED, PodState.BOUND)
        old = self.cluster.placed(pod.uid)
        return self.cluster.devices.counted(
            pod, (device_choices(old) if old else ()) if has_node else None
        )

    def take_changed_gang(self) -> str | None:
        if not self._changed_gangs:
            return None
        name, _ = self._changed_gangs.popitem(last=False)
        (self._taken_gangs.add if self.gangs.get(name) else self._taken_gangs.discard)(name)
        return name

    def note_gang_change(self, name: str) -> None:
        if self.gangs.get(name) or name in self._taken_gangs:
            self._changed_gangs[name] = None
        else:  # a standby takes none, and must not remember every gang that ever was
            self._changed_gangs.pop(name, None)

    def has_changed(self, gang: str) -> bool:
        return gang in self._changed_gangs

    def membership(self, pod: Pod) -> Membership:
        """If a rule raises, the pod may or may not be in a gang, so it gets a problem and waits."""
        try:
            membership = membership_of(Attempt(pod, self.view, self.now), self.bundle)
            if self.bundle.has_queues:
                attempt = Attempt(pod, self.view, self.now, GangFacts(membership.gang))
                membership = membership._replace(queue=self.bundle.queue_of(attempt))
            return membership
        except Exception as error:
            self._report(Fault(pod, error))
            return Membership(problem=internal_error(error))

    def gang_of(self, uid: str) -> Gang | None:
        return self.gangs.get(self.waiting[uid].gang)

    def waiting_since(self, uid: str) -> float:
        return self._waiting_since.get(uid, self.now)

    def failed_nodes(self, uid: str) -> Mapping[str, int]:
        return self._failed_nodes.get(uid, EMPTY)

    def _contested_departures(self) -> list[Event]:
        """The jobs that outrank a pod for the first time now wait for those that are leaving."""
        pods = self.cluster.pods
        rows = (pods.counted & (pods.leaving() > 0)).nonzero()[0].tolist()
        return [
            Event(Change.POD_STANDING, int(pods.node_rows[row]), (pods.assigned(row).pod,) * 2)
            for row in rows
        ]

    def runs_for(self, pod: Pod, gang: str | None) -> float:
        try:
            return self.bundle.runs_for(Attempt(pod, self.view, self.now, GangFacts(gang)))
        except Exception as error:  # with no limit it only loses the chance to backfill
            self._report(Fault(pod, error))
            return math.inf

    def reach_of(self, pod: Pod, membership: Membership) -> Reach:
        attempt = Attempt(
            pod, self.view, self.now, GangFacts(membership.gang), Standing(membership.queue)
        )
        return Reach.of(attempt, self.bundle.rules_for(attempt))

    def _is_lost(self, pod: Pod, node_name: str) -> bool:
        """No kubelet will confirm its end, so its queue would be charged for it for ever."""
        node = self.cluster.nodes.get(node_name)
        is_cut_off = node is None or node.is_unreachable
        return pod.terminating and self.now >= pod.grace_ends and is_cut_off

    def _standing(self, queue: str | None, node: str, old: AssignedPod | None) -> Standing:
        """`Covers.settle` corrects it. A terminating pod keeps the one that it had."""
        pool = self.cluster.pools.of(node)
        if queue is not None and old and old.standing.queue == queue:
            return old.standing if old.standing.pool == pool else old.standing._replace(pool=pool)
        return Standing(queue, queue is not None, pool) if queue or pool else NO_QUEUE

    def _count_demand(self, pod: Pod, membership: Membership, state: PodState) -> None:
        demand, queue = self.quota.shares.demand, membership.queue
        if queue is not None and pod.terminating and pod.preempted:
            demand.evicted(pod.uid, pod.grace_ends)
        elif queue is None or pod.terminating or state not in WANTING:
            demand.put(pod.uid, None)
        else:
            reach = self._reach_if_known(pod, membership) if self.cluster.pools.names else None
            if pod.claims and state is PodState.PENDING:
                pod = self._wanting_claims_once(pod, queue)
            want = Want(queue, self.cluster.queues.amounts_of(pod), reach)
            demand.put(pod.uid, want, waits=state is PodState.PENDING)

    def _wanting_claims_once(self, pod: Pod, queue: str) -> Pod:
        """Of a queue's pods that wait with one claim, only the first wants its devices."""

        def first(key: str) -> str:
            pods, waiting = self.claimants.pods.members(key), self.waiting
            return next((e for e in pods if e in waiting and waiting[e].queue == queue), pod.uid)

        paid = [e for e in claim_keys(pod) if self.claimants.is_shared(e) and first(e) != pod.uid]
        return self.cluster.devices.counted(pod, paid=paid) if paid else pod

    def _reach_if_known(self, pod: Pod, membership: Membership) -> Reach | None:
        try:
            reach = self.reach_of(pod, membership)
            reach.pools(self.cluster)  # so that it raises now, and not while shares are divided
        except Exception as error:  # it then counts in no pool
            self._report(Fault(pod, error))
            return None
        return reach

    def _review_departure(self, pod: Pod) -> None:
        stages = (pod.grace_ends - _SOON_SECONDS, pod.grace_ends)
        overdue = pod.grace_ends + _OVERDUE_SECONDS
        self._reviews.push(pod.uid, next((each for each in stages if self.now < each), overdue))

    def _set_state(self, uid: str, state: PodState | None) -> None:
        if (old := self.states.pop(uid, None)) is not None:
            self.counts[old] -= 1
        if state is not None:
            self.states[uid] = state
            self.counts[state] += 1
        if change := (state in WANTING) - (old in WANTING):
            priority = self.pods[uid].priority
            self._priorities[priority] += change
            if not self._priorities[priority]:
                del self._priorities[priority]
        if state is PodState.PENDING:
            self._waiting_since.setdefault(uid, self.now)
        elif old is PodState.PENDING:
            del self._waiting_since[uid]

    def _enrol(self, uid: str, member: Member | None) -> None:
        for name in self.gangs.enrol(uid, member):
            self.note_gang_change(name)

    def _unplace(self, uid: str) -> list[Event]:
        if (old := self.cluster.placed(uid)) is None:
            return []
        self.quota.record(old, None)
        return [self.cluster.unplace(uid)]
