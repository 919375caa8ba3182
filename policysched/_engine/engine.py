"""The scheduler without its I/O: events go in, time among them, and decisions come out.

An event only records what is so, and wakes the pods that it could help. Nothing is decided outside
`step`, so an engine that is fed and never stepped is a warm standby.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Container, Iterable, Mapping
from operator import attrgetter

from policysched._compiler import Bundle
from policysched._engine.cycle import Cycle
from policysched._engine.decisions import Decision, Fault, Wait
from policysched._engine.planning.expulsions import DuePod, Expulsion, Stay
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.reporting.published import published_reservations
from policysched._engine.reporting.teams import TeamSurvey
from policysched._engine.reporting.wording import message_of
from policysched._engine.settings import Settings
from policysched._engine.state.claims import deallocations
from policysched._engine.state.pod_states import PodState
from policysched._engine.state.reservations import HoldSlot
from policysched._engine.state.stand_ins import stand_in_uid
from policysched._engine.state.store import PodStore
from policysched._engine.updates import Updates, declare
from policysched._engine.waiting.entries import ClassState
from policysched._engine.what_if import WhatIf
from policysched._model import (
    Cluster,
    ClusterReader,
    DeviceChoice,
    LoadSample,
    Node,
    Object,
    Pod,
    Record,
)
from policysched._plugins import ALLOCATORS, queue_amounts

_MAX_UNREPORTED_FAULTS = 100


class Engine:
    def __init__(self, bundle: Bundle, settings: Settings, now: float) -> None:
        self._settings = settings
        self._faults: deque[Fault] = deque(maxlen=_MAX_UNREPORTED_FAULTS)
        self._outbox: deque[Decision] = deque()
        self._cluster = Cluster(ALLOCATORS, settings.gpu_drivers)
        self._store = PodStore(self._cluster, bundle, settings, now, self._faults.append)
        self._placer = Placer(self._store)
        declare(self._store, bundle)
        self._cycle = Cycle(self._store, self._placer, self._faults.append)
        self._committer, self._starts = self._cycle.committer, self._cycle.starts
        self._intake, self._announcer = self._committer.intake, self._committer.announcer
        self._notice, self._rations = self._committer.notice, self._committer.rations
        self._updates = Updates(self._store, self._cycle)

    # Events

    def upsert(self, item: Object) -> None:
        if isinstance(item, Pod):
            self._updates.put_pod(item)
        elif isinstance(item, Node):
            self._updates.put_node(item)
        else:
            self._updates.put_record(item)

    def remove(self, kind: str, key: str) -> None:
        self._updates.remove(kind, key)

    def retain(self, kind: str, keys: Container[str]) -> None:
        """After a relist: whatever it did not mention was deleted."""
        if kind == "Pod":
            known = list(self._store.pods)
        elif kind == "Node":
            known = list(self._cluster.nodes.row_of)
        else:
            known = [record.key for record in self._cluster.all_records(kind, Record)]
        for key in known:
            if key not in keys:
                self.remove(kind, key)

    def set_load(self, sample: LoadSample) -> None:
        self._notice(self._cluster.put_load(sample, self._store.now))

    def set_bundle(self, bundle: Bundle) -> None:
        self._updates.set_bundle(bundle)

    def restore_usage(self, means: Mapping[str, Mapping[str, float]], at: float) -> None:
        """Takes over what an earlier leader's `usage` returned at that time."""
        self._store.quota.meter.restore(means, min(at, self._store.now))
        for name in means:
            self._intake.queue.order.queue_changed(name)

    def advance(self, now: float) -> None:
        self._store.now = now
        if now >= self._updates.regroup_at:
            self._updates.regroup()
        self._notice(self._cluster.expire_load(now))
        self._cycle.settle_queues()
        self._intake.advance()

    def set_unavailable(self, kind: str, why: str | None) -> None:
        """A kind other than Pod and Node cannot be read for this reason. None ends that."""
        if self._cluster.unavailable.get(kind) != why:
            self._updates.set_unavailable(kind, why)

    def forget(self, uid: str, message: str) -> None:
        """The pod's bind has failed for certain."""
        self.abandon([uid], message)

    def abandon(self, uids: Iterable[str], message: str) -> None:
        """The binds of these pods have failed for certain, or were never sent."""
        assumed = [uid for uid in uids if self.state(uid) is PodState.ASSUMED]
        forgotten = list(filter(None, map(self._cluster.placed, assumed)))
        for each in forgotten:
            self._notice(self._store.forget(each.pod.uid, each.node))
        uids = [each.pod.uid for each in forgotten]
        self._outbox.extend(deallocations(self._store, self._cluster, uids))
        for each in forgotten:
            if each.pod.uid in self._store.waiting:
                self._outbox.extend(self._committer.fail([each.pod.uid], message))
                if (gang := self._store.gangs.get(each.gang)) and gang.placed:
                    if gang.status(self._cluster).missing:
                        # Its siblings hold their nodes, so nobody may take its place meanwhile.
                        self._committer.books.keep(each)
                    self._starts.bind_failed(gang.name, f"{each.pod.name}: {message}")

    def map_one_request(self) -> None:
        """The API server allows a container only one request for each extended resource."""
        self._cluster.devices.map_one_request()

    def pin_devices(self, choice: DeviceChoice, change: int) -> None:
        """While a write of this allocation may commit unseen, nobody else gets its devices."""
        self._cluster.devices.holdings.pin(choice, change)

    def eviction_failed(self, uid: str, why: str = "the API server refused") -> None:
        """The victim stays, and for a while it is chosen by no preemptor."""
        self._call_off(uid)
        self._notice(self._store.mark_unevictable(uid, f"could not be deleted: {why}"))

    def eviction_refused(self, uid: str) -> None:
        """By a disruption budget. For a while the pod is neither moved nor expelled."""
        self._call_off(uid)
        self._notice(self._store.mark_refused(uid))

    def eviction_cancelled(self, uid: str) -> None:
        """The victim was not deleted, through no fault of its own."""
        self._call_off(uid)
        self._notice(self._store.mark_evicted(uid, evicted=False))
        if assigned := self._cluster.placed(uid):
            nominees = self._store.reservations.on_node(assigned.node)
            for nominee in filter(self._store.waiting.__contains__, nominees):
                self._intake.back_off(nominee)

    def _call_off(self, victim: str) -> None:
        self._committer.books.release([stand_in_uid(victim)])
        self._cycle.expulsions.counting.pop(victim, None)

    def resume_moves(self, destinations: Mapping[str, str]) -> None:
        """By a victim's UID, the node that an earlier leader has reserved for its replacement.

        It may also hold what that leader's `nodes_reserved_for` returned.
        """
        if destinations:
            self.what_if()
            self._updates.resume_moves(destinations)

    def restore_expelled(self, expelled: Iterable[float]) -> None:
        """Takes over what an earlier leader's `expelled` returned."""
        self._cycle.expulsions.counting |= {f"earlier {n}": e for n, e in enumerate(expelled)}

    # Decisions

    def step(self) -> list[Decision] | None:
        """One attempt, for the next pod or gang. None when nothing is ready."""
        decisions = [self._outbox.popleft()] if self._outbox else self._cycle.run()
        decisions = self._rations.apply(decisions)
        if self._faults:
            decisions = [*(decisions or ()), *self._faults]
            self._faults.clear()
        return decisions

    def reword(self) -> list[Wait] | None:
        """For when `step` has nothing: pods that have gained or lost their turn to ask for a node.

        It is apart from `step` so that no attempt can depend on it. None when there are no more.
        """
        return self._rations.catch_up()

    # Questions, which change nothing

    @property
    def attempts(self) -> int:
        """How many have been made. A step may make none, and only tell pods their news."""
        return self._cycle.attempts

    @property
    def bundle(self) -> Bundle:
        return self._store.bundle

    @property
    def cluster(self) -> ClusterReader:
        return self._cluster

    def pod(self, uid: str) -> Pod | None:
        return self._store.pods.get(uid)

    def pods(self) -> Collection[Pod]:
        return self._store.pods.values()

    def state(self, uid: str) -> PodState | None:
        return self._store.states.get(uid)

    def gang_of(self, uid: str) -> str | None:
        return self._store.gangs.name_of(uid)

    def queue_of(self, uid: str) -> str | None:
        if assigned := self._cluster.placed(uid):
            return assigned.standing.queue
        return self._store.waiting[uid].queue if uid in self._store.waiting else None

    def latest_refusal(self, uid: str) -> Wait | None:
        """Why a waiting pod, or the jobs that are like it, failed at the last attempt."""
        job = self._intake.queue.job_of(uid) if uid in self._store.waiting else None
        if job is None or (outcome := job.job_class.outcome) is None:
            return None
        store, account = self._store, outcome.account
        message = message_of(account, job.members, store.view, store.now)
        return Wait(store.pods[uid], account.reason, message, rules=account.rules)

    def expulsions(self) -> list[Expulsion]:
        """The jobs that an `expel` rule is true of, in the order in which they would go."""
        self.what_if()
        return self._cycle.expulsions.survey()

    def due_pods(self) -> list[DuePod]:
        jobs = self.expulsions() if self.bundle.eviction.expel.rules else ()
        return [each for job in jobs for each in job.by_pod()]

    def held_back(self) -> Mapping[Stay, int]:
        """How many pods were due to be expelled at the last look, by why they stayed."""
        return self._cycle.expulsions.held_back

    def expelled(self) -> list[float]:
        """For each pod that counts against the pace of expulsions, until when it does."""
        return [e for e in self._cycle.expulsions.counting.values() if e > self._store.now]

    def stranded_gangs(self) -> int:
        return len(self._store.stranded)

    def holders(self) -> Mapping[HoldSlot, str]:
        """The gangs' names and the lone pods' UIDs for which room is held."""
        return self._store.reservations.holders

    def nodes_reserved_for(self, gang: str) -> dict[str, str]:
        """By the UIDs of its waiting members."""
        owned = self._store.reservations.owned_by(gang)
        return {uid: each.room.node for uid, each in owned.items() if uid in self._store.waiting}

    def reserved_nodes(self) -> Collection[str]:
        """Those on which a waiting pod holds room, or is nominated."""
        return self._store.reservations.nodes()

    def survey_teams(self) -> TeamSurvey:
        if len(self._store.waiting) <= 1:  # with more, shares are kept up to date anyway
            self._cycle.settle_queues(at_once=True)
        return TeamSurvey(self._store, self._placer, self._intake.queue, self._rations)

    def usage(self) -> dict[str, dict[str, float]]:
        """Each queue's decayed usage, by resource."""
        queues, now = self._cluster.queues, self._store.now
        return {name: queues.usages(name, now) for name in queues.past}

    def gpu_seconds(self) -> dict[tuple[str, str | None], float]:
        """By queue and pool, since this engine started."""
        return self._store.quota.meter.gpu_seconds(self._store.now)

    def fair_shares(self) -> Mapping[str, Mapping[str, float]]:
        """By queue and resource."""
        self._cycle.settle_queues(at_once=True)
        return self._cluster.queues.shares

    def held_outside(self) -> Mapping[str, float]:
        """What the pods that have no queue request, by resource, in pools too."""
        held, cluster = self._store.quota.shares.held_outside(), self._cluster
        is_lost = cluster.pods.numbers("lost", lambda each: each.is_lost)
        return {e: max(held[e] - float(queue_amounts(cluster, e) @ is_lost), 0) for e in held}

    def waiting_gangs(self) -> int:
        return sum(bool(gang.waiting) for gang in self._store.gangs)

    def waiting_by_queue(self) -> Mapping[str, int]:
        """How many pods wait in each team queue that has any."""
        counts = Counter(map(attrgetter("queue"), self._store.waiting.values()))
        del counts[None]
        return counts

    def pending(self) -> dict[str, int]:
        """How many pods are in each of kube-scheduler's queues."""
        queue = self._intake.queue
        backoff = len(self._intake.backing_off) + queue.count(ClassState.BACKOFF)
        unschedulable = queue.count(ClassState.UNSCHEDULABLE)
        return {
            "active": max(len(self._store.waiting) - backoff - unschedulable, 0),
            "backoff": backoff,
            "unschedulable": unschedulable,
            "gated": self._store.counts[PodState.GATED],
        }

    def oldest_untried(self) -> float | None:
        """When the pod that has waited longest for its first attempt entered the queue."""
        return self._intake.queue.oldest_untried()

    def next_deadline(self) -> float | None:
        """When there may be something to decide, if no event comes first."""
        parts = (self._intake, self._announcer, self._starts)
        due = min(self._store.next_review(), *(each.next_deadline() for each in parts))
        due = min(due, self._store.reservations.destinations.earliest())
        due = min(due, max(self._cycle.expulsions.next_look(), self._store.now))
        if self._store.waiting:
            due = min(due, self._cycle.protections.next_look(), self._cluster.load.next_expiry())
            due = min(due, self._updates.regroup_at)
            if self.bundle.has_queues:
                due = min(due, self._store.quota.shares.next_deadline())
        return None if due == math.inf else due

    def next_rewording(self) -> float:
        return self._rations.next_deadline()

    def adopt_holds(self) -> None:
        """For an engine that is only asked questions about a cluster that another one runs."""
        self.what_if()
        for reservation in published_reservations(self._store, self._placer):
            self._committer.books.adopt(reservation)

    def what_if(self) -> WhatIf:
        self._cycle.settle_devices()
        self._cycle.settle_queues(at_once=True)
        return WhatIf(self._store, self._placer, self._cycle.planner, self._cycle.breaks)
