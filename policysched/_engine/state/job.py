"""A job is what one attempt places: a single pod, or the members of a gang that must go whole."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import starmap
from typing import NamedTuple

from policysched._engine.state.gangs.gang import Gang, GangStatus, largest_total
from policysched._engine.state.gangs.markers import Enrolled, Membership
from policysched._engine.state.gangs.members import as_member
from policysched._engine.state.pending import PendingPod, PoolOption
from policysched._engine.state.pools import pool_range
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.quota.applicants import Applicant
from policysched._engine.state.quota.cover import grade_of
from policysched._engine.state.stand_ins import stand_in_for
from policysched._engine.state.store import PodStore
from policysched._language import Reads
from policysched._model import EMPTY, Amounts, AssignedPod, Pod, Standing, amount_of, claim_keys
from policysched._plugins import NO_GANG, Attempt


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

    def afresh(
        self, running: Sequence[AssignedPod], waiting: Iterable[str] = ()
    ) -> tuple[Job, list[PendingPod]]:
        """The job as it would be once its controller had replaced its running pods."""
        store = self._store
        pods = [(store.pods[uid], store.waiting[uid]) for uid in waiting]
        for each in running:
            devices, is_shared = store.cluster.devices, store.claimants.is_shared
            pod = devices.counted(stand_in_for(each.pod, store.now, devices.claims, is_shared))
            member = store.gangs.member(each.pod.uid)
            pods.append((pod, member.membership if member else store.membership(pod)))
        gang = status = None
        if name := running[0].gang:
            gang = Gang(name)
            for pod, membership in pods:
                gang.put(pod.uid, as_member(pod, membership, placed=False))
            status = gang.status(store.cluster)
        return Job.of(pods[0][0].uid, gang, status), self.as_pending(pods, status)

    def as_pending(self, pods: Enrolled, status: GangStatus | None) -> list[PendingPod]:
        """For pods that are tried together. Those that make the minimum come first."""
        store, (first, membership) = self._store, pods[0]
        facts, roles = (status.facts, status.roles_missing) if status else (NO_GANG, EMPTY)
        gang, reservations = store.gangs.get(facts.name), store.reservations
        has_siblings = gang is not None and len(gang.placed) > (first.uid in gang.placed)
        reserved = {pod.uid: found for pod, _ in pods if (found := reservations.get(pod.uid))}
        nodes = {uid: each.room.node for uid, each in reserved.items() if not each.terms.is_hold}
        cleared = frozenset(nodes[uid] for uid in nodes if not reservations.yields(reserved[uid]))
        nominees, pools = frozenset(reserved), pool_range(store, pods)

        priority = status.priority if status and status.missing else first.priority
        own, amounts, grade, applicant = Precedence(priority), EMPTY, 0.0, None
        if store.bundle.has_queues or membership.queue is not None:
            amounts = self.largest_total(pods, status)
            own = Precedence.of_pod(first, Standing(membership.queue))
            own = own if own.priority == priority else own._replace(priority=priority)
        if membership.queue is not None:
            is_spare = has_siblings and not (status and status.missing)
            has_gpus = amounts["gpu"] > 0 or (not is_spare and self._runs_on_gpus(gang))
            grade = grade_of(priority, has_gpus=has_gpus, is_spare=is_spare)
            applicant = Applicant(membership.queue, amounts, grade, facts.name, first.uid, nominees)
        options = store.quota.options(applicant, own, pools)
        passed = self._passed_holds(options[0], facts.name or first.uid, nodes)

        shared = _shared_claims(pods)

        def member(pod: Pod, enrolled: Membership) -> PendingPod:
            standing, precedence = options[0].for_member(pod, pools)
            if enrolled.queue != membership.queue:  # the planner refuses such a gang
                standing = Standing(enrolled.queue)
            return PendingPod(
                pod=pod,
                rules=store.bundle.rules_for(Attempt(pod, store.view, store.now, facts, standing)),
                gang=facts,
                now=store.now,
                in_line_since=store.places.of(pod),
                precedence=precedence,
                job_precedence=options[0].precedence,
                standing=standing,
                amounts=amounts,
                grade=grade,
                pool_range=pools,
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
                passed_holds=passed,
                shared_claims=shared,
            )

        members = list(starmap(member, pods))
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def _counting_claims_once(self, pods: Enrolled) -> Enrolled:
        devices, paid, counted = self._store.cluster.devices, set[str](), []
        for pod, membership in pods:
            keys = claim_keys(pod) if pod.claims else ()
            own = pod if paid.isdisjoint(keys) else devices.counted(pod, paid=paid)
            counted.append((own, membership))
            paid.update(keys)
        return counted

    def _runs_on_gpus(self, gang: Gang | None) -> bool:
        placed = filter(None, map(self._store.cluster.placed, gang.placed if gang else ()))
        return any(amount_of(each.pod, "gpu") for each in placed)

    def in_option(self, members: Sequence[PendingPod], option: PoolOption) -> list[PendingPod]:
        store, copies = self._store, [each.under(option) for each in members]
        nominated = [each.pod.uid for each in members if each.nominated_node]
        passed = self._passed_holds(option, members[0].job, nominated)
        for each in copies:
            each.passed_holds = passed
            attempt = Attempt(each.pod, store.view, each.now, each.gang, each.standing)
            each.rules = store.bundle.rules_for(attempt)
        return copies

    def _passed_holds(self, option: PoolOption, job: str, uids: Iterable[str]) -> tuple[str, ...]:
        """`uids` are those of its members that are nominated."""
        reservations = self._store.reservations
        if not (reservations.holders and self._store.bundle.has_queues):
            return ()
        nomination = next(map(reservations.get, uids), None)
        return tuple(
            e for e in reservations.holders_passed_by(option.precedence, nomination) if e != job
        )

    def largest_total(self, pods: Enrolled, status: GangStatus | None) -> Amounts:
        """Which members make up the minimum is not known yet, so it assumes the largest."""
        amounts_of = self._store.cluster.queues.amounts_of
        if len(pods) == 1:
            return amounts_of(pods[0][0])
        sizes = Counter(
            (own.role, amounts_of(pod)) for pod, own in self._counting_claims_once(pods)
        )
        if status is None or not status.missing:
            return largest_total(sizes, 1, EMPTY)
        return largest_total(sizes, status.missing, status.roles_missing)

    def shape(self, job: Job, members: Sequence[PendingPod]) -> Hashable:
        """Equal for two jobs of which neither fits unless both do."""
        gang, status = job.whole_gang, job.status
        if not job.is_ready or members[0].nominees or (gang and gang.placed):
            return job.name
        if gang is None or status is None:
            first = members[0]
            return self._pod_shape(first, in_gang=False), first.gang.name, first.has_siblings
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
            pod.workload if pod.workload and pod.workload.unread else None,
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


def _shared_claims(pods: Enrolled) -> frozenset[str]:
    if len(pods) == 1:
        return frozenset()
    users = Counter(key for pod, _ in pods if pod.claims for key in claim_keys(pod))
    return frozenset(key for key, count in users.items() if count > 1)


def _seniority(pending: PendingPod) -> tuple[object, ...]:
    pod = pending.pod
    # A spare member goes before one whose binds keep failing.
    failures = sum(pending.failed_nodes.values())
    return (failures, not pending.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
