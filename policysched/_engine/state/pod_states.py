"""The states that a pod goes through, as the engine sees it."""

from collections.abc import Mapping
from enum import Enum, auto

from policysched._engine.settings import Settings
from policysched._model import Pod


class PodState(Enum):
    IGNORED = auto()  # unbound, and either another scheduler's or being deleted
    GATED = auto()  # ours, and held by its schedulingGates
    PENDING = auto()  # ours, and in the scheduling queue
    ASSUMED = auto()  # charged to the node that we chose, while the bind is unconfirmed
    BOUND = auto()
    FINISHED = auto()

    __hash__ = object.__hash__  # Enum's own is a Python call, which shows in profiles


UNBOUND = frozenset({PodState.IGNORED, PodState.GATED, PodState.PENDING})
SETTLED = frozenset({PodState.BOUND, PodState.FINISHED})
WANTING = frozenset({PodState.PENDING, PodState.ASSUMED, PodState.BOUND})

# The states that may follow each state. A pod can be deleted in any of them. An update that asks
# for another transition is an old copy of the pod, since binding and finishing cannot be undone.
TRANSITIONS: Mapping[PodState, frozenset[PodState]] = {
    PodState.IGNORED: UNBOUND | SETTLED,
    PodState.GATED: UNBOUND | SETTLED,
    PodState.PENDING: UNBOUND | SETTLED | {PodState.ASSUMED},
    PodState.ASSUMED: UNBOUND | SETTLED | {PodState.ASSUMED},  # unbound again only by `forget`
    PodState.BOUND: SETTLED,
    PodState.FINISHED: frozenset({PodState.FINISHED}),
}


def state_shown_by(pod: Pod, settings: Settings) -> PodState:
    if pod.finished:
        return PodState.FINISHED
    if pod.node_name:
        return PodState.BOUND
    if pod.terminating or not settings.takes(pod):
        return PodState.IGNORED
    return PodState.GATED if pod.gated else PodState.PENDING
