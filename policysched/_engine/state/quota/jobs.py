"""From running pods to the jobs that covers count: a gang's minimum, or any other pod."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.quota.cover import Cover, grade_of
from policysched._model import Amounts, AssignedPod, Cluster, Coverage, FrozenMap


@dataclass(slots=True, eq=False)
class RunningJob:
    queue: str
    grade: float
    start: tuple[Any, ...]
    amounts: Amounts
    uids: Sequence[str] = ()
    pool: str | None = None
    minimum: "RunningJob | None" = None  # of a spare member's gang
    spares: list["RunningJob"] = field(default_factory=list)
    cover: "Cover[RunningJob] | None" = None  # the first that has it

    @property
    def coverage(self) -> Coverage | None:
        return None if self.cover is None else self.cover.coverage(self.grade)

    @property
    def level(self) -> int:
        return 0 if self.cover is None else self.cover.level


def seniority(each: AssignedPod) -> tuple[int, int, float, int, str, str, str]:
    """The API server gives a start in whole seconds, and every leader must find the same order."""
    pod = each.pod
    return (
        -pod.priority,
        int(each.since),
        pod.created,
        pod.arrival,
        pod.namespace,
        pod.name,
        pod.uid,
    )


def jobs_in(
    cluster: Cluster, queue: str, pods: Collection[AssignedPod], gang: Gang | None
) -> list[RunningJob]:
    """For a lone pod, or for one gang's members. The minimum comes first."""
    members = sorted(pods, key=seniority) if len(pods) > 1 else list(pods)
    essential = gang.essential(cluster, [each.pod.uid for each in members]) if gang else ()
    if essential:
        members.sort(key=lambda each: each.pod.uid not in essential)
    is_oversized = any(each.is_oversized for each in members)

    def job(own: Sequence[AssignedPod], minimum: RunningJob | None) -> RunningJob:
        """A gang has the priority of its lowest member, and the start of its first."""
        ranks, amounts = list(map(seniority, own)), _charge_of(cluster, own)
        grade = grade_of(
            -max(ranks)[0],
            has_gpus="gpu" in amounts,
            is_spare=minimum is not None,
            is_oversized=is_oversized,
        )
        uids = [each.pod.uid for each in own]
        start, pool = min(rank[1:] for rank in ranks), own[0].standing.pool
        return RunningJob(queue, grade, start, amounts, uids, pool, minimum)

    count = max(len(essential), 1)
    minimum = job(members[:count], None)
    minimum.spares = [job([each], minimum) for each in members[count:]]
    return [minimum, *minimum.spares]


def _charge_of(cluster: Cluster, pods: Sequence[AssignedPod]) -> Amounts:
    queues = cluster.queues
    charges = [queues.charge(queues.amounts_of(each.pod), each.standing.pool) for each in pods]
    if len(charges) == 1:
        return charges[0]
    total: Counter[str] = Counter()
    for charge, count in Counter(charges).items():
        total.update({resource: amount * count for resource, amount in charge.items()})
    return FrozenMap(sorted(total.items()))
