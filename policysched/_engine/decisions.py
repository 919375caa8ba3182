"""What comes out of the engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from policysched._model import EMPTY, Allocation, Choice, Hold, Pod


class Reason(StrEnum):
    """A waiting pod's `PodScheduled` reason."""

    UNSCHEDULABLE = "Unschedulable"  # only where another node could help: autoscalers act on it
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_VOLUMES = "WaitingForVolumes"  # placed, but a claim is slow to bind; live only
    WAITING_FOR_DEVICES = "WaitingForDevices"  # likewise for a device
    WAITING_FOR_TURN = "WaitingForTurn"  # it fits, on room that pods ahead of it may need
    REFUSED_BY_POLICY = "RefusedByPolicy"
    GATED = "SchedulingGated"  # the API server writes this one; the engine never emits it
    ERROR = "SchedulerError"


@dataclass(frozen=True, slots=True)
class Placement:
    pod: Pod
    node: str
    allocations: tuple[Allocation, ...] = ()  # to be written before the pod is bound
    queue: str | None = None
    choice: Choice | None = None  # why it gets this node
    grace: int | None = None  # for a victim: the seconds that it gets, if fewer than it asks for
    destination: str | None = None  # for a victim: the node that is reserved for its replacement


@dataclass(frozen=True, slots=True)
class Bind:
    """Pods whose room is reserved, until each is seen bound or gone, or is forgotten."""

    placements: tuple[Placement, ...]
    bundle_hash: str
    gang: str | None = None
    annotations: Mapping[str, str] = EMPTY  # for the Binding, which copies them to each pod


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a pod is not placed. Repeated only when there is news."""

    pod: Pod
    reason: Reason
    message: str
    nominated_node: str = ""  # empty clears the pod's nomination
    rules: tuple[str, ...] = ()  # the rules that refused some node
    gang: str | None = None
    hold: Hold | None = None
    is_minor: bool = False  # only its turn under a limit has changed, which is not worth an event


class Cause(StrEnum):
    """Why a victim goes."""

    PRIORITY = "priority"
    RECLAIM = "reclaim"  # it was borrowing, and another queue wants its guarantee
    SHARE = "fairShare"  # likewise, for another queue's fair share
    LIMIT = "limit"  # other work would otherwise pass a limit, or take room that a queue keeps
    OVERRUN = "overrun"  # it backfilled held room, and outstayed its time limit
    BROKEN = "broken"  # its gang lost a member for good, and another job can use its room
    RESTART = "restart"  # likewise, and the gang fits whole elsewhere
    MOVE = "move"
    EXPEL = "expel"

    @property
    def obeys_budgets(self) -> bool:
        """Whether it goes through the Eviction API."""
        return self in (Cause.MOVE, Cause.EXPEL)


@dataclass(frozen=True, slots=True)
class Evict:
    """Victims to delete. They keep their room until they are seen gone."""

    victims: tuple[Placement, ...]
    preemptor: Pod
    causes: tuple[Cause, ...] = ()  # one for each victim
    queue: str | None = None  # the preemptor's
    is_for_gang: bool = False


@dataclass(frozen=True, slots=True)
class Expel:
    """A pod for which an `expel` rule is true, with the gang that cannot do without it."""

    victims: tuple[Placement, ...]
    rule: str
    reason: str


@dataclass(frozen=True, slots=True)
class Release:
    """The bound members of a gang that never reached its minimum, to be deleted."""

    pods: tuple[Placement, ...]
    gang: str
    message: str


@dataclass(frozen=True, slots=True)
class Deallocate:
    """A claim whose devices are of no use to its pods, which wait."""

    claim: str  # `namespace/name`
    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning for a pod that has a node."""

    pod: Pod
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Fault:
    """A bug of ours that affected only this pod. The driver logs it with its traceback."""

    pod: Pod
    error: Exception


Decision = Bind | Wait | Evict | Expel | Release | Deallocate | Notice | Fault
ReportFault = Callable[[Fault], None]


def internal_error(error: Exception) -> str:
    """What the pod's condition says about a bug of ours."""
    return f"internal error: {type(error).__name__}: {error}"
