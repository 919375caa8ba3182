"""For each kind of controller, the part of its spec that says how many pods start together."""

from collections import Counter
from itertools import pairwise
from typing import Any

from msgspec import field

from policysched._model.objects.selectors import Selector, WireSelector, read_selector
from policysched._model.objects.wire import Wire
from policysched._model.objects.workload import REDIS_CLEANUP, Headcount, Stage
from policysched._model.sharing import FrozenMap

_EXCLUSIVE_JOBS = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_LABELLED_NODES = "alpha.jobset.sigs.k8s.io/node-selector"
_EXCLUSIVE_GROUPS = "leaderworkerset.sigs.k8s.io/exclusive-topology"
HEADCOUNT_ANNOTATIONS = (_EXCLUSIVE_JOBS, _LABELLED_NODES, _EXCLUSIVE_GROUPS)
_KUBEFLOW_ROLES = ("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role")

Annotations = dict[str, str]


class ControllerSpec(Wire):
    """By itself, that of a DaemonSet or a TrainJob, which gives no count."""

    def headcount(self, annotations: Annotations) -> Headcount | None:
        return None

    def spreading(self) -> Selector | None:
        """The selector by which its pods are spread by default."""
        return None


class DeploymentSpec(ControllerSpec):
    replicas: int = 1

    def headcount(self, annotations: Annotations) -> Headcount:
        return Headcount(self.replicas)


class ReplicationControllerSpec(DeploymentSpec):
    selector: dict[str, str] | None = None

    def spreading(self) -> Selector | None:
        return Selector.of(self.selector) if self.selector else None


class ReplicaSetSpec(DeploymentSpec):
    selector: WireSelector | None = None

    def spreading(self) -> Selector | None:
        return read_selector(self.selector)


class StatefulSetSpec(ReplicaSetSpec):
    pod_management_policy: str = ""

    def headcount(self, annotations: Annotations) -> Headcount:
        at_once = self.pod_management_policy == "Parallel"
        return Headcount(self.replicas if at_once else min(self.replicas, 1))


class _Parallel(ControllerSpec):
    completions: int | None = None
    parallelism: int | None = None

    @property
    def at_once(self) -> int:
        parallelism = 1 if self.parallelism is None else self.parallelism
        return parallelism if self.completions is None else min(parallelism, self.completions)


class JobSpec(_Parallel):
    active_deadline_seconds: int | None = None

    def headcount(self, annotations: Annotations) -> Headcount:
        return Headcount(self.at_once)


class _Exclusivity(Wire):
    topology: str | None = field(default=None, name=_EXCLUSIVE_JOBS)
    by_node_labels: str | None = field(default=None, name=_LABELLED_NODES)


class _JobMetadata(Wire):
    annotations: _Exclusivity | None = None


class _JobTemplate(Wire):
    metadata: _JobMetadata | None = None
    spec: _Parallel = field(default_factory=_Parallel)


class _ReplicatedJob(Wire):
    name: str = ""
    replicas: int = 1
    depends_on: Any = None
    template: _JobTemplate = field(default_factory=_JobTemplate)

    def pods(self, annotations: Annotations) -> int:
        """With exclusive topology, a Job's other pods are refused until its first has a node."""
        metadata, each = self.template.metadata, self.template.spec.at_once
        own = (metadata and metadata.annotations) or _Exclusivity()
        is_exclusive = own.topology or _EXCLUSIVE_JOBS in annotations
        follows = is_exclusive and not (own.by_node_labels or _LABELLED_NODES in annotations)
        return self.replicas * (min(each, 1) if follows else each)

    def dependencies(self) -> tuple[str, ...]:
        listed = self.depends_on if isinstance(self.depends_on, list) else []
        maps = [each for each in listed if isinstance(each, dict)]
        return tuple(sorted(f"{each.get('name')} {each.get('status')}" for each in maps))


class _Startup(Wire):
    startup_policy_order: str = ""


class JobSetSpec(ControllerSpec):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _Startup | None = None

    def headcount(self, annotations: Annotations) -> Headcount:
        jobs = self.replicated_jobs
        roles = FrozenMap({each.name: each.pods(annotations) for each in jobs})
        after = {each.name: each.dependencies() for each in jobs}
        if self.startup_policy and self.startup_policy.startup_policy_order == "InOrder":
            after |= {each.name: (before.name,) for before, each in pairwise(jobs)}
        sizes = Counter[tuple[str, ...]]()
        for name, count in roles.items():
            sizes[after[name]] += count
        stages = FrozenMap({name: Stage(each, sizes[each]) for name, each in after.items() if each})
        return Headcount(sizes[()], ("jobset.sigs.k8s.io/replicatedjob-name",), roles, None, stages)


class _LeaderWorkers(Wire):
    size: int = 1


class LeaderWorkerSetSpec(DeploymentSpec):
    startup_policy: str = ""
    leader_worker_template: _LeaderWorkers = field(default_factory=_LeaderWorkers)

    def headcount(self, annotations: Annotations) -> Headcount:
        leaders_first = self.startup_policy == "LeaderReady" or _EXCLUSIVE_GROUPS in annotations
        return Headcount(self.replicas * (1 if leaders_first else self.leader_worker_template.size))


