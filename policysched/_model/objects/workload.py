"""What a policy can read of a pod's topmost controller."""

from typing import NamedTuple

from msgspec import Struct, field

from policysched._model.sharing import EMPTY, FrozenMap, Labels

SUSPENDED_LABEL = "policysched.io/suspended"

REDIS_CLEANUP = "redis-cleanup"  # KubeRay's Job, whose pod otherwise has the labels of a head

_RESTARTS = "jobset.sigs.k8s.io/restart-attempt"


class Stage(NamedTuple):
    """Pods that are created together, possibly after all earlier ones have ended."""

    after: tuple[str, ...]
    size: int


class Headcount(NamedTuple):
    """How many pods a controller creates without waiting for one of them to run."""

    size: int
    role_labels: tuple[str, ...] = ()  # the first of these that a pod has names its role
    roles: FrozenMap[int] = EMPTY  # the same count for each role, once its turn has come
    other_role: str | None = None  # of a pod that has none of those labels
    stages: FrozenMap[Stage] = EMPTY  # by role, of those that are not in the first


class Workload(Struct, frozen=True, gc=False):
    """Its methods take the labels of one of its pods."""

    kind: str
    name: str
    uid: str = ""
    labels: Labels = field(default_factory=lambda: EMPTY)
    annotations: Labels = field(default_factory=lambda: EMPTY)
    headcount: Headcount | None = None
    unread: str = ""  # its key in KINDS, if only a reference to it has been seen
    is_noted: bool = False  # it is taken from an annotation of the pod, and was not read

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.uid

    def role(self, labels: Labels) -> str | None:
        if self.headcount is None:
            return None
        if labels.get("ray.io/node-type") == REDIS_CLEANUP:
            return REDIS_CLEANUP
        named = filter(None, map(labels.get, self.headcount.role_labels))
        return next(named, self.headcount.other_role)

    def role_size(self, labels: Labels) -> int | None:
        return self.headcount.roles.get(self.role(labels) or "") if self.headcount else None

    def size(self, labels: Labels) -> int | None:
        counted = self._stage(labels) or self.headcount
        return counted.size if counted else None

    def cohort(self, labels: Labels) -> str:
        """The same for the pods that one `size` counts, whichever Jobs they have."""
        stage = self._stage(labels)
        return "/".join(
            [*self.identity, labels.get(_RESTARTS, ""), *(stage.after if stage else ())]
        )

    def _stage(self, labels: Labels) -> Stage | None:
        stages = self.headcount and self.headcount.stages
        return stages.get(self.role(labels) or "") if stages else None
