"""Why a job does not start, as data. `reporting/wording.py` puts it into words for each reader."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from policysched._compiler import ComputedRefusal
from policysched._engine.decisions import Reason
from policysched._engine.state.pending import PendingPod
from policysched._model import AssignedPod, Coverage


class Computed(NamedTuple):
    """A filter's own reason, which may read differently for each pod."""

    text: str
    source: ComputedRefusal


class Held(NamedTuple):
    namespace: str
    name: str  # `namespace/name`
    is_gang: bool

    @classmethod
    def by(cls, room: AssignedPod) -> "Held":
        return cls(room.pod.namespace, room.gang or room.pod.full_name, bool(room.gang))

    @property
    def kind(self) -> str:
        return "gang" if self.is_gang else "pod"


NodeReason = str | Computed | Held


@dataclass(frozen=True, slots=True)
class NoNode:
    """Each node is counted under the first test that it fails."""

    nodes: int
    counts: Mapping[NodeReason, int]
    refusal: NodeReason = ""  # in place of the counts: what is wrong with the pod, on any node


@dataclass(frozen=True, slots=True)
class NoVictims:
    without_them: NoNode


@dataclass(frozen=True, slots=True)
class NeverPreempts:
    pass


@dataclass(frozen=True, slots=True)
class VictimSearchGaveUp:
    pass


@dataclass(frozen=True, slots=True)
class VictimStays:
    victim: AssignedPod


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A kind of object that the placement depends on, or else only the choice of victims."""

    why: str
    is_for_victims: bool = False


@dataclass(frozen=True, slots=True)
class GangIncomplete:
    size: int
    minimum: int
    caution: str


@dataclass(frozen=True, slots=True)
class GangInvalid:
    problem: str


@dataclass(frozen=True, slots=True)
class MemberInvalid:
    """It is the account's subject."""


@dataclass(frozen=True, slots=True)
class GangOverdue:
    pass


@dataclass(frozen=True, slots=True)
class GangDoesNotFit:
    size: int
    minimum: int
    fitting: int
    is_unsure: bool  # the search ran out of work
    role: tuple[str, int] | None  # the subject's, and how many members it lacks
    shortage: str  # a sentence on the domain that came nearest


@dataclass(frozen=True, slots=True)
class Holding:
    pass


@dataclass(frozen=True, slots=True)
class CannotReclaim:
    queue: str
    excess: tuple[str, float, float] | None  # a resource, the total and the guarantee of it
    has_guarantee: bool = True


class Hindrance(Enum):
    """What stands between an entitled job and its room."""

    NEVER_PREEMPTS = auto()
    PROTECTION = auto()
    OTHER_GUARANTEES = auto()
    OWN_QUEUE = auto()
    UNRECLAIMABLE = auto()
    RESERVATIONS = auto()
    NO_NODE = auto()
    PLACEMENT = auto()  # there is room enough, but its other rules cannot be met


@dataclass(frozen=True, slots=True)
class Entitled:
    coverage: Coverage
    hindrance: Hindrance


@dataclass(frozen=True, slots=True)
class CannotBorrow:
    queue: str
    is_preemptible: bool  # if so, it is because the gang can only be evicted whole


@dataclass(frozen=True, slots=True)
class NotItsTurn:
    pass


@dataclass(frozen=True, slots=True)
class Moving:
    """The room that was reserved when the job was evicted is not ready yet."""


@dataclass(frozen=True, slots=True)
class Broken:
    """A gang that has lost a member."""

    is_stranded: bool


@dataclass(frozen=True, slots=True)
class Verbatim:
    """From outside the engine: a pod that cannot be read, or a write that failed."""

    text: str


Finding = (
    NoNode
    | NoVictims
    | NeverPreempts
    | VictimSearchGaveUp
    | VictimStays
    | Unreadable
    | GangIncomplete
    | GangInvalid
    | MemberInvalid
    | GangOverdue
    | GangDoesNotFit
    | Holding
    | CannotReclaim
    | Entitled
    | CannotBorrow
    | NotItsTurn
    | Moving
    | Broken
    | Verbatim
)


class Account(NamedTuple):
    """Unless it is personal, it holds for every job of the same shape."""

    reason: Reason
    findings: tuple[Finding, ...]
    rules: tuple[str, ...] = ()  # those that refused some node
    subject: PendingPod | None = None  # the member that the findings are about
    position: int = 0  # of the subject among the members

    @property
    def is_personal(self) -> bool:
        """Whether it rests on something that the job's shape leaves out."""
        return isinstance(self.findings[0], Unreadable | GangOverdue)

    def adding(self, *findings: Finding) -> "Account":
        return self._replace(findings=self.findings + findings)
