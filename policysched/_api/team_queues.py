"""`queues`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from policysched._api import arguments
from policysched._api.cluster import Cluster, simulated
from policysched._api.policy import Policy, bundle_of
from policysched._files import InputError, advice

if TYPE_CHECKING:
    from policysched._engine import QueueReport, QueueStatus
    from policysched._simulator import PoolStatus


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueSummary:
    """How many pods are in and beneath a queue. The name None is for those with no queue."""

    name: str | None
    running: int
    borrowing: int
    waiting: int
    parent: str | None = None


class QueuesResult:
    """Each queue as it is now. The waiting jobs are tried only when `to_dict` asks about them."""

    def __init__(
        self, report: QueueReport, chosen: list[QueueStatus], pools: list[PoolStatus]
    ) -> None:
        self._report = report
        self._chosen = chosen
        self._pools = pools
        self.gpus_outside_queues = report.gpus_outside_queues
        self.queues = tuple(
            QueueSummary(
                name=each.name,
                running=each.running,
                borrowing=each.borrowers,
                waiting=each.waiting_pods,
                parent=each.parent,
            )
            for each in chosen
        )

    def to_dict(self) -> dict[str, Any]:
        """What `policysched queues --format json` prints."""
        from policysched._output.queues import QueuesOutput

        return QueuesOutput.of(self._report, self._chosen, self._pools).to_dict()

    def __repr__(self) -> str:
        waiting = sum(len(job.pods) for each in self._chosen for job in each.waiting.values())
        return f"<QueuesResult queues={len(self.queues)} waiting={waiting}>"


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

    With `names`, only those queues and the ones beneath them. `scheduler_names` and
    `node_selector` limit the pods and the nodes as they do for `run`.
    """
    from policysched._simulator import pool_statuses

    settings = arguments.settings(scheduler_names, node_selector, gpu_drivers)
    engine = simulated(cluster, bundle_of(policy), settings).engine
    engine.adopt_holds()
    report = engine.what_if().queues()
    known = [each.name for each in report.queues if each.name is not None]
    for name in names:
        if name not in known:
            hint = advice(name, known) if known else "the bundle gives no pod a queue"
            raise InputError(f'there is no queue "{name}"; {hint}')
    beneath = {each.name: each for name in names for each in report.queues if name in each.path}
    return QueuesResult(report, list(beneath.values()) or report.queues, pool_statuses(engine))
