"""The output of `queues`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from msgspec import UNSET, UnsetType

from policysched._engine import Prospect, QueueReport, QueueStatus, Reason, WaitingJob
from policysched._model import split_pool
from policysched._output.base import Output
from policysched._output.parts import (
    Amounts,
    Cover,
    Hold,
    Pool,
    PoolStanding,
    QueueSettings,
    Victim,
    amounts,
    settings,
)
from policysched._simulator import PoolStatus


class Job(Output, kw_only=True):
    position: int
    namespace: str
    name: str
    is_gang: bool
    pods: int
    priority: int
    requests: Amounts
    borrowing: bool
    cover: Cover | None
    may_reclaim: bool
    by_pool: list[PoolStanding] | UnsetType = UNSET
    outcome: Literal["starts", "preempts", "waits"]
    reason: Reason | None
    message: str | None
    nodes: list[str]
    victims: list[Victim]
    hold: Hold | UnsetType = UNSET
    position_in_queue: int | UnsetType = UNSET

    @classmethod
    def of(cls, position: int, job: WaitingJob, prospect: Prospect) -> Self:
        namespace, _, name = job.name.partition("/")
        reason, nodes = prospect.reason, list(prospect.nodes)
        return cls(
            position=position,
            namespace=namespace,
            name=name,
            is_gang=job.gang is not None,
            pods=len(job.pods),
            priority=job.priority,
            requests=amounts(job.requests),
            borrowing=job.standing.borrowing,
            cover=Cover.of(job.standing),
            may_reclaim=job.may_reclaim,
            by_pool=list(map(PoolStanding.of, job.by_pool)) or UNSET,
            outcome="starts" if reason is None else "preempts" if nodes else "waits",
            reason=reason,
            message=prospect.message,
            nodes=nodes,
            victims=list(map(Victim.of, prospect.victims)),
            hold=Hold.of(job.hold) if job.hold else UNSET,
        )


class Queue(QueueSettings):
    name: str | None
    is_parent: bool
    requested: Amounts
    borrowed: Amounts
    fair_share: Amounts
    usage: Amounts
    running_pods: int
    borrowing_pods: int
    waiting_pods: int
    waiting: list[Job]

    @classmethod
    def of(cls, queue: QueueStatus, resources: Sequence[str], waiting: list[Job]) -> Self:
        unpooled = (each for each in resources if split_pool(each)[1] is None)

        def of_each_resource(found: Mapping[str, float]) -> Amounts:
            return amounts({each: found.get(each, 0) for each in resources})

        return cls(
            name=queue.name,
            is_parent=queue.is_parent,
            requested=of_each_resource(queue.requested),
            borrowed=of_each_resource(queue.borrowed),
            fair_share=amounts(queue.share),
            usage=amounts({each: queue.usage.get(each, 0) for each in unpooled}),
            running_pods=queue.running,
            borrowing_pods=queue.borrowers,
            waiting_pods=queue.waiting_pods,
            waiting=waiting,
            **settings(queue.spec, queue.span),
        )


class QueuesOutput(Output):
    queues: list[Queue]
    pools: list[Pool]
    gpus_outside_queues: float | None
    # These are set for the view from one namespace.
    namespace: str | UnsetType = UNSET
    as_of: str | UnsetType = UNSET
    jobs_left_out: int | UnsetType = UNSET

    @classmethod
    def of(
        cls, report: QueueReport, chosen: Iterable[QueueStatus], pools: Iterable[PoolStatus]
    ) -> Self:
        def jobs(queue: QueueStatus) -> list[Job]:
            return [Job.of(at, job, report.prospect(job)) for at, job in queue.waiting.items()]

        queues = [Queue.of(each, report.resources, jobs(each)) for each in chosen]
        return cls(queues, list(map(Pool.of, pools)), report.gpus_outside_queues)
