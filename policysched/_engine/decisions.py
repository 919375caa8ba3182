"""What comes out of the engine."""

from dataclasses import dataclass
from enum import StrEnum

from policysched._model import Choice, Pod


class Reason(StrEnum):
    """A waiting pod's `PodScheduled` reason."""

    UNSCHEDULABLE = "Unschedulable"  # only where another node could help: autoscalers act on it
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_VOLUMES = "WaitingForVolumes"  # placed, but a claim is slow to bind; live only
    REFUSED_BY_POLICY = "RefusedByPolicy"
    GATED = "SchedulingGated"  # the API server writes this one; the engine never emits it
    ERROR = "SchedulerError"


@dataclass(frozen=True, slots=True)
class Placement:
    pod: Pod
    node: str
    volumes: tuple[Choice, ...] = ()  # to be written, and seen bound, before the pod is bound


@dataclass(frozen=True, slots=True)
class Bind:
    """Pods whose room is reserved, until each is seen bound or gone, or is forgotten."""

    placements: tuple[Placement, ...]
    bundle_hash: str
    gang: str | None = None


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a pod is not placed. Repeated only when something in it changes."""

    pod: Pod
    reason: Reason
    message: str
    nominated_node: str = ""  # empty clears the pod's nomination
    rules: tuple[str, ...] = ()  # the rules that refused some node


@dataclass(frozen=True, slots=True)
class Evict:
    """Victims to delete. They keep their room until they are seen gone."""

    victims: tuple[Placement, ...]
    preemptor: Pod


Decision = Bind | Wait | Evict


def internal_error(error: Exception) -> str:
    """How a fault of ours is put to the user."""
    return f"internal error: {type(error).__name__}: {error}"
