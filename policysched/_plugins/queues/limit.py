"""The limits of a queue and of its ancestors, which no placement may pass."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from policysched._model import Change, Cluster, Pod, View, amount_of, split_pool
from policysched._plugins.amounts import show_resource
from policysched._plugins.devices.filter import uses_devices
from policysched._plugins.devices.fitting import Fitting, fitting_of, passes_beside_others
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict
from policysched._plugins.queues.rows import asked_of, hidden_requests

_FREES_A_QUEUE = frozenset((Change.POD_GONE, Change.POD_RESIZED, Change.POD_STANDING))
# A gang watches the filters that give a verdict, and a later member may yet be refused.
_FOR_NOW = (Verdict(True, ""),)


class QueueCap(NamedTuple):
    """One amount of a `limit`, and what counts against it."""

    queue: str
    resource: str  # it may be in a pool
    most: int
    held: int
    nominated: int  # a part of `held`
    is_certain: bool  # the pod has nowhere to go where it does not apply


def limits_on(attempt: Attempt) -> Iterator[QueueCap]:
    """Those that may apply to the pod, from its own queue up."""
    queues, pod, standing = attempt.cluster.queues, attempt.pod, attempt.standing
    besides = (attempt.gang.job_of(pod), *attempt.passed_holds)
    for name in () if standing.queue is None else queues.tree.path(standing.queue):
        for resource, most in spec.limit.items() if (spec := queues.spec(name)) else ():
            _, pool = split_pool(resource)
            if standing.may_be_in(pool):
                nominated = queues.nominated(name, resource, pod, standing, besides)
                placed = queues.requested(name, resource) - hidden_requests(
                    attempt.view, name, resource
                )
                is_certain = standing.must_be_in(pool)
                yield QueueCap(name, resource, most, placed + nominated, nominated, is_certain)


def _at_stake(attempt: Attempt, queue: str, resource: str) -> int:
    """A pod needs room for a claim that is paid for outside the queue, since it may inherit it."""
    pod, cluster = attempt.pod, attempt.cluster
    if pod.claims and not cluster.placed(pod.uid):
        inherited = [
            key
            for key, payer in cluster.devices.payers_for(pod)
            if (other := payer.standing.queue) is None
            or queue not in cluster.queues.tree.path(other)
        ]
        if inherited:
            return amount_of(cluster.devices.counted(pod, inherited=inherited), resource)
    return asked_of(attempt, resource)


def _refusal(cap: QueueCap, wanted: int, *, in_gang: bool) -> str:
    def show(amount: int) -> str:
        return show_resource(amount, cap.resource)

    limit = f"of its limit of {show(cap.most)} {cap.resource}"
    if in_gang:  # `held` has the members tried before it
        return f"with this member, queue {cap.queue} would have {show(cap.held + wanted)} {limit}"
    aside = f" ({show(cap.nominated)} of it for nominated pods)" if cap.nominated else ""
    asked = f"the pod asks for {show(wanted)} more"
    return f"queue {cap.queue} has {show(cap.held)} {limit}{aside}, and {asked}"


class QueueLimit(FilterPlugin):
    """It refuses the pod itself and not its nodes, so no autoscaler buys a node for it."""

    name = "queue/limit"
    is_queue_limit = filters_devices = True

    def __init__(
        self, queue_of: Callable[[Attempt], str | None] | None, *, reads_namespaces: bool
    ) -> None:
        """`queue_of` is None if a pod's queue depends on more than an event tells."""
        self._queue_of = queue_of
        # Once a namespace is relabelled, no event says which queue its pods have left.
        self.wakes_on = _FREES_A_QUEUE | {Change.NAMESPACE} if reads_namespaces else _FREES_A_QUEUE

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        name, tree = attempt.standing.queue, attempt.cluster.queues.tree
        if name is None:
            return ()
        if tree.spec(name) is None:
            return (Verdict(False, f'queue "{name}" is not declared, and there is no queue "*"'),)
        if tree.children(name):
            return (Verdict(False, f'queue "{name}" is a parent, and takes no pods of its own'),)
        if not uses_devices(attempt.pod) and attempt.cluster.queues.is_far_from_limits(
            name, attempt.pod
        ):
            return _FOR_NOW if tree.limits(name) else ()
        caps, verdicts = list(limits_on(attempt)), []
        for cap in caps:
            resource, pool = split_pool(cap.resource)
            if (wanted := _at_stake(attempt, cap.queue, resource)) and cap.held + wanted > cap.most:
                if cap.is_certain:
                    in_gang = attempt.gang.min_available > 1
                    return (Verdict(False, _refusal(cap, wanted, in_gang=in_gang)),)
                reason = f"node(s) would take queue {cap.queue} past its limit of {cap.resource}"
                verdicts.append(Verdict(~attempt.cluster.pools.nodes_in([pool]), reason))
        if (bound := _bound_on_devices(attempt, caps)) and isinstance(
            fitting := fitting_of(attempt), Fitting
        ):
            reason = f"node(s) had only devices that would take {bound}"
            verdicts.append(Verdict(passes_beside_others(fitting, self), reason))
        return verdicts or (_FOR_NOW if caps else ())

    def spare_gpus(self, attempt: Attempt) -> float:
        cap = _tightest_for_gpus(limits_on(attempt))
        if cap is None or attempt.cluster.placed(attempt.pod.uid):  # see `Placer.can_seat`
            return attempt.standing.spare_gpus
        left = max(cap.most - cap.held - asked_of(attempt, "gpu"), 0)
        return min(left, attempt.standing.spare_gpus)

    def headrooms(self, attempt: Attempt) -> Iterator[tuple[Hashable, str, float]]:
        for cap in limits_on(attempt):
            if cap.is_certain:
                yield (cap.queue, cap.resource), split_pool(cap.resource)[0], cap.most - cap.held

    def topics(self, attempt: Attempt) -> Collection[Hashable] | None:
        """The engine itself watches an ancestor's limit, under which thousands of jobs may wait."""
        name = attempt.standing.queue
        return () if name is None else (name,)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable] | None:
        if self._queue_of is None:
            return None
        name = self._queue_of(Attempt(other, View(cluster), now=0))
        return () if name is None else (name,)

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return True

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        return attempt.standing.queue


def _bound_on_devices(attempt: Attempt, caps: Iterable[QueueCap]) -> str | None:
    if attempt.standing.spare_gpus < math.inf:
        return "more than its queue may reclaim"
    cap = _tightest_for_gpus(caps)
    return None if cap is None else f"queue {cap.queue} past its limit"


def _tightest_for_gpus(caps: Iterable[QueueCap]) -> QueueCap | None:
    of_gpus = (each for each in caps if each.is_certain and split_pool(each.resource)[0] == "gpu")
    return min(of_gpus, key=lambda each: each.most - each.held, default=None)
