"""What a rule is to the engine. Each is called once for a pod, and answers for every node."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from policysched._model import (
    EMPTY,
    NO_QUEUE,
    Allocation,
    Alternative,
    Amounts,
    Change,
    Cluster,
    DeviceRequest,
    Event,
    Floats,
    Mask,
    Node,
    Offers,
    Pod,
    Reserver,
    Rows,
    Standing,
    View,
)
from policysched._plugins.unplaced import Limit, Need, Unplaced

T = TypeVar("T")


class GangFacts(NamedTuple):
    name: str | None = None  # `namespace/group`
    size: int = 1
    min_available: int = 1
    requests: Amounts = EMPTY  # of its minimum
    goes_singly: bool = False  # each waiting member is a job of its own

    def job_of(self, member: Pod) -> str:
        return member.uid if self.goes_singly or self.name is None else self.name


NO_GANG = GangFacts()
ANY_NODE = -1  # in place of a row, for a pod whose node is not yet chosen


class Offered(NamedTuple):
    """Some of the offers for one alternative of a request. A rule is judged for each."""

    alternative: Alternative
    offers: Offers
    rows: Rows  # of `offers`
    devices: Rows
    nodes: Rows

    @classmethod
    def of(cls, alternative: Alternative, offers: Offers, among: Mask | None = None) -> "Offered":
        rows = np.arange(len(offers.devices)) if among is None else np.flatnonzero(among)
        return cls(alternative, offers, rows, offers.devices.take(rows), offers.nodes.take(rows))


class DeviceScore(Protocol):
    """A `prefer` or a `score` that reads the device or the placement."""

    @property
    def is_raw(self) -> bool: ...
    @property
    def weight(self) -> float: ...
    def device_values(self, attempt: "Attempt", offered: Offered) -> Floats: ...


KeptTo = tuple[
    tuple[str, frozenset[int]], ...
]  # claims, each with the only devices that it may get


class DeviceRules(NamedTuple):
    """Those of a pod's rules that are judged for each device."""

    filters: tuple["FilterPlugin", ...] = ()
    prefers: tuple[DeviceScore, ...] = ()
    scores: tuple[DeviceScore, ...] = ()
    node_filters: tuple["FilterPlugin", ...] = ()  # which rule out a node, with all of its devices
    kept_to: KeptTo = ()


_NO_DEVICE_RULES = DeviceRules()


class Attempt:
    """Stale once the cluster changes."""

    __slots__ = (
        "_memo",
        "cluster",
        "device_rules",
        "gang",
        "nodes",
        "now",
        "passed_holds",
        "pod",
        "standing",
        "view",
    )

    def __init__(
        self,
        pod: Pod,
        view: View,
        now: float,
        gang: GangFacts = NO_GANG,
        standing: Standing = NO_QUEUE,
        device_rules: DeviceRules = _NO_DEVICE_RULES,
        passed_holds: Collection[str] = (),
    ) -> None:
        self.device_rules = device_rules
        self.passed_holds = passed_holds  # jobs whose holds count against no limit or keep
        self.standing = standing
        self.pod = pod
        self.view = view
        self.now = now
        self.gang = gang
        self.cluster = view.cluster
        self.nodes = view.cluster.nodes
        self._memo: dict[Hashable, Any] = {}

    def seeing(self, view: View) -> "Attempt":
        rules, passed = self.device_rules, self.passed_holds
        return Attempt(self.pod, view, self.now, self.gang, self.standing, rules, passed)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For what several rules need."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: T = self._memo[key]
        return result


class Verdict(Struct, frozen=True):
    """One test that a filter makes. A node is counted under the first test that it fails."""

    passes: Mask | bool  # a plain False refuses the pod itself, whatever the node
    reason: str
    # Whether evicting pods could change it; a function where that differs by node.
    resolvable: bool | Callable[[], Mask] = False
    also: bool = False  # counted even where an earlier test of the same filter failed
    first: bool = False  # counted ahead of every other filter's tests


class Filter(Protocol):
    """All that it takes to filter nodes."""

    @property
    def name(self) -> str: ...

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        """Returns no verdicts where the filter has nothing to say about this pod."""


class Topics:
    """Says which pods a rule is about, so that a pod's event reaches only those whom it concerns.

    The default is that every pod may concern every other.
    """

    def topics(self, attempt: Attempt) -> Collection[Hashable] | None:
        """Another pod matters to this one only if it has one of these topics. None is any pod."""
        return None

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable] | None:
        """The topics of a pod that came, left or changed on a node or `ANY_NODE`. None is all."""
        return None


