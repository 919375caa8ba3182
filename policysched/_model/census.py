"""The sizes of the pods with GPUs that the cluster has run, for `placement.stranded`."""

from collections import Counter
from typing import NamedTuple

from policysched._model.objects.pod import Pod
from policysched._model.objects.selectors import NodeSelector, Selector
from policysched._model.queues.amounts import amount_of

_MOST_SIZES, _COVERED = 64, 0.95
_MOST_KNOWN, _MOST_PODS = 4096, 100_000  # beyond either, all counts are halved
_GROWTH = 1.5  # between two choices of the common sizes, each of which empties a cache


class PodSize(NamedTuple):
    cpu: int
    memory: int
    gpus: float
    selector: Selector
    affinity: NodeSelector | None


class Census:
    def __init__(self) -> None:
        self._counts: Counter[PodSize] = Counter()
        self._total = self._total_then = 0
        self._common: tuple[tuple[PodSize, float], ...] = ()

    def add(self, pod: Pod) -> None:
        if not (gpus := amount_of(pod, "gpu")):
            return
        requests, spec = pod.requests, pod.spec
        amounts = requests.get("cpu", 0), requests.get("memory", 0), gpus
        self._counts[PodSize(*amounts, spec.node_selector, spec.node_affinity.required)] += 1
        self._total += 1
        if len(self._counts) > _MOST_KNOWN or self._total > _MOST_PODS:
            kept = self._counts.most_common(_MOST_KNOWN // 2)
            self._counts = Counter({size: (count + 1) // 2 for size, count in kept})
            self._total, self._total_then = self._counts.total(), 0

    def common(self) -> tuple[tuple[PodSize, float], ...]:
        """The commonest sizes, each with its share of them."""
        if self._total > _GROWTH * self._total_then:
            chosen, covered, self._total_then = [], 0, self._total
            for size, count in self._counts.most_common(_MOST_SIZES):
                if covered < _COVERED * self._total:
                    chosen.append((size, count))
                    covered += count
            self._common = tuple((size, count / covered) for size, count in chosen)
        return self._common
