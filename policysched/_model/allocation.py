"""Things that are chosen for a pod together with its node, such as the volumes for its claims."""

from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from policysched._model.cluster import Cluster
    from policysched._model.objects.pod import Pod
    from policysched._model.tables.pods import AssignedPod


class Allocation(Struct, frozen=True, gc=False):
    """One such choice. Each allocator has a subclass of its own."""


class Reserver(Protocol):
    """The part of an allocator that the cluster calls, as pods come and go."""

    def serves(self, pod: "Pod") -> bool:
        """Whether the pod needs this allocator. The other methods are called only if it does."""

    def reserve(self, cluster: "Cluster", pod_row: int) -> None:
        """Keeps from other pods what was chosen for the pod that has just entered this row."""

    def release(self, cluster: "Cluster", pod_row: int) -> None:
        """Undoes `reserve`, for the pod that is about to leave this row."""

    def unwritten(self, cluster: "Cluster", assigned: "AssignedPod") -> tuple[Allocation, ...]:
        """The pod's allocations that the API server's objects do not show yet."""
