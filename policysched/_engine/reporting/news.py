"""Decides when a waiting pod is told why it waits, since each `Wait` costs two API writes.

A pod is told at once when its reason changes. A change in the list of causes under one reason is
told at a limited rate, and a change in their counts alone only every few minutes. A ceiling opens
and closes for a whole crowd, so under one only the job that was tried hears at once. All of that is
waived while the clock stands still, so that a simulation ends with exact messages.
"""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from policysched._engine.decisions import Reason, Wait
from policysched._engine.findings import Account
from policysched._engine.heap import Timers
from policysched._engine.outcomes import Preempt, Reserve, Waiting
from policysched._engine.reporting.wording import Gist, message_of
from policysched._engine.state.store import PodStore
from policysched._engine.waiting.entries import JobClass, QueuedJob
from policysched._model import Hold

_PODS_PER_STEP = 64
_COUNTS_SECONDS = 290.0  # a little under the queue's longest wait, whose retry brings new counts
_CAUSES_SECONDS = 30.0  # between two passes over a class whose causes keep changing
_DETAILS_PER_SECOND, _DETAILS_BURST = 2.0, 64.0  # pods
# A class whose reason keeps changing is told again only after this long for each of its pods.
_SECONDS_PER_POD, _LONGEST_PAUSE_SECONDS = 0.25, 600.0
# While a gang is being created, telling every member of each arrival would be quadratic.
HEAD_COUNT_SECONDS = 2.0
_LARGE_GANG = 16


class _Told(NamedTuple):
    gist: Gist
    message: str
    nominated_node: str
    at: float
    hold: Hold | None = None

    @property
    def news(self) -> tuple[object, ...]:
        held = self.hold and (self.hold.node, self.hold.latest_start is None)
        return self.gist.news, self.nominated_node, held


class _Round(NamedTuple):
    """The last time that all the jobs of a class were looked at."""

    gist: Gist
    at: float
    news_at: float = -math.inf


