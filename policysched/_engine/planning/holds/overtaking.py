"""A job that a limit stops holds room only once younger pods have passed it under that limit.

The hold counts against the limit, which is what keeps them back. Before then it would only keep
nodes idle, for every queue that is at its limit.
"""

from collections.abc import Sequence

from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.pending import PendingPod
from policysched._model import AssignedPod, amount_of, split_pool
from policysched._plugins import limits_on, pods_under


def queue_at_limit(placer: Placer, sample: PendingPod) -> str | None:
    """The deepest whose limit the job would pass now, and not if it were alone."""
    for cap in limits_on(sample.attempt(placer.actual)):
        asked = sample.amounts[split_pool(cap.resource)[0]]
        if cap.is_certain and max(cap.most - cap.held, 0) < asked <= cap.most:
            return cap.queue
    return None


def is_overtaken(placer: Placer, members: Sequence[PendingPod], queue: str) -> bool:
    """By a running pod in or beneath this queue."""
    pods = placer.cluster.pods
    is_younger = pods.numbers("created", lambda each: each.pod.created) > _created(members)
    rows = (pods.counted & is_younger & pods_under(placer.cluster, queue)).nonzero()[0]
    return any(overtakes(placer, pods.assigned(row), members, queue) for row in rows.tolist())


def overtakes(
    placer: Placer, other: AssignedPod, members: Sequence[PendingPod], queue: str
) -> bool:
    """A pod in whose very place the job would have fitted has only had its turn before it."""
    sample, pod, cluster = members[0], other.pod, placer.cluster
    if pod.created <= _created(members) or pod.priority > sample.job_precedence.priority:
        return False
    limits = cluster.queues.tree.limits(queue)
    limited = (resource for name, _, resource, _ in limits if name == queue)
    if not any(sample.amounts[each] and amount_of(pod, each) for each in limited):
        return False
    if len(members) > 1 or other.gang or sample.pod.resources.devices:
        return True
    is_smaller = any(pod.requests.get(name, 0) < each for name, each in sample.pod.requests.items())
    row = cluster.nodes.row_of.get(other.node)
    return is_smaller or row is None or not placer.eligible(sample, in_any_pool=True)[row]


def holder_under(placer: Placer, sample: PendingPod, queue: str) -> AssignedPod | None:
    """The room of another team's job that ranks no lower, and holds a part of this queue's limit.

    Holds that together pass a limit would keep each other from starting, and leave it unused.
    """
    queues, reservations = placer.cluster.queues, placer.reservations
    caps = (each for each in limits_on(sample.attempt(placer.actual)) if each.queue == queue)
    if not (reserved := {each.resource for each in caps if each.nominated}):
        return None
    for owner in reservations.holders.values():
        room = next(iter(reservations.owned_by(owner).values())).room
        team, history = room.standing.queue, reservations.histories.get(owner)
        if team in (None, sample.standing.queue) or queue not in queues.tree.path(team):
            continue
        charge = queues.charge(queues.amounts_of(room.pod), room.standing.pool)
        if any(map(charge.get, reserved)) and not (history and sample.rank < history.rank):
            return room
    return None


def _created(members: Sequence[PendingPod]) -> float:
    return max(each.pod.created for each in members)
