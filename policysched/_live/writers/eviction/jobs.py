"""The kinds of job that only a suspension can save, and which victims call for one."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec import field

from policysched._kube import Resource
from policysched._model import SUSPENDED_LABEL, Metadata, Owner, Pod, Wire

SUSPENDED_VERSION = "v1"

_KUEUE = "kueue.x-k8s.io/"
_ROLE, _REPLICA_TYPE = "training.kubeflow.org/job-role", "training.kubeflow.org/replica-type"
_OWN_OPERATORS = (
    "kubeflow.org/mpi-operator",
    "kubeflow.org/training-operator",
    "ray.io/kuberay-operator",
)


class _Controls(Wire):
    suspend: bool | None = None
    managed_by: str | None = None


class _SchedulingPolicy(Wire):
    min_available: int | None = None


class _RunPolicy(_Controls):
    backoff_limit: int | None = None
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)


class _Replicas(Wire):
    restart_policy: str = ""


class _KubeflowSpec(Wire):
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)
    pytorch_replica_specs: dict[str, _Replicas] = field(default_factory=dict)
    enable_dynamic_worker: bool = False


class _RaySpec(_Controls):
    shutdown_after_job_finishes: bool = False
    cluster_selector: dict[str, str] | None = None


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Status(Wire):
    conditions: list[_Condition] | None = None
    job_deployment_status: str = ""


class Job(Wire, kw_only=True):
    metadata: Metadata
    status: _Status = field(default_factory=_Status)

    @property
    def controls(self) -> _Controls:
        raise NotImplementedError

    @property
    def has_stopped(self) -> bool:
        """Whether its operator has acted on the suspension."""
        raise NotImplementedError

    @property
    def has_ended(self) -> bool:
        raise NotImplementedError

    @staticmethod
    def spec_with(suspend: bool) -> object:
        raise NotImplementedError

    def needs_suspending(self, victims: Collection[Pod], survivors: int) -> bool:
        raise NotImplementedError

    @property
    def is_held_by_us(self) -> bool:
        return (self.metadata.labels or {}).get(SUSPENDED_LABEL) == SUSPENDED_VERSION

    def may_be_suspended(self, victims: Collection[Pod]) -> bool:
        """Not if somebody else decides that: its user, an owner, Kueue or another manager."""
        metadata = self.metadata
        labels = [metadata.labels or {}, *(pod.labels for pod in victims)]
        return not (
            self.controls.suspend
            or self.has_ended
            or metadata.deletion_timestamp
            or metadata.controller
            or any(key.startswith(_KUEUE) for each in labels for key in each)
            or (self.controls.managed_by and self.controls.managed_by not in _OWN_OPERATORS)
        )


class _KubeflowJob(Job, kw_only=True):
    spec: _KubeflowSpec = field(default_factory=_KubeflowSpec)

    @property
    def controls(self) -> _Controls:
        return self.spec.run_policy

    @property
    def has_stopped(self) -> bool:
        return self._is("Suspended")

    @property
    def has_ended(self) -> bool:
        return self._is("Succeeded") or self._is("Failed")

    @staticmethod
    def spec_with(suspend: bool) -> object:
        return {"runPolicy": {"suspend": suspend}}

    def needs_suspending(self, victims: Collection[Pod], survivors: int) -> bool:
        return not survivors or any(self._ends_with(pod, survivors) for pod in victims)

    def _ends_with(self, victim: Pod, survivors: int) -> bool:
        raise NotImplementedError

    def _is_vital(self, victim: Pod) -> bool:
        """A master that exits with 0 completes the job, and with no retries any pod fails it."""
        return victim.labels.get(_ROLE) == "master" or self.spec.run_policy.backoff_limit == 0

    def _is(self, state: str) -> bool:
        return _Condition(state, "True") in (self.status.conditions or ())


class _PyTorchJob(_KubeflowJob):
    def _ends_with(self, victim: Pod, survivors: int) -> bool:
        replicas = self.spec.pytorch_replica_specs.items()
        never = [name.lower() for name, each in replicas if each.restart_policy == "Never"]
        return self._is_vital(victim) or victim.labels.get(_REPLICA_TYPE) in never


class _TFJob(_KubeflowJob):
    def _ends_with(self, victim: Pod, survivors: int) -> bool:
        """Its members are fixed, unless it says that workers may come and go."""
        may_go = self.spec.enable_dynamic_worker and victim.labels.get(_REPLICA_TYPE) == "worker"
        return self._is_vital(victim) or not may_go


class _MPIJob(_KubeflowJob):
    def _ends_with(self, victim: Pod, survivors: int) -> bool:
        """The launcher crashes when a worker goes, unless the job says that fewer will do."""
        minimum = self.spec.run_policy.scheduling_policy.min_available
        return victim.labels.get(_ROLE) == "launcher" or minimum is None or survivors < minimum


class _RayJob(Job, kw_only=True):
    spec: _RaySpec = field(default_factory=_RaySpec)

    @property
    def controls(self) -> _Controls:
        return self.spec

    @property
    def has_stopped(self) -> bool:
        """Once it has begun, KubeRay finishes a suspension even if the job is resumed."""
        return self.status.job_deployment_status in ("Suspending", "Suspended")

    @property
    def has_ended(self) -> bool:
        return self.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")

    @staticmethod
    def spec_with(suspend: bool) -> object:
        return {"suspend": suspend}

    def needs_suspending(self, victims: Collection[Pod], survivors: int) -> bool:
        """KubeRay fails a job of any other spec that is suspended, and acts in no other state."""
        return (
            self.spec.shutdown_after_job_finishes
            and not self.spec.cluster_selector
            and self.status.job_deployment_status in ("Initializing", "Running")
        )


@dataclass(frozen=True, slots=True)
class JobKind:
    name: str
    resource: Resource
    shape: type[Job]


JOB_KINDS = (
    JobKind("PyTorchJob", Resource("kubeflow.org", "v1", "pytorchjobs"), _PyTorchJob),
    JobKind("TFJob", Resource("kubeflow.org", "v1", "tfjobs"), _TFJob),
    JobKind("MPIJob", Resource("kubeflow.org", "v2beta1", "mpijobs"), _MPIJob),
    JobKind("RayJob", Resource("ray.io", "v1", "rayjobs"), _RayJob),
)
_BY_GROUP_AND_NAME = {(kind.resource.group, kind.name): kind for kind in JOB_KINDS}


def kind_of(owner: Owner | None) -> JobKind | None:
    return _BY_GROUP_AND_NAME.get(_group_and_kind(owner))


def is_ray_head(pod: Pod) -> bool:
    """Its RayCluster replaces a worker, and the RayJob above that notices only a lost head."""
    is_of_cluster = _group_and_kind(pod.owner) == ("ray.io", "RayCluster")
    return is_of_cluster and pod.labels.get("ray.io/node-type") == "head"


def _group_and_kind(owner: Owner | None) -> tuple[str, str]:
    return (owner.api_version.partition("/")[0], owner.kind) if owner else ("", "")
