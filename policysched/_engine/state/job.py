"""A job is what one attempt places: a single pod, or the members of a gang that must go whole."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from typing import NamedTuple, cast

from policysched._compiler import Rules
from policysched._engine.state.gangs.gang import Gang, GangStatus, largest_total
from policysched._engine.state.gangs.markers import Membership
from policysched._engine.state.pending import PendingPod, PoolOption, PoolRange
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.quota.applicants import Applicant
from policysched._engine.state.quota.cover import grade_of
from policysched._engine.state.reservations import Reservation
from policysched._engine.state.store import PodStore
from policysched._language import Reads
from policysched._model import EMPTY, Amounts, AssignedPod, Pod, Standing, amount_of
from policysched._plugins import NO_GANG, Attempt

Enrolled = Sequence[tuple[Pod, Membership]]

_UNSET = cast(Rules, None)  # a pod's rules depend on its standing, so they are found last


class Job(NamedTuple):
    name: str  # the pod's UID, or the gang's name
    uids: Sequence[str]
    gang: Gang | None = None
    status: GangStatus | None = None

    @classmethod
    def of(cls, uid: str, gang: Gang | None, status: GangStatus | None) -> "Job":
        if gang and status and status.goes_whole:
            return cls(gang.name, list(gang.waiting), gang, status)
        return cls(uid, (uid,), gang, status)

    @property
    def whole_gang(self) -> Gang | None:
        return self.gang if self.status and self.status.goes_whole else None

    @property
    def is_spare(self) -> bool:
        """A member of a gang that has its minimum without it."""
        return bool(self.gang and self.gang.placed and not self.whole_gang)

    @property
    def is_ready(self) -> bool:
        """Whether there is any point in looking for nodes."""
        return self.status is None or (self.status.complete and not self.status.problem)


class Jobs:
    """Builds jobs from the pods as they are now."""

    def __init__(self, store: PodStore) -> None:
        self._store = store

    def of_pod(self, uid: str) -> Job:
        gang = self._store.gang_of(uid)
        return Job.of(uid, gang, gang.status(self._store.cluster) if gang else None)

    def members(self, job: Job) -> list[PendingPod]:
        """A job that is not ready gets only one, so that creating a large gang stays linear."""
        uids = job.uids if job.is_ready else job.uids[:1]
        store = self._store
        pods = [(store.pods[uid], store.waiting[uid]) for uid in uids]
        return self.as_pending(pods, job.status)

    def as_pending(self, pods: Enrolled, status: GangStatus | None) -> list[PendingPod]:
        """For pods that are tried together. Those that make the minimum come first."""
        store, (first, membership) = self._store, pods[0]
        facts, roles = (status.facts, status.roles_missing) if status else (NO_GANG, EMPTY)
        reserved = {pod.uid: found for pod, _ in pods if (found := store.reservations.get(pod.uid))}
        nodes = {uid: each.room.node for uid, each in reserved.items() if not each.terms.is_hold}
        nominees = frozenset(reserved)
        cleared = frozenset(
            nodes[uid] for uid in nodes if not store.reservations.yields(reserved[uid])
        )
        priority = status.priority if status and status.missing else first.priority
        own, amounts, grade, applicant = Precedence(priority), EMPTY, 0.0, None
        if store.bundle.has_queues or membership.queue is not None:
            amounts = self.largest_total(pods, status)
            own = Precedence.of_pod(first, Standing(membership.queue))._replace(priority=priority)
        gang = store.gangs.get(facts.name)
        has_siblings = gang is not None and len(gang.placed) > (first.uid in gang.placed)
        if membership.queue is not None:
            is_spare = has_siblings and not (status and status.missing)
            grade = grade_of(priority, has_gpus=amounts["gpu"] > 0, is_spare=is_spare)
            applicant = Applicant(membership.queue, amounts, grade, facts.name, first.uid, nominees)
        pool_range = (
            self._pool_range(pods, reserved.values()) if store.cluster.pools.names else None
        )
        options = store.quota.options(applicant, own, pool_range)
        members = [
            PendingPod(
                pod=pod,
                rules=_UNSET,
                gang=facts,
                now=store.now,
                in_line_since=store.places.of(pod),
                precedence=own,
                job_precedence=own,
                amounts=amounts,
                grade=grade,
                pool_range=pool_range,
                options=options,
                runs_for=store.runs_for(pod, enrolled.gang),
                within=enrolled.within,
                subgroup=enrolled.subgroup,
                role=enrolled.role if enrolled.role in roles else None,
                waiting_since=store.waiting_since(pod.uid),
                terms=enrolled.terms,
                has_siblings=has_siblings,
                repairing=bool(status and status.repairing),
                failed_nodes=store.failed_nodes(pod.uid),
                may_preempt=pod.spec.may_preempt and (status is None or status.may_preempt),
                nominated_node=nodes.get(pod.uid, ""),
                nominees=nominees,
                cleared_nodes=cleared,
            )
            for pod, enrolled in pods
        ]
        for member, (_, enrolled) in zip(members, pods, strict=True):
            member.adopt(options[0])
            if enrolled.queue != membership.queue:  # the planner refuses such a gang
                member.standing = Standing(enrolled.queue)
            member.rules = self._rules_for(member)
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def in_option(self, members: Sequence[PendingPod], option: PoolOption) -> list[PendingPod]:
        copies = list(map(copy, members))
        for each in copies:
            each.adopt(option)
            each.rules = self._rules_for(each)
        return copies

    def largest_total(self, pods: Enrolled, status: GangStatus | None) -> Amounts:
        """Which members make up the minimum is not known yet, so it assumes the largest."""
        amounts_of = self._store.cluster.queues.amounts_of
        if len(pods) == 1:
            return amounts_of(pods[0][0])
        sizes = Counter((own.role, amounts_of(pod)) for pod, own in pods)
        if status is None or not status.missing:
            return largest_total(sizes, 1, EMPTY)
        return largest_total(sizes, status.missing, status.roles_missing)

    def _rules_for(self, each: PendingPod) -> Rules:
        store = self._store
        return store.bundle.rules_for(
            Attempt(each.pod, store.view, each.now, each.gang, each.standing)
        )

    def _pool_range(self, pods: Enrolled, reserved: Iterable[Reservation]) -> PoolRange:
        """A gang's members that have GPUs must join those that run."""
        store, cluster = self._store, self._store.cluster
        with_gpus = [each for each in pods if amount_of(each[0], "gpu")]
        reaches = {store.reach_of(*each) for each in with_gpus or pods}
        usable = frozenset().union(*(each.pools(cluster) for each in reaches))
        rooms = _pools_of([each.room for each in reserved], only_gpus=bool(with_gpus))
        if (gang := store.gangs.get(pods[0][1].gang)) is None and len(pods) == 1:
            return PoolRange(usable, False, bool(with_gpus), rooms)
        fixed = (
            _pools_of(self._siblings(gang, pods), only_gpus=True) if gang and with_gpus else None
        )
        return PoolRange(
            fixed or usable or frozenset([None, *cluster.pools.names]), True, bool(with_gpus), rooms
        )

    def _siblings(self, gang: Gang, pods: Enrolled) -> list[AssignedPod]:
        """The other members that have a node, or are nominated to one."""
        store, own = self._store, {pod.uid for pod, _ in pods}
        reserved = store.reservations.owned_by(gang.name).items()
        nominated = [each.room for uid, each in reserved if not (uid in own or each.terms.is_hold)]
        return list(filter(None, map(store.cluster.placed, gang.placed))) or nominated

    def shape(self, job: Job, members: Sequence[PendingPod]) -> Hashable:
        """Equal for two jobs of which neither fits unless both do."""
        gang, status = job.whole_gang, job.status
        if not job.is_ready or members[0].nominees or (gang and gang.placed):
            return job.name
        if gang is None or status is None:
            return (
                self._pod_shape(members[0], in_gang=False),
                members[0].gang.name,
                members[0].has_siblings,
            )
        nameless = status._replace(facts=status.facts._replace(name=None))
        shapes = [self._pod_shape(each, in_gang=True) for each in members]
        return (nameless, *shapes, *self._member_keys(members))

    def _member_keys(self, members: Sequence[PendingPod]) -> list[Hashable]:
        """What one member's rules read of the others, such as the labels that it selects by."""
        pods, cluster = [each.pod for each in members], self._store.cluster
        plugins = {rule.plugin: None for each in members for rule in each.rules.filters}
        return [tuple(plugin.member_keys(pods, cluster) or ()) for plugin in plugins]

    def _pod_shape(self, pending: PendingPod, *, in_gang: bool) -> Hashable:
        pod, rules, attempt = pending.pod, pending.rules, pending.attempt(self._store.view)
        return (
            pod.spec,
            rules,
            rules.inputs(attempt),
            pending.within,
            pending.subgroup,
            pending.role,
            pending.terms,
            pending.standing.queue,
            pending.amounts,
            pending.grade,
            pending.pool_range,
            pending.runs_for,
            # Pods stay in one class only if their inputs will also change together.
            pod.namespace if Reads.NAMESPACES in rules.reads else None,
            pod.created if rules.reads_age else None,
            *[rule.plugin.shape(attempt, in_gang=in_gang) for rule in rules.filters],
        )


def _pools_of(pods: Iterable[AssignedPod], *, only_gpus: bool) -> frozenset[str | None]:
    return frozenset(e.standing.pool for e in pods if not only_gpus or amount_of(e.pod, "gpu"))


def _seniority(pending: PendingPod) -> tuple[object, ...]:
    pod = pending.pod
    # A spare member goes before one whose binds keep failing.
    failures = sum(pending.failed_nodes.values())
    return (failures, not pending.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
