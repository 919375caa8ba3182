"""One pod, held against one view of the cluster at one moment."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from policysched.model._pod import Pod
from policysched.model._view import View

T = TypeVar("T")


class GangFacts(NamedTuple):
    name: str | None = None  # `namespace/group`
    size: int = 1
    min_available: int = 1


NO_GANG = GangFacts()


class Attempt:
    """Stale once the cluster changes."""

    __slots__ = ("_memo", "cluster", "gang", "nodes", "now", "pod", "view")

    def __init__(self, pod: Pod, view: View, now: float, gang: GangFacts = NO_GANG) -> None:
        self.pod = pod
        self.view = view
        self.now = now
        self.gang = gang
        self.cluster = view.cluster
        self.nodes = view.cluster.nodes
        self._memo: dict[Hashable, Any] = {}

    def seeing(self, view: View) -> "Attempt":
        return Attempt(self.pod, view, self.now, self.gang)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For what several rules need."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result
