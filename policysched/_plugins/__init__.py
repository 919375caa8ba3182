"""The Filter and Score protocols, and Kubernetes' own rules."""

from policysched._plugins.pod_affinity import required_terms, selects
from policysched._plugins.protocols import (
    NO_GANG,
    Attempt,
    Filter,
    GangFacts,
    Score,
    Verdict,
    passing,
)
from policysched._plugins.registry import FILTERS, KUBE_PREFERENCES, KUBE_SCORE, SCORES
from policysched._plugins.spread import constraints_of, contributing, matching_pods
from policysched._plugins.volumes.binding import choose_volumes
from policysched._plugins.volumes.claims import private_needs
from policysched._plugins.volumes.filter import volume_slots

__all__ = [
    "FILTERS",
    "KUBE_PREFERENCES",
    "KUBE_SCORE",
    "NO_GANG",
    "SCORES",
    "Attempt",
    "Filter",
    "GangFacts",
    "Score",
    "Verdict",
    "choose_volumes",
    "constraints_of",
    "contributing",
    "matching_pods",
    "passing",
    "private_needs",
    "required_terms",
    "selects",
    "volume_slots",
]
