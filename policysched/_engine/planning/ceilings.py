"""What a job waits for when a parent's limit stops it, or room that another queue keeps."""

import math
from collections.abc import Iterator

from policysched._engine.dependencies import Ceiling, Dependencies, Subject
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.limits import weakest_of
from policysched._model import Cluster, View, amount_of, split_pool
from policysched._plugins import free_in_pool, keeps_against, kept_from, limits_on


def headroom(cluster: Cluster, ceiling: Ceiling) -> float:
    """Under a keep it leaves out reservations, and is that of a pod with no queue."""
    queues, (name, resource, priority) = cluster.queues, ceiling
    if name is None:
        return free_in_pool(View(cluster), resource) - kept_from(queues, None, resource)
    held = queues.requested(name, resource) + queues.nominated_from(name, resource, priority)
    return queues.tree.specs[name].limit[resource] - held


def under_ceilings(placer: Placer, request: Request, read: Dependencies) -> Dependencies:
    """Adds them to what a job has read, if a limit or a keep was among what refused it."""
    sample, tree = weakest_of(placer, request.members), placer.cluster.queues.tree
    if not (needs := tuple(_needs(placer, request))):
        return read
    unmet = [each for each, need in needs if need > headroom(placer.cluster, each)]
    more = Dependencies(ceilings=needs)
    if len(unmet) < len(needs):  # it is reservations that stop it, or the choice of members
        more |= Dependencies.on(Subject.RESERVATIONS)
    path = tree.path(sample.standing.queue) if sample.standing.queue else ()
    more |= Dependencies.on(Subject.QUEUE, [e.name for e in tree.keepers if e.name in path])
    if outranks_any(placer, sample):
        if any(cap.nominated for cap in limits_on(sample.attempt(placer.actual))):
            more |= Dependencies.on(Subject.RESERVATIONS)  # once bound, they may be victims
        return read | more | Dependencies.on(Subject.STANDINGS)
    if any(sample.standing.must_be_in(split_pool(each.resource)[1]) for each in unmet):
        # Until then it has no use for freed room, or for what its own queue's pods give back.
        watches = tuple(each for each in read.watches if not each.rule.is_queue_limit)
        read = read._replace(demands=(), watches=watches)
    return read | more


def apart_from_own_room(cluster: Cluster, read: Dependencies) -> Dependencies:
    """For a job that is about to reserve room, which counts against a limit only for others."""
    bare = tuple((each._replace(priority=math.inf), need) for each, need in read.ceilings)
    if any(
        each.queue and cluster.queues.nominated_from(each.queue, each.resource, each.priority)
        for each, _ in read.ceilings
    ):
        read |= Dependencies.on(Subject.RESERVATIONS)
    return read._replace(ceilings=bare)


def _needs(placer: Placer, request: Request) -> Iterator[tuple[Ceiling, float]]:
    """The ceilings that the job's largest minimum would pass, and what its smallest needs."""
    sample, queues = weakest_of(placer, request.members), placer.cluster.queues

    may_pass_equals = sample.nominees or sample.precedence.entitled
    priority = math.inf if may_pass_equals else max(each.pod.priority for each in request.members)

    def totals(name: str) -> tuple[float, float]:
        resource, _ = split_pool(name)
        least = sorted(each.least_of(resource, placer.cluster) for each in request.members)
        most = sorted(amount_of(each.pod, resource) for each in request.members)
        return sum(least[: request.needed]), sum(most[-request.needed :])

    for cap in limits_on(sample.attempt(placer.actual)):
        least, most = totals(cap.resource)
        is_passed = cap.held + most > cap.most or bool(sample.pod.resources.devices)
        if cap.queue != sample.standing.queue and most and is_passed:
            yield Ceiling(cap.queue, cap.resource, priority), least
    for name, lendable in keeps_against(sample.attempt(placer.with_nominees(sample))):
        least, most = totals(name)
        if most > lendable:
            own = kept_from(queues, None, name) - kept_from(queues, sample.standing.queue, name)
            yield Ceiling(None, name), least - own
