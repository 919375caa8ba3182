"""Who goes before whom. The queue, the choice of victims and the nominations all ask here.

They must agree. If a nomination let in a pod that could not have evicted the nominee, that pod
would take the room that the victims left, and they would have been evicted in vain.
"""

from typing import Any, overload

from policysched._model import Floats, Mask


@overload
def may_evict(priority: float, other: float) -> bool: ...
@overload
def may_evict(priority: Floats, other: float) -> Mask: ...
@overload
def may_evict(priority: float, other: Floats) -> Mask: ...
def may_evict(priority: Any, other: Any) -> Any:
    """Whether a pod of the first priority may evict one of the other, or take its nomination."""
    return priority > other


def may_use_held_room(priority: int, holder: int, *, urgent: bool) -> bool:
    """An urgent pod, such as a broken gang's member, also passes a hold of its own priority."""
    return not may_evict(holder, priority) if urgent else may_evict(priority, holder)


def urgency(priority: int, *, repairing: bool) -> tuple[int, bool]:
    """Sorts a pod ahead of all that it may evict. A broken gang wastes nodes, so it goes first."""
    return -priority, not repairing
