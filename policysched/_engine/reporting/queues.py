"""Each queue as it is now: what it has, and what each of its waiting jobs waits for."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from policysched._engine.decisions import Cause, Fault, Reason
from policysched._engine.findings import Held
from policysched._engine.outcomes import Outcome, Place, Preempt
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.planner import Planner
from policysched._engine.reporting.wording import message_of
from policysched._engine.state.gangs.markers import ALONE
from policysched._engine.state.job import Job, Jobs
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.pod_states import PodState
from policysched._engine.state.reservations import UNKNOWN
from policysched._engine.state.stand_ins import stand_in_uid
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.order import Order
from policysched._language import Span
from policysched._model import AssignedPod, ClusterReader, Pod, Pools, QueueSpec, Standing, in_pool

GATED_MESSAGE = "it is held by its spec.schedulingGates"


class Victim(NamedTuple):
    assigned: AssignedPod
    cause: Cause
    destination: str | None = None


class HeldRoom(NamedTuple):
    holder: Held
    nodes: Sequence[str]
    latest_start: float | None  # if time limits make one known


def held_room(placer: Placer, owner: str) -> HeldRoom | None:
    holds = [each for each in placer.reservations.owned_by(owner).values() if each.terms.is_hold]
    if not holds:
        return None
    nodes, start = sorted({each.room.node for each in holds}), holds[0].terms.latest_start
    return HeldRoom(Held.by(holds[0].room), nodes, None if start == UNKNOWN else start)


class PlaceInLine(NamedTuple):
    """Of a job in line, from 1: among all the waiting jobs, and among those of its queue."""

    overall: int
    of_all: int
    in_queue: int
    of_queue: int


class PoolStanding(NamedTuple):
    """Where a waiting job would stand if it went to one pool."""

    pool: str | None  # None stands for the nodes that are in no pool
    standing: Standing
    may_reclaim: bool


class Prospect(NamedTuple):
    """What would become of a job if it were the next to be tried."""

    reason: Reason | None  # None if it would start
    message: str | None = None
    nodes: Sequence[str] = ()  # where it would start, at once or when its victims have left
    victims: Sequence[Victim] = ()


@dataclass(frozen=True, slots=True, eq=False)
class WaitingJob:
    job: Job
    pods: Sequence[Pod]
    members: Sequence[PendingPod]
    requests: Mapping[str, int]  # of as many members as must start together
    kind: Hashable  # equal for jobs that have the same prospect
    hold: HeldRoom | None
    by_pool: Sequence[PoolStanding]

    @property
    def gang(self) -> str | None:
        """Set if the job is a whole gang, and not one pod."""
        return self.job.name if self.job.whole_gang else None

    @property
    def name(self) -> str:
        return self.gang or self.pods[0].full_name

    @property
    def priority(self) -> int:
        return int(self.members[0].job_precedence.priority)

    @property
    def standing(self) -> Standing:
        return self.members[0].standing

    @property
    def may_reclaim(self) -> bool:
        return may_reclaim(self.members)


@dataclass(slots=True)
class QueueStatus:
    """Amounts are in the model's units, such as millicores, under the names that `in_pool` gives.

    A parent's figures include those of every queue beneath it, but `waiting` has only its own jobs.
    """

    name: str | None  # None stands for the pods that have no queue
    spec: QueueSpec | None
    span: Span | None
    path: tuple[str, ...] = ()  # from the top of the tree down to it
    is_parent: bool = False
    running: int = 0
    borrowers: int = 0  # the pods that no guarantee covers, from their own queue's up to this one
    waiting_pods: int = 0
    requested: Counter[str] = field(default_factory=Counter)
    borrowed: Counter[str] = field(default_factory=Counter)  # by the borrowers
    usage: Mapping[str, float] = field(default_factory=dict)
    share: Mapping[str, float] = field(default_factory=dict)
    waiting: dict[int, WaitingJob] = field(default_factory=dict)  # by place among all jobs, from 1

    @property
    def parent(self) -> str | None:
        return self.path[-2] if len(self.path) > 1 else None


def empty_status(store: PodStore, name: str | None) -> QueueStatus:
    """With none of its pods counted yet."""
    queues = store.cluster.queues
    spec = queues.spec(name)
    status = QueueStatus(name, spec, store.bundle.queue_spans[spec.name] if spec else None)
    if name is not None:
        status.path = queues.tree.path(name)[::-1]
        status.is_parent = bool(queues.tree.children(name))
        status.usage = {each: queues.usage(name, each, store.now) for each in queues.resources}
        status.share = queues.shares.get(name, {})
    return status


def counted_resources(cluster: ClusterReader) -> list[str]:
    """In pools too."""
    queues, pools = cluster.queues, cluster.pools.names
    return [*queues.resources, *(in_pool(each, pool) for each in queues.pooled for pool in pools)]


def may_reclaim(members: Sequence[PendingPod]) -> bool:
    return bool(members[0].precedence.entitled) and all(each.may_preempt for each in members)


def standings_by_pool(members: Sequence[PendingPod], pools: Pools) -> list[PoolStanding]:
    """In each pool that the job may use, if it has a queue."""
    first, may_preempt = members[0], all(each.may_preempt for each in members)
    if first.pool_range is None or first.standing.queue is None:
        return []
    return [
        PoolStanding(pool, option.standing, bool(option.precedence.entitled) and may_preempt)
        for pool in (*pools.names, None)
        if pool in first.pool_range.usable
        for option in first.options
        if option.standing.pools is None or pool in option.standing.pools
    ]


def victims_of(outcome: Outcome, node_names: Sequence[str]) -> list[Victim]:
    if not isinstance(outcome, Preempt):
        return []
    kept = {each.pod.uid: node_names[row] for each, row in outcome.destinations}
    return [
        Victim(each, disruption.cause, kept.get(stand_in_uid(each.pod.uid)))
        for disruption in outcome.disruptions
        for each in disruption.pods
    ]


class QueueReport:
    """It is good until the engine's next event. A job is tried only when `prospect` asks."""

    def __init__(self, store: PodStore, placer: Placer, planner: Planner) -> None:
        self._store = store
        self._placer = placer
        self._planner = planner
        self._jobs = Jobs(store)
        self._outcomes: dict[Hashable, Outcome] = {}
        self._by_name: dict[str | None, QueueStatus] = {}
        self.resources = counted_resources(placer.cluster)

        for name in (*store.bundle.queues, *placer.cluster.queues.past):
            self._upwards(name)
        for each in placer.cluster.assigned_pods():
            if not each.is_lost:
                self._count(each)
        for place, job in enumerate((*self._in_order(), *self._gated()), 1):
            self._status(job.standing.queue).waiting[place] = job
            for status in self._upwards(job.standing.queue):
                status.waiting_pods += len(job.pods)
        # Each parent comes just before the queues beneath it.
        self.queues = sorted(self._by_name.values(), key=lambda e: (e.name is None, e.path))

    @property
    def gpus_outside_queues(self) -> float:
        return self._by_name[None].requested["gpu"] if None in self._by_name else 0

    def place_of(self, uid: str) -> PlaceInLine | None:
        return self._places.get(uid)

    @cached_property
    def _places(self) -> dict[str, PlaceInLine]:
        total = sum(len(each.waiting) for each in self.queues)
        return {
            uid: PlaceInLine(place, total, in_queue, len(queue.waiting))
            for queue in self.queues
            for in_queue, (place, waiting) in enumerate(queue.waiting.items(), 1)
            for uid in waiting.job.uids
        }

    def prospect(self, waiting: WaitingJob) -> Prospect:
        job = waiting.job
        if waiting.pods[0].gated:
            return Prospect(Reason.GATED, GATED_MESSAGE)
        if waiting.kind not in self._outcomes:
            self._outcomes[waiting.kind] = self._planner.plan(job, waiting.members)
        outcome, store = self._outcomes[waiting.kind], self._store
        starts = outcome.assignments if isinstance(outcome, Place | Preempt) else ()
        nodes = sorted({store.cluster.nodes.names[row] for _, row in starts})
        if isinstance(outcome, Place):
            return Prospect(None, nodes=nodes)
        message = message_of(outcome.account, waiting.members, store.view, store.now)
        return Prospect(
            outcome.account.reason, message, nodes, victims_of(outcome, store.cluster.nodes.names)
        )

    def _status(self, name: str | None) -> QueueStatus:
        if name not in self._by_name:
            self._by_name[name] = empty_status(self._store, name)
        return self._by_name[name]

    def _upwards(self, name: str | None) -> list[QueueStatus]:
        path = (None,) if name is None else self._placer.cluster.queues.tree.path(name)
        return list(map(self._status, path))

    def _count(self, assigned: AssignedPod) -> None:
        cluster, standing = self._placer.cluster, assigned.standing
        amounts = cluster.queues.amounts_of(assigned.pod)
        charge = cluster.queues.charge(amounts, cluster.pools.of(assigned.node))
        cover, borrows = standing.coverage, standing.borrowing and not assigned.pod.terminating
        for status in self._upwards(standing.queue):
            if cover and not cover.is_share and cover.queue == status.name:
                borrows = False
            status.running += 1
            status.requested.update(charge)
            if borrows:
                status.borrowers += 1
                status.borrowed.update(charge)

    def _in_order(self) -> Iterator[WaitingJob]:
        """Ranks them afresh, since the engine's own queue puts off what it does not yet need."""
        store, order = self._store, Order(self._store, self._placer.actual, _raise)
        ranked, seen = [], set[str]()
        for uid in store.waiting:
            if uid not in seen:
                job = self._jobs.of_pod(uid)
                seen.update(job.uids)
                members = self._jobs.members(job)
                kind = (self._jobs.shape(job, members), members[0].precedence)
                lane, position = order.place_of(members)
                position = (*members[0].rank, *position[len(members[0].rank) :])
                ranked.append((lane, position, self._waiting(job, members, kind)))
        order.refresh(lambda _: None, active_only=False)
        ranked.sort(key=lambda each: each[0].current(each[1]))
        return (job for _, _, job in ranked)

    def _gated(self) -> Iterator[WaitingJob]:
        store = self._store
        for uid, state in store.states.items():
            if state is PodState.GATED:
                pod = store.pods[uid]
                members = self._jobs.as_pending([(pod, store.membership(pod))], None)
                yield self._waiting(Job(uid, (uid,)), members, (state, pod.spec))

    def _waiting(self, job: Job, members: Sequence[PendingPod], kind: Hashable) -> WaitingJob:
        pods = [self._store.pods[uid] for uid in job.uids]
        enrolled = [(pod, self._store.waiting.get(pod.uid, ALONE)) for pod in pods]
        requests = self._jobs.largest_total(enrolled, job.status)
        hold = held_room(self._placer, job.name)
        by_pool = standings_by_pool(members, self._placer.cluster.pools)
        return WaitingJob(job, pods, members, requests, job.name if hold else kind, hold, by_pool)


def _raise(fault: Fault) -> None:
    raise fault.error
