"""What a rule is to the engine. Each is called once for a pod, and answers for every node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from policysched.model._changes import Change, Event
from policysched.model._cluster import Cluster
from policysched.model._columns import Floats, Mask
from policysched.model._pod import Pod
from policysched.plugins._attempt import Attempt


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
