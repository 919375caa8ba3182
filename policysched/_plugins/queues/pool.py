"""Keeps a pod to the pools that it is being tried in."""

from collections.abc import Sequence

from policysched._model import Change
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict


class SamePool(FilterPlugin):
    name = "pool"
    reads_only_node = is_about_pools = True
    wakes_on = frozenset({Change.NODE_LABELS})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if (pools := attempt.standing.pools) is None:
            return ()
        inside = attempt.cluster.pools.nodes_in(pools)
        return (Verdict(inside, "node(s) were in another pool than the gang", first=True),)
