"""The output of `queues`."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

from msgspec import UNSET, UnsetType

from policysched._engine import Prospect, QueueReport, QueueStatus, Reason, WaitingJob
from policysched._output.base import Output
from policysched._output.parts import Amounts, Declaration, Hold, Victim, amounts, declaration


class Job(Output):
    position: int
    namespace: str
    name: str
    is_gang: bool
    pods: int
    priority: int
    requests: Amounts
    borrowing: bool
    may_reclaim: bool
    outcome: Literal["starts", "preempts", "waits"]
    reason: Reason | None
    message: str | None
    nodes: list[str]
    victims: list[Victim]
    hold: Hold | UnsetType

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
            may_reclaim=job.may_reclaim,
            outcome="starts" if reason is None else "preempts" if nodes else "waits",
            reason=reason,
            message=prospect.message,
            nodes=nodes,
            victims=list(map(Victim.of, prospect.victims)),
            hold=Hold.of(job.hold) if job.hold else UNSET,
        )


class Queue(Output):
    name: str | None
    declaration: Declaration | None
    guarantee: Amounts
    limit: Amounts
    weight: float | None
    half_life_seconds: float | None
    requested: Amounts
    borrowed: Amounts
    usage: Amounts
    running_pods: int
    borrowing_pods: int
    waiting: list[Job]

    @classmethod
    def of(cls, queue: QueueStatus, report: QueueReport) -> Self:
        def of_each_resource(found: Mapping[str, float]) -> Amounts:
            return amounts({each: found.get(each, 0) for each in report.resources})

        spec = queue.spec
        return cls(
            name=queue.name,
            declaration=declaration(spec, queue.span),
            guarantee=amounts(spec.guarantee) if spec else {},
            limit=amounts(spec.limit) if spec else {},
            weight=spec.weight if spec else None,
            half_life_seconds=spec.half_life if spec else None,
            requested=of_each_resource(queue.requested),
            borrowed=of_each_resource(queue.borrowed),
            usage=of_each_resource(queue.usage),
            running_pods=queue.running,
            borrowing_pods=queue.borrowers,
            waiting=[Job.of(at, job, report.prospect(job)) for at, job in queue.waiting.items()],
        )


class QueuesOutput(Output):
    queues: list[Queue]

    @classmethod
    def of(cls, report: QueueReport, chosen: Iterable[QueueStatus]) -> Self:
        return cls([Queue.of(each, report) for each in chosen])
