"""All that the engine asks about queues, and tells them."""

from collections.abc import Iterable, Iterator, Sequence

from policysched._compiler import Bundle
from policysched._engine.state.gangs.index import Gangs
from policysched._engine.state.pending import PoolOption, PoolRange
from policysched._engine.state.precedence import Precedence
from policysched._engine.state.quota.applicants import Applicant, Applicants
from policysched._engine.state.quota.cover import grade_of
from policysched._engine.state.quota.covers import Covers, QueueCover, is_borrowing
from policysched._engine.state.quota.oversized import Oversized
from policysched._engine.state.quota.shares import Shares
from policysched._engine.state.quota.usage import Meter
from policysched._model import (
    NO_QUEUE,
    AssignedPod,
    Cluster,
    Coverage,
    Pod,
    Standing,
    amount_of,
    split_pool,
)

_Pools = frozenset[str | None]


class Quota:
    def __init__(self, cluster: Cluster, gangs: Gangs) -> None:
        self.covers = Covers(cluster, gangs)
        self.applicants = Applicants(cluster.queues, self.covers)
        self.shares = Shares(cluster)
        self.meter = Meter(cluster)
        self.oversized = Oversized(cluster.queues)
        self._cluster = cluster
        self._queues = cluster.queues
        self._named_pools: dict[str | None, tuple[_Pools, _Pools]] = {}

    def declare(self, bundle: Bundle, reserved: Iterable[AssignedPod], now: float) -> None:
        self.applicants.clear()
        self.meter.bring_up_to_date(self._queues.past, now)
        self._cluster.declare_queues(bundle.queues, bundle.queue_resources)
        self.shares.declare()
        self.covers.declare(self.shares.resources() if bundle.reclaims_shares else ())
        self._named_pools.clear()
        for room in reserved:
            self.applicants.reserved(room)

    def record(self, old: AssignedPod | None, new: AssignedPod | None) -> None:
        """A placed pod has come, gone or changed."""
        self.covers.record(old, new)
        self.shares.outside_changes += _held_outside(old) != _held_outside(new)

    def queue_changed(self, name: str, *, has_waiting_jobs: bool) -> None:
        self.shares.queue_changed(name)
        if not (has_waiting_jobs or name in self._queues.in_use()):
            self.applicants.forget_rooms(self.covers.forget(name))

    def take_changed_covers(self) -> Sequence[QueueCover]:
        changed, self.covers.changed = list(self.covers.changed), {}
        self.applicants.forget_rooms(changed)
        return changed

    def presumed(self, pod: Pod, queue: str | None, node: str) -> Standing:
        """For a nomination that we did not make, which nobody of another queue should take."""
        if queue is None:
            return Standing(pool=self._cluster.pools.of(node))
        grade = grade_of(pod.priority, has_gpus=amount_of(pod, "gpu") > 0, is_spare=False)
        coverage = Coverage(queue, self._queues.tree.branch(queue), False, grade)
        return Standing(queue, False, self._cluster.pools.of(node), coverage)

    def options(
        self, job: Applicant | None, own: Precedence, pools: PoolRange | None
    ) -> tuple[PoolOption, ...]:
        """Where a job has room reserved comes first, and then where it stands best."""
        if pools is None:
            return (self._option(job, own, None),)
        options = list(
            self._for_gang(job, own, pools) if pools.is_gang else self._for_pod(job, own, pools)
        )
        options.sort(
            key=lambda each: (
                pools.reserved.isdisjoint(each.standing.pools or pools.reserved),
                not each.is_usable,
                -each.precedence.level,
                not each.precedence.entitled,
            )
        )
        return tuple(options)

    def _for_gang(
        self, job: Applicant | None, own: Precedence, pools: PoolRange
    ) -> Iterator[PoolOption]:
        """With no GPUs it may spread over pools, but counts on a guarantee in only one."""
        anywhere = self._option(job, own, None)
        covered, _ = self._pools_named(job)
        for pool in self._in_order(pools.usable):
            option = self._option(job, own, pool) if pool in covered else anywhere
            if pools.has_gpus or option.precedence != anywhere.precedence:
                yield _confined(option, [pool])
        if not pools.has_gpus:
            yield anywhere

    def _for_pod(
        self, job: Applicant | None, own: Precedence, pools: PoolRange
    ) -> Iterator[PoolOption]:
        """Pools where it would stand alike share an option, but a capped pool has its own."""
        anywhere = self._option(job, own, None)
        covered, capped = self._pools_named(job)
        if job and not self.applicants.depends_on_pool(job):
            covered = frozenset()
        groups: dict[tuple[Precedence, str | None], tuple[PoolOption, list[str | None]]] = {}
        for pool in self._in_order(pools.usable):
            option = self._option(job, own, pool) if pool in covered else anywhere
            key = option.precedence, pool if pool in capped else None
            _, names = groups.setdefault(key, (option, []))
            names.append(pool)
        rest = [each for each in (*self._cluster.pools.names, None) if each not in pools.usable]
        # Its own filters keep it out of the rest, so they can go with any pools but capped ones.
        if uncapped := [names for (_, cap), (_, names) in groups.items() if cap is None]:
            uncapped[-1] += rest
        elif rest:
            groups[own, ""] = anywhere._replace(is_usable=False), rest
        for option, names in groups.values():
            yield _confined(option, names) if len(groups) > 1 else option

    def _option(self, job: Applicant | None, own: Precedence, pool: str | None) -> PoolOption:
        if job is None:
            return PoolOption(NO_QUEUE, own)
        coverage, entitled = self.applicants.standing(job, pool)
        standing = Standing(job.queue, is_borrowing(job.queue, coverage), pool, coverage)
        return PoolOption(standing, own.under(coverage, entitled=entitled))

    def _in_order(self, pools: _Pools) -> list[str | None]:
        return [each for each in (*self._cluster.pools.names, None) if each in pools]

    def _pools_named(self, job: Applicant | None) -> tuple[_Pools, _Pools]:
        """Those that a cover of the job's names, and those with a limit or a keep against it."""
        tree = self._queues.tree
        name = spec.name if job and (spec := tree.spec(job.queue)) else None
        if name not in self._named_pools:
            path = [tree.specs[each] for each in tree.path(name)] if name else []
            covered = (
                [e for cover in self.covers.chain(name) for e in cover.amounts] if name else []
            )
            capped = [*(each for above in path for each in above.limit), *tree.kept]
            self._named_pools[name] = _pools_of(covered), _pools_of(capped)
        return self._named_pools[name]


def _held_outside(each: AssignedPod | None) -> object:
    return each.pod.resources if each and each.standing.queue is None else None


def _pools_of(resources: Iterable[str]) -> _Pools:
    return frozenset(filter(None, (split_pool(each)[1] for each in resources)))


def _confined(option: PoolOption, pools: Sequence[str | None]) -> PoolOption:
    standing = option.standing._replace(pool=pools[0], pools=frozenset(pools))
    return option._replace(standing=standing)
