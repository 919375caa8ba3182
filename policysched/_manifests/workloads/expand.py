"""The table of workloads, and the walk from each to its pods."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from policysched._manifests.manifest import Entry, Manifest, Warnings
from policysched._manifests.snapshot import is_trimmed
from policysched._manifests.workloads import core, sets, training
from policysched._manifests.workloads.children import Children, Existing, is_finished
from policysched._model import SUSPENDED_LABEL

MAX_MADE_PODS = 500_000
_STAYS_SUSPENDED = "has no pods, and policysched does not resume it as Kueue does; unset `suspend`"

CONTROLLERS: dict[tuple[str, str], Callable[[Manifest, Existing], Iterable[Children]]] = {
    ("apps", "Deployment"): core.deployment,
    ("apps", "ReplicaSet"): core.replica_set,
    ("apps", "StatefulSet"): core.stateful_set,
    ("apps", "DaemonSet"): core.daemon_set,
    ("batch", "Job"): core.job,
    ("batch", "CronJob"): core.cron_job,
    ("jobset.x-k8s.io", "JobSet"): sets.job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): sets.leader_worker_set,
    ("kubeflow.org", "PyTorchJob"): training.kubeflow_job,
    ("kubeflow.org", "TFJob"): training.kubeflow_job,
    ("kubeflow.org", "MPIJob"): training.kubeflow_job,
    ("trainer.kubeflow.org", "TrainJob"): training.train_job,
    ("ray.io", "RayCluster"): training.ray_cluster,
    ("ray.io", "RayJob"): training.ray_job,
    ("batch.volcano.sh", "Job"): training.volcano_job,
}


def expand_workloads(entries: Sequence[Entry], warnings: Warnings) -> list[Entry]:
    """The objects in their order, each followed by what its controller would still create."""
    existing = Existing(entries, warnings)
    plans = [_plan(entry, existing) for entry in entries]
    total = 0
    for entry, plan in zip(entries, plans, strict=True):  # first, so that a refusal is quick
        if isinstance(entry, Manifest) and not plan and _awaits_resuming(entry):
            warnings.add(entry.place(), f"a suspended {entry.kind} {_STAYS_SUSPENDED}")
        for children in plan:
            if (total := total + _pods_in(children, existing)) > MAX_MADE_PODS:
                assert isinstance(entry, Manifest)
                problem = f"the workloads come to more than {MAX_MADE_PODS:,} pods"
                raise entry.error(problem, children.path)
    return [
        each
        for entry, plan in zip(entries, plans, strict=True)
        for each in _with_descendants(entry, plan, existing)
    ]


def _awaits_resuming(entry: Manifest) -> bool:
    if (entry.group, entry.kind) not in CONTROLLERS or entry.kind == "CronJob":
        return False
    is_suspended = entry.spec.get("suspend") or entry.spec.get("runPolicy", {}).get("suspend")
    return bool(is_suspended) and SUSPENDED_LABEL not in entry.metadata.get("labels", {})


def _plan(entry: Entry, existing: Existing) -> Sequence[Children]:
    controller = CONTROLLERS.get((entry.group, entry.kind))
    if controller is None or not isinstance(entry, Manifest):
        return ()
    if "deletionTimestamp" in entry.metadata or entry.spec.get("suspend") or is_finished(entry):
        return ()
    if entry.stored and is_trimmed(entry.group, entry.kind, entry.spec):
        return ()
    return [each for each in controller(entry, existing) if each.number > 0]


def _pods_in(children: Children, existing: Existing) -> int:
    """Several objects with no pods count as one each, so that their number is limited too."""
    first = children.make(0)
    if first.kind == "Pod":
        return children.number
    if first.kind == "PersistentVolumeClaim":  # there are as many pods
        return 0
    each = sum(_pods_in(grandchildren, existing) for grandchildren in _plan(first, existing))
    return each if children.number == 1 else children.number * max(each, 1)


def _with_descendants(
    entry: Entry, plan: Sequence[Children], existing: Existing
) -> Iterator[Entry]:
    yield entry
    for children in plan:
        for child in map(children.make, filter(children.needed, range(children.number))):
            if existing.add(child):
                yield from _with_descendants(child, _plan(child, existing), existing)
    if isinstance(entry, Manifest) and entry.kind == "Pod" and not entry.stored:
        yield from filter(existing.add, core.ephemeral_claims(entry))
