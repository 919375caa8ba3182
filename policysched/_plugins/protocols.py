"""What a rule is to the engine. Each is called once for a pod, and answers for every node."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from policysched._model import Change, Cluster, Event, Floats, Mask, Pod, View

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


class Verdict(NamedTuple):
    """One test that a filter makes. A node is counted under the first test that it fails."""

    passes: Mask | bool  # a plain False refuses the pod itself, whatever the node
    reason: str
    # Whether evicting pods could change it; a function where that differs by node.
    resolvable: bool | Callable[[], Mask] = False
    also: bool = False  # counted even where an earlier test of the same filter failed
    first: bool = False  # counted ahead of every other filter's tests


class Filter(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def wakes_on(self) -> frozenset[Change]:
        """A new bundle or a change to the pod wakes it anyway, as does a new node unless the
        pod was refused whatever the node."""

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        """None at all where the filter has nothing to say about this pod."""

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        """Whether an event of `wakes_on` might let in a pod that this filter refused."""


class Score(Protocol):
    @property
    def name(self) -> str: ...

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        """Higher is better, NaN is missing, and a plain number holds for every node.

        `among` is the feasible nodes. Only their entries are read.
        """


def passing(attempt: Attempt, filters: Iterable[Filter], among: Mask | None = None) -> Mask:
    mask = (attempt.nodes.present if among is None else among).copy()
    for each in filters:
        for verdict in each.verdicts(attempt):
            if verdict.passes is not True:
                mask &= verdict.passes
    return mask