class FilterPlugin(Topics, ABC):
    """A filter, with what the queue, the gang search and `explain` need to know about it.

    The defaults suit a filter that reads no other pod, and of this pod only the spec.
    """

    name: str
    # The changes that could let in a pod that it refused. A new bundle and an edit to the pod
    # always wake the pod, and so does a new node unless the pod itself was refused.
    wakes_on: frozenset[Change]
    reads_only_node = False  # whether a node's verdict depends on just its Node object and the pod
    is_about_room = False  # whether freed resources cure its refusals, which the queue tracks
    is_about_devices = False  # the queue then offers it freed devices, as it does room
    reads_others_nodes = False  # whether it matters where other pods are, even to refuse a pod
    filters_devices = False  # whether `passing_devices` or `spare_gpus` may refuse any
    is_queue_limit = False  # whether evicting pods, on any node, cures its refusals
    is_about_pools = False

    @abstractmethod
    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]: ...

    def passing_devices(
        self, attempt: Attempt, request: DeviceRequest, alternative: Alternative, offers: Offers
    ) -> Mask | bool:
        """Which of the offers the pod may be given."""
        return True

    def spare_gpus(self, attempt: Attempt) -> float:
        """By how much the pod's devices together may exceed the least that it could be given."""
        return np.inf

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        """Whether this event, which is one of `wakes_on`, might let the pod in."""
        return True

    def kinds_read(self, attempt: Attempt) -> Iterable[str]:
        """The kinds, besides Pod and Node, without which it cannot judge this pod."""
        return ()

    def depends_on_neighbours(self, pod: Pod) -> bool:
        """Whether it matters which pods are placed, beyond the resources that they take."""
        return False

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        """What its verdicts depend on besides the pod's spec and the rule's inputs, if anything.

        Pods with equal shapes fail together, as the cluster stands: a pod placed later may tell
        them apart. In a gang, it includes how siblings with the same spec count the pod, and
        `member_keys` adds how the other siblings do.
        """
        return None

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        """What tells apart a gang's members that have one spec. None if nothing does."""
        return None

    def order_matters(self, pod: Pod, members: Sequence[Pod], cluster: Cluster) -> bool:
        """Whether the order in which a gang's members are placed can change this pod's verdicts.

        If not, placing a member never opens a node to another, and the search prunes on that.
        """
        return False

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        """How many pods like these samples of one class each node could take. None is no limit."""
        return None

    def headrooms(self, attempt: Attempt) -> Iterable[tuple[Hashable, str, float]]:
        """What pods may still take, wherever they go: a name, a resource and an amount."""
        return ()

    def limits(self, gang: Sequence[Unplaced], view: View) -> Iterable[Limit]:
        """Bounds that hold across nodes, in whatever order the members are placed.

        The pods that `view` hides may go or stay, so a limit must allow for both.
        """
        return ()

    def needs(
        self, gang: Sequence[Unplaced], spare: int, view: View, room: Floats
    ) -> Iterable[Need]:
        """Where a gang that can leave out `spare` members must find room, with `view` as above.

        A need must stay true until `could_help` says otherwise, however much room frees up. So
        the slots say only which nodes are eligible. `room`, by node, shows which need is unmet.
        """
        return ()

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterable[str]:
        """Why it refuses this node, with the values. Without it, `explain` gives the verdict."""
        return ()

    def distance(self, attempt: Attempt) -> Floats:
        """How far each refused node is from passing. `explain` shows the nearest."""
        return np.ones(attempt.nodes.size)


class Score(Protocol):
    @property
    def name(self) -> str: ...

    def values(self, attempt: Attempt, among: Mask) -> Floats | float:
        """Higher is better, NaN is missing, and a plain number holds for every node.

        `among` is the feasible nodes. Only their entries are read.
        """


class Allocator(Reserver, Protocol):
    """The life of an allocation: it is chosen, reserved, written before the bind, and released.

    Allocators do no I/O. The driver writes what they chose, and then binds the pod.
    """

    def choose(
        self, attempt: Attempt, row: int, later: Sequence[Attempt]
    ) -> tuple[Allocation, ...]:
        """For a node that has passed its filter, to which the `later` members of a gang also go."""


def passing(attempt: Attempt, filters: Iterable[Filter], among: Mask | None = None) -> Mask:
    mask = (attempt.nodes.present if among is None else among).copy()
    for each in filters:
        for verdict in each.verdicts(attempt):
            if verdict.passes is not True:
                mask &= verdict.passes
    return mask
