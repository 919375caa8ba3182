"""A job is what one attempt places: a single pod, or the members of a gang that must go whole."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from policysched._engine.state.gangs.gang import Gang, GangStatus
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._language import Reads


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
        return self.prepared(store.as_pending(pods, job.status))

    def prepared(self, members: list[PendingPod]) -> list[PendingPod]:
        """Tells the members of their reservations, and sorts those that make the minimum first."""
        reserved = self._store.reservations.get
        own = {each.pod.uid: found for each in members if (found := reserved(each.pod.uid))}
        if own:
            nominees = frozenset(own)
            nodes = {uid: each.room.node for uid, each in own.items() if not each.terms.is_hold}
            cleared = frozenset(nodes[uid] for uid in nodes if not own[uid].terms.yields_to_hold)
            for member in members:
                member.nominees, member.cleared_nodes = nominees, cleared
                member.nominated_node = nodes.get(member.pod.uid, "")
        return sorted(members, key=_seniority) if len(members) > 1 else members

    def shape(self, job: Job, members: Sequence[PendingPod]) -> Hashable:
        """Equal for two jobs of which neither fits unless both do."""
        gang, status = job.whole_gang, job.status
        if not job.is_ready or members[0].nominees or (gang and gang.placed):
            return job.name
        if gang is None or status is None:
            return (self._pod_shape(members[0], in_gang=False), members[0].gang.name)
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
            pending.runs_for,
            # Pods stay in one class only if their inputs will also change together.
            pod.namespace if Reads.NAMESPACES in rules.reads else None,
            pod.created if rules.reads_age else None,
            *[rule.plugin.shape(attempt, in_gang=in_gang) for rule in rules.filters],
        )


def _seniority(pending: PendingPod) -> tuple[object, ...]:
    pod = pending.pod
    # A spare member goes before one whose binds keep failing.
    failures = sum(pending.failed_nodes.values())
    return (failures, not pending.nominated_node, -pod.priority, pod.created, pod.arrival, pod.name)
