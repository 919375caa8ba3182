"""What a job waits for when a parent's limit stops it, or room that another queue keeps."""

from collections.abc import Iterator

from policysched._engine.dependencies import Ceiling, Dependencies, Subject
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.search.backtracking import Request
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.planning.victims.limits import weakest_of
from policysched._model import Cluster, View, amount_of, split_pool
from policysched._plugins import free_in_pool, keeps_against, kept_from, limits_on


def headroom(cluster: Cluster, ceiling: Ceiling) -> float:
    """It leaves out reservations, and under a keep it is that of a pod with no queue."""
    queues, (name, resource) = cluster.queues, ceiling
    if name is None:
        return free_in_pool(View(cluster), resource) - kept_from(queues, None, resource)
    return queues.tree.specs[name].limit[resource] - queues.requested(name, resource)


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
    # Freed room is of no use to it until then.
    is_everywhere = any(sample.standing.must_be_in(split_pool(e.resource)[1]) for e in unmet)
    return (read._replace(demands=()) if is_everywhere else read) | more


def _needs(placer: Placer, request: Request) -> Iterator[tuple[Ceiling, float]]:
    """The ceilings that the job's largest minimum would pass, and what its smallest needs."""
    sample, queues = weakest_of(placer, request.members), placer.cluster.queues

    def totals(name: str) -> tuple[float, float]:
        amounts = sorted(amount_of(each.pod, split_pool(name)[0]) for each in request.members)
        return sum(amounts[: request.needed]), sum(amounts[-request.needed :])

    for cap in limits_on(sample.attempt(placer.actual)):
        least, most = totals(cap.resource)
        is_passed = cap.held + most > cap.most or bool(sample.pod.resources.devices)
        if cap.queue != sample.standing.queue and most and is_passed:
            yield Ceiling(cap.queue, cap.resource), least
    for name, lendable in keeps_against(sample.attempt(placer.with_nominees(sample))):
        least, most = totals(name)
        if most > lendable:
            own = kept_from(queues, None, name) - kept_from(queues, sample.standing.queue, name)
            yield Ceiling(None, name), least - own
