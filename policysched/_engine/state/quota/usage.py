"""What each queue has used: a mean that fades, for fair shares, and a total, for chargeback."""

from collections.abc import Iterable, Iterator, Mapping

from policysched._model import Cluster, Usage, in_pool

_NEGLIGIBLE = 1e-6  # of a millicore, a byte or a device

_ByPool = list[tuple[str | None, float]]


class Meter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._queues = cluster, cluster.queues
        self._gpu_seconds: dict[tuple[str, str | None], float] = {}
        self._gpus: dict[str, tuple[float, _ByPool]] = {}  # what each holds, and since when

    def bring_up_to_date(self, names: Iterable[str], now: float) -> None:
        """Call it for a queue whenever its requests change, and before its half-life does."""
        queues = self._queues
        for name in list(names):
            mean, held = queues.usages(name, now), queues.holdings(name)
            requested = {each: held.get(each, 0) for each in queues.resources}
            if any(requested.values()) or max(mean.values()) > _NEGLIGIBLE:
                queues.past[name] = Usage(now, mean, requested)
            else:
                queues.past.pop(name, None)
            self._read_gpus(name, now)

    def restore(self, means: Mapping[str, Mapping[str, float]], at: float) -> None:
        """What the queues request now is taken to have been requested ever since `at`."""
        queues = self._queues
        for name, mean in means.items():
            requested = {each: queues.requested(name, each) for each in queues.resources}
            queues.past[name] = Usage(at, mean, requested)

    def gpu_seconds(self, now: float) -> dict[tuple[str, str | None], float]:
        """By a pod's own queue, and by pool."""
        for name in list(self._gpus):
            self._read_gpus(name, now)
        return dict(self._gpu_seconds)

    def _read_gpus(self, name: str, now: float) -> None:
        since, by_pool = self._gpus.pop(name, (now, []))
        for pool, gpus in by_pool:
            total = self._gpu_seconds.get((name, pool), 0)
            self._gpu_seconds[name, pool] = total + gpus * max(now - since, 0)
        if by_pool := list(self._gpus_by_pool(name)):
            self._gpus[name] = now, by_pool

    def _gpus_by_pool(self, name: str) -> Iterator[tuple[str | None, float]]:
        held = self._queues.own_holdings(name)
        left = held.get("gpu", 0)
        for pool in self._cluster.pools.names if left else ():
            if gpus := held.get(in_pool("gpu", pool), 0):
                left -= gpus
                yield pool, gpus
        if left:
            yield None, left
