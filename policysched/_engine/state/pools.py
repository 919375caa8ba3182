"""Which pools a job may be tried in."""

from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.gangs.markers import Enrolled
from policysched._engine.state.pending import PoolRange
from policysched._engine.state.store import PodStore
from policysched._model import AssignedPod, amount_of


def pool_range(store: PodStore, pods: Enrolled) -> PoolRange | None:
    """A gang's members that have GPUs must join those that run."""
    if not store.cluster.pools.names:
        return None
    with_gpus = [each for each in pods if amount_of(each[0], "gpu")]
    reaches = frozenset(store.reach_of(*each) for each in with_gpus or pods)
    usable = frozenset().union(*(each.pools(store.cluster) for each in reaches))
    reserved = filter(None, (store.reservations.get(pod.uid) for pod, _ in with_gpus or pods))
    rooms = frozenset(each.room.standing.pool for each in reserved)
    if (gang := store.gangs.get(pods[0][1].gang)) is None and len(pods) == 1:
        return PoolRange(usable, False, bool(with_gpus), rooms, reaches)
    siblings = _siblings(store, gang, pods) if gang and with_gpus else ()
    fixed = frozenset(each.standing.pool for each in siblings if amount_of(each.pod, "gpu"))
    anywhere = frozenset([None, *store.cluster.pools.names])
    return PoolRange(fixed or usable or anywhere, True, bool(with_gpus), rooms, reaches)


def _siblings(store: PodStore, gang: Gang, pods: Enrolled) -> list[AssignedPod]:
    """The other members that have a node, and those that are nominated to one."""
    own, reserved = {pod.uid for pod, _ in pods}, store.reservations.owned_by(gang.name).items()
    nominated = [each.room for uid, each in reserved if not (uid in own or each.terms.is_hold)]
    placed = filter(None, map(store.cluster.placed, gang.placed))
    present = (each for each in placed if store.cluster.nodes.get(each.node))
    return [each for each in present if amount_of(each.pod, "gpu")] or nominated