class Announcer:
    def __init__(self, store: PodStore) -> None:
        self._store = store
        self._told: dict[str, _Told] = {}
        self._rounds: WeakKeyDictionary[JobClass, _Round] = WeakKeyDictionary()
        self._under_ceilings: WeakSet[JobClass] = WeakSet()  # at any of their attempts
        self._due: Timers[JobClass] = Timers()
        self._urgent: OrderedDict[QueuedJob, None] = OrderedDict()
        self._leisurely: OrderedDict[QueuedJob, None] = OrderedDict()
        self._allowance, self._allowance_at = _DETAILS_BURST, store.now

    def has_told(self, uid: str) -> bool:
        return uid in self._told

    def forget(self, uid: str) -> None:
        self._told.pop(uid, None)

    def tell_pods(self, uids: Iterable[str], account: Account) -> list[Wait]:
        """For an account that reads the same to every pod."""
        gist, message = Gist.of(account), message_of(account, (), self._store.view, self._store.now)
        told = ((uid, self._told.get(uid)) for uid in uids)
        return [
            self._tell(uid, account, _Told(gist, message, "", self._store.now))
            for uid, old in told
            if old is None or (old.message, old.nominated_node) != (message, "")
        ]

    def failed(self, job: QueuedJob, outcome: Waiting, untold: Collection[QueuedJob]) -> list[Wait]:
        """Tells the job that was tried, and arranges for the rest of its class to be told."""
        job_class, now, gist = job.job_class, self._store.now, Gist.of(outcome.account)
        self.tell_soon(each for each in untold if each is not job)
        if outcome.dependencies.ceilings:
            self._under_ceilings.add(job_class)
        last = self._rounds.get(job_class)
        if last is None:
            self._rounds[job_class] = _Round(gist, now)
        elif len(job_class.jobs) == 1:
            self._rounds[job_class] = last._replace(gist=gist, at=now)
        elif last.gist.news != gist.news:
            pause = min(job_class.pod_count * _SECONDS_PER_POD, _LONGEST_PAUSE_SECONDS)
            self._due.push(job_class, now if now == last.at else last.news_at + pause)
        elif now == last.at:
            self._due.push(job_class, now)
        elif last.gist.causes != gist.causes:
            self._due.push(job_class, last.at + _CAUSES_SECONDS)
        elif now >= last.at + _COUNTS_SECONDS:
            self._due.push(job_class, now)
        return list(self._tell_job(job, outcome, gist))

    def tell_soon(self, jobs: Iterable[QueuedJob]) -> None:
        self._urgent.update(dict.fromkeys(jobs))

    def is_behind(self, job: QueuedJob, outcome: Waiting) -> bool:
        """Whether some member of a gang that lacks members has yet to hear the latest count."""
        told = (self._told.get(uid) for uid in job.uids)
        message = self._message_to(job, outcome)
        return any(each is None or each.message != message for each in told)

    def take(self, *, idle: bool) -> list[Wait] | None:
        """A bounded number of the pods that are owed news. None if there was nothing to look at."""
        for job_class in self._due.take_due(self._store.now) if idle else ():
            self._begin_round(job_class)
        jobs = self._urgent or (self._leisurely if idle and self._refill() >= 1 else None)
        if not jobs:
            return None
        waits: list[Wait] = []
        gists: dict[JobClass, Gist] = {}
        for _ in range(min(len(jobs), 4 * _PODS_PER_STEP)):
            job, _ = jobs.popitem(last=False)
            job_class = job.job_class
            if job_class.outcome and job in job_class.jobs and job not in job_class.untold:
                if job_class not in gists:
                    gists[job_class] = Gist.of(job_class.outcome.account)
                is_paced = jobs is self._leisurely
                waits += self._tell_job(job, job_class.outcome, gists[job_class], is_paced=is_paced)
            if len(waits) >= _PODS_PER_STEP or (jobs is self._leisurely and self._allowance < 1):
                break
        return waits

    def start_afresh(self) -> None:
        """The queue has been made anew. What each pod was told still stands."""
        self._due, self._urgent, self._leisurely = Timers(), OrderedDict(), OrderedDict()

    def next_deadline(self) -> float:
        if not self._leisurely:
            return self._due.earliest()
        refilled = self._allowance_at + (1.01 - self._allowance) / _DETAILS_PER_SECOND
        return min(self._due.earliest(), refilled)

    def _begin_round(self, job_class: JobClass) -> None:
        if job_class.outcome is None or not job_class.jobs:
            return
        last, gist, now = (
            self._rounds[job_class],
            Gist.of(job_class.outcome.account),
            self._store.now,
        )
        is_news = last.gist.news != gist.news
        self._rounds[job_class] = _Round(gist, now, now if is_news else last.news_at)
        if now == last.at or (is_news and job_class not in self._under_ceilings):
            self.tell_soon(job_class.jobs)
            return
        self._leisurely.update(dict.fromkeys(job_class.jobs))
        for job in job_class.jobs if is_news else ():  # ahead of any mere change in counts
            self._leisurely.move_to_end(job, last=False)

    def _message_to(self, job: QueuedJob, outcome: Waiting) -> str:
        return message_of(outcome.account, job.members, self._store.view, self._store.now)

    def _tell_job(
        self, job: QueuedJob, outcome: Waiting, gist: Gist, *, is_paced: bool = False
    ) -> Iterator[Wait]:
        now, account, message = self._store.now, outcome.account, self._message_to(job, outcome)
        names = self._store.cluster.nodes.names
        nodes = {pending.pod.uid: names[row] for pending, row in outcome.assignments}
        nominated = nodes if isinstance(outcome, Preempt) else {}
        held: dict[str, Hold] = {}
        if isinstance(outcome, Reserve):
            held = {uid: Hold.on(node, outcome.latest_start) for uid, node in nodes.items()}
        may_detail = self._refill() >= 1
        for uid in filter(self._store.waiting.__contains__, job.uids):
            old = self._told.get(uid)
            node = nominated.get(uid) or self._store.reservations.destination_of(uid)
            new = _Told(gist, message, node, now, held.get(uid))
            if old is None or old.news != new.news or _is_later(new.hold, old.hold):
                self._allowance -= is_paced
                yield self._tell(uid, account, new)
            elif old.message == message:
                continue
            elif account.reason is Reason.WAITING_FOR_GANG:
                is_free = old.at == now and len(job.uids) <= _LARGE_GANG
                if is_free or now >= old.at + HEAD_COUNT_SECONDS:
                    yield self._tell(uid, account, new)
            elif old.at == now:
                yield self._tell(uid, account, new)
            elif old.gist.causes != gist.causes or now >= old.at + _COUNTS_SECONDS:
                if may_detail:
                    self._allowance -= 1
                    yield self._tell(uid, account, new)
                else:
                    self._leisurely[job] = None

    def _tell(self, uid: str, account: Account, told: _Told) -> Wait:
        self._told[uid] = told
        pod, gang = self._store.pods[uid], self._store.waiting[uid].gang
        return Wait(
            pod, account.reason, told.message, told.nominated_node, account.rules, gang, told.hold
        )

    def _refill(self) -> float:
        earned = max(self._store.now - self._allowance_at, 0) * _DETAILS_PER_SECOND
        self._allowance = min(self._allowance + earned, _DETAILS_BURST)
        self._allowance_at = self._store.now
        return self._allowance


def _is_later(new: Hold | None, old: Hold | None) -> bool:
    """A latest start that comes nearer leaves what was said true."""
    return bool(new and old and (new.latest_start or 0) > (old.latest_start or 0))


class SilentAnnouncer(Announcer):
    """For a driver that asks why a pod waits when it wants to know. It tells only of errors."""

    def __init__(self, store: PodStore) -> None:
        super().__init__(store)
        self._tried: set[str] = set()

    def has_told(self, uid: str) -> bool:
        return uid in self._tried or super().has_told(uid)

    def forget(self, uid: str) -> None:
        self._tried.discard(uid)
        super().forget(uid)

    def failed(self, job: QueuedJob, outcome: Waiting, untold: Collection[QueuedJob]) -> list[Wait]:
        self.tell_soon(untold)
        return []

    def tell_soon(self, jobs: Iterable[QueuedJob]) -> None:
        for job in jobs:
            self._tried.update(job.uids)

    def is_behind(self, job: QueuedJob, outcome: Waiting) -> bool:
        return False
