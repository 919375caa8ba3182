"""Attempts out of turn, so that nobody waits for ever behind jobs that are retried again and again.

Once enough work has gone to others, the job that has waited longest is tried although it is not the
first in order. It may then use only the nodes that no job ahead of it could use.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from policysched._engine.decisions import Fault, ReportFault
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.candidates import evictable
from policysched._engine.state.pending import PendingPod
from policysched._engine.state.precedence import may_evict
from policysched._engine.waiting.entries import JobClass, QueuedJob
from policysched._model import NO_ROWS, Amounts, Change, Event, FrozenMap, Mask, Rows, View, grown
from policysched._plugins import ANY_NODE, FilterPlugin

# How much work may go to others between two attempts out of turn. Any attempt counts for at least
# `_LEAST_WORK`, so the oldest untried job waits for at most 16 of them.
_PATIENCE = 64
_LEAST_WORK = 8
_LATER_SECONDS = 1.0  # a job that came this much later than the oldest untried one overtakes it
_MOST_SIZES = 32


class Turns:
    def __init__(self, placer: Placer, report: ReportFault) -> None:
        self.untried: OrderedDict[QueuedJob, None] = OrderedDict()  # the oldest first
        self.active: OrderedDict[JobClass, None] = OrderedDict()  # likewise
        self._placer = placer
        self._report = report
        self._overtaken = 0  # work that went ahead of the oldest untried job
        self._wasted = 0  # work on retries that failed again
        self._freed_at: Rows = NO_ROWS  # by node: the queue's counter when a pod last left it

    def notice(self, event: Event, serial: int) -> None:
        if event.node_row >= 0 and event.change is not Change.POD_PLACED:
            self._freed()[event.node_row] = serial

    def charge(self, job: QueuedJob, work: int, now: float, *, failed: bool) -> None:
        """Counts an attempt that was made in turn."""
        work, is_retry = max(work, _LEAST_WORK), job not in job.job_class.untried
        self._wasted += work * (is_retry and failed)
        if oldest := next(iter(self.untried), None):
            is_later = job.queued_at >= oldest.queued_at + _LATER_SECONDS
            # While the clock stands still, as in a simulation, only waste keeps anyone waiting.
            is_delay = is_retry and (failed or now > oldest.queued_at)
            self._overtaken += work * (is_later or is_delay)

    @property
    def is_wasting(self) -> bool:
        return self._wasted >= _PATIENCE

    def reset(self) -> None:
        self._overtaken = self._wasted = 0

    def overdue(self) -> JobClass | None:
        """The class that is owed an attempt now, whatever its place in the order."""
        # Finding what the jobs ahead could use costs a little for each of them.
        patience = _PATIENCE + len(self.active) // 64
        if self._overtaken >= patience:
            self._overtaken = 0
            # A gang that has grown may be sitting out the pause after a costly attempt.
            classes = (job.job_class for job in self.untried)
            if oldest := next(filter(self.active.__contains__, classes), None):
                return oldest
        if self._wasted >= 2 * patience:
            self._wasted = 0
            return next(iter(self.active), None)
        return None

    def allowed(self, job: QueuedJob, offered: Collection[int]) -> Mask:
        """The nodes that the job can use without taking room from a job that is ahead of it.

        One that has failed since this job began to wait has a claim only to room freed since then.
        """
        own, nodes = job.job_class, self._placer.cluster.nodes
        position, since = own.position, max(job.serial, own.woken)
        allowed = np.ones(nodes.size, np.bool_)
        allowed[list(offered)] = False
        claims: dict[Amounts, int] = {}  # for each size of pod: to the room freed after this
        preemptors: dict[Amounts, int] = {}  # likewise, for those who may want the same victims
        sample = job.members[0]
        for other in self.active:
            if other.position < position:
                after = other.tried if other.tried > since else -1
                members = {each.pod.spec: each for each in other.head.members}.values()
                if self._would_count(members, job.members, has_failed=after >= 0):
                    return np.zeros_like(allowed)
                for each in members:
                    # One that outranks the job could still take the room from it afterwards.
                    is_rival = each.may_preempt and not may_evict(
                        each.precedence, sample.precedence
                    )
                    sizes, size = preemptors if is_rival else claims, each.pod.requests
                    sizes[size] = min(after, sizes.get(size, after))
        allowed &= ~self._claimed(claims, self._placer.actual)
        if preemptors:
            emptied = View(self._placer.cluster, hidden=evictable(self._placer, sample))
            allowed &= ~self._claimed(preemptors, emptied)
        return allowed

    def _claimed(self, claims: dict[Amounts, int], view: View) -> Mask:
        nodes = self._placer.cluster.nodes
        if len(claims) > _MOST_SIZES:
            claims = {_smallest(claims): min(claims.values())}
        claimed = np.zeros(nodes.size, np.bool_)
        for requests, after in claims.items():
            fits = nodes.present & (self._freed() > after)
            for name, amount in requests.items():
                fits &= view.free(name) >= amount
            claimed |= fits
        return claimed

    def _would_count(
        self, ahead: Iterable[PendingPod], members: Sequence[PendingPod], *, has_failed: bool
    ) -> bool:
        """Whether these members could use up something else that is scarce, such as a quota.

        A job that has failed since they came has a claim only to a quota that has opened again.
        """
        for pending in ahead:
            try:
                rules = pending.rules.filters
                if any(self._counts(rule.plugin, pending, members) for rule in rules) and (
                    not has_failed or self._placer.feasible(pending).any()
                ):
                    return True
            except Exception as error:  # the members then wait for their turn
                self._report(Fault(pending.pod, error))
                return True
        return False

    def _counts(
        self, plugin: FilterPlugin, pending: PendingPod, members: Sequence[PendingPod]
    ) -> bool:
        # A member's anti-affinity also shuts out a pod that has no terms of its own.
        if not any(plugin.depends_on_neighbours(each.pod) for each in (pending, *members)):
            return False
        topics = plugin.topics(pending.attempt(self._placer.actual))
        for member in members:
            theirs = plugin.topics_of(member.pod, ANY_NODE, self._placer.cluster)
            if topics is None or theirs is None or not set(topics).isdisjoint(theirs):
                return True
        return False

    def _freed(self) -> Rows:
        if len(self._freed_at) < self._placer.cluster.nodes.size:
            self._freed_at = grown(self._freed_at, self._placer.cluster.nodes.size)
        return self._freed_at


def _smallest(sizes: Iterable[Amounts]) -> Amounts:
    """A size that fits wherever any of these does."""
    least, *others = sizes
    for other in others:
        least = FrozenMap({name: min(least[name], other[name]) for name in least if name in other})
    return least
