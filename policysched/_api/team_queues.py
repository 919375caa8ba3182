"""`queues`. Its JSON follows schema/queues.schema.json."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from policysched._api import arguments
from policysched._api.cluster import Cluster, Json, simulated
from policysched._api.documents import amounts_json, declaration_json, hold_json, victim_json
from policysched._api.policy import Policy, bundle_of
from policysched._files import InputError, advice

if TYPE_CHECKING:
    from policysched._engine import Prospect, QueueReport, QueueStatus, WaitingJob


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueSummary:
    """How many pods a queue has. The name None stands for the pods that have no queue."""

    name: str | None
    running: int
    borrowing: int
    waiting: int


class QueuesResult:
    """Each queue as it is now. The waiting jobs are tried only when `to_dict` asks about them."""

    def __init__(self, report: QueueReport, chosen: list[QueueStatus]) -> None:
        self._report = report
        self._chosen = chosen
        self.queues = tuple(
            QueueSummary(
                name=each.name,
                running=each.running,
                borrowing=each.borrowers,
                waiting=sum(len(job.pods) for job in each.waiting.values()),
            )
            for each in chosen
        )

    def to_dict(self) -> Json:
        """What `policysched queues --format json` prints."""
        return {"queues": [self._queue_json(each) for each in self._chosen]}

    def __repr__(self) -> str:
        waiting = sum(each.waiting for each in self.queues)
        return f"<QueuesResult queues={len(self.queues)} waiting={waiting}>"

    def _queue_json(self, queue: QueueStatus) -> Json:
        def of_each_resource(amounts: Mapping[str, float]) -> Json:
            return amounts_json({each: amounts.get(each, 0) for each in self._report.resources})

        return {
            "name": queue.name,
            **declaration_json(queue.spec, queue.span),
            "requested": of_each_resource(queue.requested),
            "borrowed": of_each_resource(queue.borrowed),
            "usage": of_each_resource(queue.usage),
            "runningPods": queue.running,
            "borrowingPods": queue.borrowers,
            "waiting": [
                _job_json(place, job, self._report.prospect(job))
                for place, job in queue.waiting.items()
            ],
        }


def queues(
    cluster: Cluster,
    /,
    *names: str,
    policy: Policy | None = None,
    scheduler_names: str | Iterable[str] = (),
    node_selector: str = "",
    gpu_drivers: str | Iterable[str] = (),
) -> QueuesResult:
    """Report what each queue has and what its jobs wait for, as `policysched queues` does.

    With `names`, only those queues. `scheduler_names` and `node_selector` limit the pods and the
    nodes as they do for `run`.
    """
    settings = arguments.settings(scheduler_names, node_selector, gpu_drivers)
    engine = simulated(cluster, bundle_of(policy), settings).engine
    engine.adopt_holds()
    report = engine.what_if().queues()
    known = {each.name: each for each in report.queues if each.name is not None}
    for name in names:
        if name not in known:
            hint = advice(name, list(known)) if known else "the bundle gives no pod a queue"
            raise InputError(f'there is no queue "{name}"; {hint}')
    return QueuesResult(report, [known[name] for name in dict.fromkeys(names)] or report.queues)


def _job_json(place: int, job: WaitingJob, prospect: Prospect) -> Json:
    namespace, _, name = job.name.partition("/")
    outcome = "starts" if prospect.reason is None else "preempts" if prospect.nodes else "waits"
    return {
        "position": place,
        "namespace": namespace,
        "name": name,
        "isGang": job.gang is not None,
        "pods": len(job.pods),
        "priority": job.priority,
        "requests": amounts_json(job.requests),
        "borrowing": job.standing.borrowing,
        "mayReclaim": job.may_reclaim,
        "outcome": outcome,
        "reason": prospect.reason and prospect.reason.value,
        "message": prospect.message,
        "nodes": list(prospect.nodes),
        "victims": [*map(victim_json, prospect.victims)],
        **({"hold": hold_json(job.hold)} if job.hold else {}),
    }
