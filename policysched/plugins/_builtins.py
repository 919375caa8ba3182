"""Every `kube.*` name of the language, and the plugin behind it."""

from policysched.model._columns import Floats, Mask
from policysched.plugins._attempt import Attempt
from policysched.plugins._images import ImageScore
from policysched.plugins._node_affinity import NodeAffinity, NodeAffinityScore
from policysched.plugins._pod_affinity import PodAffinity, PodAffinityScore
from policysched.plugins._ports import Ports
from policysched.plugins._protocols import Filter, Score
from policysched.plugins._resources import Balanced, LeastAllocated, Resources
from policysched.plugins._schedulable import Schedulable
from policysched.plugins._spread import TopologySpread
from policysched.plugins._spread_score import SpreadScore
from policysched.plugins._taints import Taints, TaintScore
from policysched.plugins._volumes import Volumes


class WeightedSum:
    def __init__(self, name: str, *parts: tuple[Score, int]) -> None:
        self.name = name
        self.parts = parts

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        constant = 0.0
        total: Floats | None = None
        for part, weight in self.parts:
            values = part.values(attempt, among)
            if isinstance(values, float):
                constant += weight * values
            else:
                weighted = values if weight == 1 else weight * values
                total = weighted if total is None else total + weighted
        return constant if total is None else total + constant


_ASKED_FOR = ((TaintScore(), 3), (NodeAffinityScore(), 2), (PodAffinityScore(), 2))

KUBE_PREFERENCES = WeightedSum("preferences", *_ASKED_FOR, (SpreadScore(with_defaults=False), 2))
KUBE_SCORE = WeightedSum(
    "score",
    *_ASKED_FOR,
    (SpreadScore(with_defaults=True), 2),
    (LeastAllocated(), 1),
    (Balanced(), 1),
    (ImageScore(), 1),
)

_FILTERS: tuple[Filter, ...] = (
    Schedulable(),
    Taints(),
    NodeAffinity(),
    Ports(),
    Resources(),
    Volumes(),
    TopologySpread(),
    PodAffinity(),
)
_SCORES: tuple[Score, ...] = (KUBE_SCORE, KUBE_PREFERENCES, *(part for part, _ in KUBE_SCORE.parts))

FILTERS = {each.name: each for each in _FILTERS}
SCORES = {each.name: each for each in _SCORES}
