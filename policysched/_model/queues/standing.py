"""Where one pod stands with the queues."""

import math
from typing import NamedTuple

from policysched._model.queues.tree import Branch


class Coverage(NamedTuple):
    """The first cover that has a job: guarantees from its queue up, and then fair shares."""

    queue: str
    branch: Branch
    is_share: bool
    grade: float  # its rank among the jobs that no earlier cover has; higher is covered first


class Standing(NamedTuple):
    """For a waiting pod, it is the standing that it would have in one of `pools`."""

    queue: str | None = None
    borrowing: bool = False  # its own queue's guarantee does not cover it
    pool: str | None = None  # that it is charged in
    coverage: Coverage | None = None
    pools: frozenset[str | None] | None = None  # set while a waiting pod is tried in only these
    spare_gpus: float = math.inf  # set while its devices may count for only so much over the least

    def stands_behind(self, other: Coverage | None) -> bool:
        """Whether the other is an earlier first cover than this pod's, or one beside it."""
        own = self.coverage
        if own is None or other is None:
            return other is not None
        is_same = (other.queue, other.is_share) == (own.queue, own.is_share)
        order = (other.is_share, other.branch.height), (own.is_share, own.branch.height)
        return not is_same and order[0] <= order[1]

    def may_be_in(self, pool: str | None) -> bool:
        """Here and below, None is the whole cluster, as it is for an amount."""
        return pool is None or self.pools is None or pool in self.pools

    def must_be_in(self, pool: str | None) -> bool:
        return pool is None or self.pools == frozenset([pool])


NO_QUEUE = Standing()


def queue_code(name: str | None) -> float:
    """Stands for a queue in a column of numbers. It is 0 for none."""
    return 0.0 if name is None else float(hash(name) % 2**52 + 1)
