"""Each queue's decayed usage, and the share of the cluster that it amounts to."""

from collections.abc import Iterable, Mapping

from policysched._model import USUAL_RESOURCES, Cluster, Usage

_NEGLIGIBLE = 1e-6  # of a millicore, a byte or a device


def bring_up_to_date(cluster: Cluster, names: Iterable[str], now: float) -> None:
    """Call it for a queue whenever its requests change, and before its half-life does."""
    queues = cluster.queues
    for name in list(names):
        mean = {each: queues.usage(name, each, now) for each in queues.resources}
        requested = {each: queues.requested(name, each) for each in queues.resources}
        if any(requested.values()) or max(mean.values()) > _NEGLIGIBLE:
            queues.past[name] = Usage(now, mean, requested)
        else:
            queues.past.pop(name, None)


def restore(cluster: Cluster, means: Mapping[str, Mapping[str, float]], at: float) -> None:
    """What the queues request now is taken to have been requested ever since `at`."""
    queues = cluster.queues
    for name, mean in means.items():
        requested = {each: queues.requested(name, each) for each in queues.resources}
        queues.past[name] = Usage(at, mean, requested)


def weighted_share(cluster: Cluster, name: str, now: float) -> float:
    """The queue's largest share of any resource that it names, over its weight."""
    spec = cluster.queues.spec(name)
    if spec is None:
        return 0.0
    shares = (
        cluster.queues.usage(name, resource, now) / total
        for resource in {*spec.guarantee, *spec.limit} or USUAL_RESOURCES
        if (total := _allocatable(cluster, resource))
    )
    return max(shares, default=0.0) / spec.weight


def _allocatable(cluster: Cluster, resource: str) -> int:
    nodes = cluster.nodes
    return nodes.total_gpus() if resource == "gpu" else nodes.ledger(resource).total_allocatable
