"""The pools that a pod may use, going by what no other pod can change."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from policysched._compiler import PolicyFilter, Rules
from policysched._model import Cluster, amount_of
from policysched._plugins import Attempt, passing


@dataclass(slots=True, unsafe_hash=True)
class Reach:
    """Equal for pods that may use the same nodes."""

    key: Hashable
    sample: Attempt = field(compare=False)
    filters: Sequence[PolicyFilter] = field(compare=False)
    # There may be more reaches in use than the table of nodes remembers answers for.
    _pools: frozenset[str | None] = field(default=frozenset(), compare=False)
    _nodes_version: int = field(default=-1, compare=False)

    @classmethod
    def of(cls, attempt: Attempt, rules: Rules) -> "Reach":
        filters = rules.node_filters
        spec, has_gpus = attempt.pod.spec, amount_of(attempt.pod, "gpu") > 0
        inputs = [rule.inputs(attempt) for rule in filters if not rule.builtin]
        asked = spec.node_selector, spec.node_affinity, spec.tolerations, spec.node_features
        return cls((has_gpus, rules.node_filters_key, *asked, *inputs), attempt, filters)

    def pools(self, cluster: Cluster) -> frozenset[str | None]:
        def compute() -> frozenset[str | None]:
            sample = self.sample.seeing(self.sample.view)  # with nothing remembered
            usable = passing(sample, self.filters)
            if amount_of(sample.pod, "gpu"):
                usable &= cluster.nodes.have_gpus()
            codes, names = cluster.pools.column()
            return frozenset(names.values[code] for code in np.unique(codes[usable]).tolist())

        if self._nodes_version != cluster.nodes.version:
            self._pools = cluster.nodes.until_changed(self, compute)
            self._nodes_version = cluster.nodes.version
        return self._pools


def pools_with_gpus(cluster: Cluster) -> frozenset[int]:
    """By code. It is empty where there are no pools."""

    def compute() -> frozenset[int]:
        return frozenset(cluster.pools.column().codes[cluster.nodes.have_gpus()].tolist())

    has_pools = bool(cluster.pools.names)
    return cluster.nodes.until_changed(pools_with_gpus, compute) if has_pools else frozenset()
