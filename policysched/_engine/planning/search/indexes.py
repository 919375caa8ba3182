"""A member's rank in its job, by the labels that the job's controller gives it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_NUMBER = re.compile(r"[0-9]{1,18}")
_COMPLETION = "batch.kubernetes.io/job-completion-index"
_JOB_SET = "jobset.sigs.k8s.io"
_KUBEFLOW = "training.kubeflow.org"
_LWS = "leaderworkerset.sigs.k8s.io"
_LEADING_ROLES = frozenset({"chief", "coordinator", "head", "launcher", "leader", "master"})

# The label of the role, and those of the indexes, the weightiest first. A pod goes by the first
# row whose first index it has. A JobSet's global index puts its roles in order by itself.
_LABELS = (
    ("", (f"{_JOB_SET}/job-global-index", _COMPLETION)),
    (f"{_JOB_SET}/replicatedjob-name", (f"{_JOB_SET}/job-index", _COMPLETION)),
    ("", (f"{_LWS}/group-index", f"{_LWS}/worker-index")),
    ("", (f"{_LWS}/worker-index",)),
    (f"{_KUBEFLOW}/replica-type", (f"{_KUBEFLOW}/replica-index",)),
    ("ray.io/group", ("ray.io/worker-group-replica-index", "ray.io/replica-host-index")),
    ("ray.io/group", ("ray.io/replica-host-index",)),
    ("volcano.sh/task-spec", ("volcano.sh/task-index",)),
    ("batch.kubernetes.io/job-name", (_COMPLETION,)),
)


class Index(NamedTuple):
    follows: bool
    role: str
    numbers: tuple[int, ...]


def index_of(labels: Mapping[str, str]) -> Index | None:
    for role_key, keys in _LABELS:
        if keys[0] in labels:
            values, role = [labels[key] for key in keys if key in labels], labels.get(role_key, "")
            if not all(map(_NUMBER.fullmatch, values)):
                return None
            follows = role.lower().rpartition("-")[2] not in _LEADING_ROLES
            return Index(follows, role, tuple(map(int, values)))
    return None
