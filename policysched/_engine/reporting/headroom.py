"""What is left of each limit, once the waiting pods that ask for a node have started."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from policysched._engine.state.pending import PendingPod
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import QueuedJob
from policysched._model import Memo


class Limit(NamedTuple):
    queue: str
    resource: str  # it may be in a pool
    most: int


_Needs = Sequence[tuple[Limit, int]]


class _Share(NamedTuple):
    pool: str | None
    needs: _Needs


class Headroom:
    """It is good for one bundle."""

    def __init__(self, store: PodStore) -> None:
        self.admitted: dict[str, _Share] = {}  # by UID
        self._store = store
        self._queues, self._pools = store.cluster.queues, store.cluster.pools
        self._asked: Counter[Limit] = Counter()
        self._needs = Memo(8192)

    def release(self, uid: str) -> None:
        if share := self.admitted.pop(uid, None):
            for limit, amount in share.needs:
                self._asked[limit] -= amount
                if self._asked[limit] <= 0:
                    del self._asked[limit]

    def admit_minimum(self, job: QueuedJob) -> Limit | None:
        """All of it in one pool, or else none of it. Returns a limit that has no room for it."""
        members = self._minimum(job)
        if all(each.pod.uid in self.admitted for each in members):
            return None
        for each in members:
            self.release(each.pod.uid)
        return self._admit(members, self._pools_for(job.job_class.sample))

    def admit_spares(self, job: QueuedJob) -> Limit | None:
        """One by one, for a job whose minimum is admitted."""
        pool, full = self.admitted[self._minimum(job)[0].pod.uid].pool, None
        for each in job.members:
            if each.pod.uid not in self.admitted:
                full = self._admit([each], [pool]) or full
        return full

    def _admit(self, members: Sequence[PendingPod], pools: Iterable[str | None]) -> Limit | None:
        refusals = []
        for pool in pools:
            shares = [_Share(pool, self._needs_of(each, pool)) for each in members]
            totals: dict[Limit, int] = {}
            for share in shares:
                for limit, amount in share.needs:
                    totals[limit] = totals.get(limit, 0) + amount
            if full := next((e for e, amount in totals.items() if amount > self._left(e)), None):
                refusals.append(full)
                continue
            for limit, amount in totals.items():
                self._asked[limit] += amount
            self.admitted.update(zip([each.pod.uid for each in members], shares, strict=True))
            return None
        return refusals[0]

    def _left(self, limit: Limit) -> int:
        held = self._queues.requested(limit.queue, limit.resource)
        return limit.most - held - self._asked.get(limit, 0)

    def _needs_of(self, member: PendingPod, pool: str | None) -> _Needs:
        queues, name = self._queues, member.standing.queue or ""

        def compute() -> _Needs:
            charge = queues.charge(queues.amounts_of(member.pod), pool)
            limits = (Limit(above, key, most) for above, key, _, most in queues.tree.limits(name))
            return [(each, charge[each.resource]) for each in limits if each.resource in charge]

        return self._needs.get((name, member.pod.resources, pool), compute)

    def _pools_for(self, sample: PendingPod) -> Sequence[str | None]:
        """Those with the fewest limits first, to leave the others to jobs that have no choice."""
        if sample.pool_range is None:
            return (None,)
        names, usable = self._pools.names, sample.pool_range.usable
        pools = [each for each in (*names, None) if each in usable]
        if not any(each.pools(self._store.cluster) for each in sample.pool_range.reaches):
            # No node shows where it would go, as when its pool has been scaled to zero.
            pools = [each for each in names if not self._pools.nodes_in([each]).any()] or [*names]
        if len(pools) > 1:
            reserved = sample.pool_range.reserved
            pools.sort(key=lambda each: (each not in reserved, len(self._needs_of(sample, each))))
        return pools

    def _minimum(self, job: QueuedJob) -> Sequence[PendingPod]:
        members, facts = job.members, job.members[0].gang
        has_spares = len(members) > 1 and facts.size > facts.min_available
        if not (has_spares and (gang := self._store.gangs.get(facts.name))):
            return members
        status = gang.status(self._store.cluster)
        lacking, required, others = Counter(status.roles_missing), [], []
        for each in members:
            if each.role and lacking[each.role]:
                lacking[each.role] -= 1
                required.append(each)
            else:
                others.append(each)
        return [*required, *others][: max(status.missing, 1)]
