"""Every `kube.*` name of the language, and the plugin behind it."""

from policysched._model import Floats, Mask
from policysched._plugins.devices.allocator import DeviceAllocator
from policysched._plugins.devices.filter import Devices
from policysched._plugins.features import DeclaredFeatures
from policysched._plugins.images import ImageScore
from policysched._plugins.node_affinity import NodeAffinity, NodeAffinityScore
from policysched._plugins.pod_affinity import PodAffinity, PodAffinityScore
from policysched._plugins.ports import Ports
from policysched._plugins.protocols import Allocator, Attempt, FilterPlugin, Score
from policysched._plugins.resource_scores import Balanced, LeastAllocated
from policysched._plugins.resources import Resources
from policysched._plugins.schedulable import Schedulable
from policysched._plugins.spread import TopologySpread
from policysched._plugins.spread_score import SpreadScore
from policysched._plugins.taints import Taints, TaintScore
from policysched._plugins.volumes.binding import VolumeAllocator
from policysched._plugins.volumes.filter import Volumes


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

ALLOCATORS: tuple[Allocator, ...] = (VolumeAllocator(), DeviceAllocator())

_FILTERS: tuple[FilterPlugin, ...] = (
    Schedulable(),
    Taints(),
    NodeAffinity(),
    Ports(),
    Resources(),
    Volumes(),
    TopologySpread(),
    PodAffinity(),
    Devices(),
    DeclaredFeatures(),
)
_SCORES: tuple[Score, ...] = (KUBE_SCORE, KUBE_PREFERENCES, *(part for part, _ in KUBE_SCORE.parts))

FILTERS = {each.name: each for each in _FILTERS}
SCORES = {each.name: each for each in _SCORES}