class _Replicas(Wire):
    replicas: int | None = None


class _SchedulingPolicy(Wire):
    min_available: int | None = None


class _RunPolicy(Wire):
    scheduling_policy: _SchedulingPolicy | None = None


class _Kubeflow(ControllerSpec):
    run_policy: _RunPolicy | None = None

    def _counted(self, roles: dict[str, int], late: str = "") -> Headcount:
        """A `minAvailable` below the total makes some workers spare, unless `late` needs all."""
        policy = self.run_policy and self.run_policy.scheduling_policy
        if policy and policy.min_available and "worker" in roles and not late:
            spare = max(sum(roles.values()) - policy.min_available, 0)
            roles["worker"] = max(roles["worker"] - spare, 0)
        size = sum(count for role, count in roles.items() if role != late)
        return Headcount(size, _KUBEFLOW_ROLES, FrozenMap(roles))


def _by_role(specs: dict[str, _Replicas], default_workers: int = 1) -> dict[str, int]:
    given = {role.lower(): each.replicas for role, each in specs.items()}
    return {
        role: (default_workers if role == "worker" else 1) if count is None else count
        for role, count in given.items()
    }


class _Elastic(Wire):
    min_replicas: int | None = None


class PyTorchJobSpec(_Kubeflow):
    pytorch_replica_specs: dict[str, _Replicas] = field(default_factory=dict)
    elastic_policy: _Elastic | None = None

    def headcount(self, annotations: Annotations) -> Headcount:
        roles = _by_role(self.pytorch_replica_specs)
        if self.elastic_policy and self.elastic_policy.min_replicas and "worker" in roles:
            roles["worker"] = min(roles["worker"], self.elastic_policy.min_replicas)
        return self._counted(roles)


class TFJobSpec(_Kubeflow):
    tf_replica_specs: dict[str, _Replicas] = field(default_factory=dict)

    def headcount(self, annotations: Annotations) -> Headcount:
        return self._counted(_by_role(self.tf_replica_specs))


class MPIJobSpec(_Kubeflow):
    mpi_replica_specs: dict[str, _Replicas] = field(default_factory=dict)
    launcher_creation_policy: str = ""

    def headcount(self, annotations: Annotations) -> Headcount:
        late = "launcher" if self.launcher_creation_policy == "WaitForWorkersReady" else ""
        return self._counted(_by_role(self.mpi_replica_specs, default_workers=0), late)


class _WorkerGroup(Wire):
    group_name: str = ""
    replicas: int | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    num_of_hosts: int = 1
    suspend: bool | None = None

    def pods(self, *, autoscaling: bool) -> int:
        wanted = max(self.min_replicas or 0, 0 if autoscaling else self.replicas or 0)
        most = wanted if self.max_replicas is None else self.max_replicas
        return 0 if self.suspend else min(wanted, most) * self.num_of_hosts


class RayClusterSpec(ControllerSpec):
    enable_in_tree_autoscaling: bool | None = None
    worker_group_specs: tuple[_WorkerGroup, ...] | None = None

    def headcount(self, annotations: Annotations) -> Headcount:
        roles = Counter(headgroup=1)
        for each in self.worker_group_specs or ():
            roles[each.group_name] += each.pods(autoscaling=bool(self.enable_in_tree_autoscaling))
        stages = FrozenMap({REDIS_CLEANUP: Stage(("deletion",), 1)})
        return Headcount(roles.total(), ("ray.io/group",), FrozenMap(roles), stages=stages)


class RayJobSpec(ControllerSpec):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] | None = None

    def headcount(self, annotations: Annotations) -> Headcount:
        """Its submitter is created once its cluster is ready."""
        if self.cluster_selector or self.ray_cluster_spec is None:
            return Headcount(1)
        cluster = self.ray_cluster_spec.headcount(annotations)
        roles = FrozenMap({"submitter": 1} | cluster.roles)
        return cluster._replace(roles=roles, other_role="submitter")


class _Task(Wire):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    depends_on: Any = None

    @property
    def minimum(self) -> int:
        return self.replicas if self.min_available is None else self.min_available


class VolcanoJobSpec(ControllerSpec):
    min_available: int | None = None
    tasks: tuple[_Task, ...] = ()

    def headcount(self, annotations: Annotations) -> Headcount:
        roles = {each.name or f"default{n}": each.minimum for n, each in enumerate(self.tasks)}
        late = sum(each.minimum for each in self.tasks if each.depends_on)
        early = sum(each.replicas for each in self.tasks if not each.depends_on)
        minimum = self.min_available or sum(roles.values())
        if minimum < sum(roles.values()):  # as in Volcano, it then overrides the tasks' own
            roles, late = {}, 0
        return Headcount(min(minimum - late, early), ("volcano.sh/task-spec",), FrozenMap(roles))
