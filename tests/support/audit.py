"""Whenever an engine goes idle, no sleeping job would do better if it were tried afresh.

The queue saves attempts: equal jobs fail together, and only some are woken. The audit saves none,
so wherever the two differ a wake-up is missing. `tests/conftest.py` runs it in every test.
"""

import math
import random
from collections import Counter
from copy import copy
from weakref import WeakKeyDictionary

from policysched._engine import Engine, Place, Preempt, Reserve
from policysched._engine.dependencies import Subject
from policysched._engine.planning.planner import Planner
from policysched._engine.planning.reads import CLOCK_SECONDS
from policysched._engine.state.job import Jobs
from policysched._engine.waiting.entries import ClassState
from policysched._language import Reads

_MOST_JOBS = 24  # at one rest; a longer backlog is sampled
_RESTS_IN_FULL = 300  # of one engine; after that, each rest is less likely to be audited
_plan, _step = Planner.plan, Engine.step  # tests that count attempts replace the first

# The most that a batch of storms may be excused, as a share of the sleeping jobs that passed.
CAPS = {
    "audited": {
        "it pauses after a costly attempt": 0.01,
        "its search gave up, and another may not": 0.01,
        "it waits for the next round of swaps": 0.01,
        "it waits for the next round of moves": 0.01,
        "its rules read the clock": 0.01,
        "it rests with an equal job whose hold has expired": 0.01,
        "a lone pod looks for a hold only once in holdAfter": 0.03,
        "spread counts no terminating pod, but a nominee waits until its victims go": 0.01,
        "a nominee within its guarantee does not watch for a chance to borrow instead": 0.01,
    }
}


class OversleptError(AssertionError):
    pass


class Audit:
    def __init__(self):
        self.is_on = True
        self.seen = Counter()
        self._draw = random.Random(0)
        self._rests = WeakKeyDictionary()

    def step(self, engine):
        decisions = _step(engine)
        if decisions is None and self.is_on and engine._store.waiting:
            self._at_rest(engine)
        return decisions

    def _at_rest(self, engine):
        cluster, queue = engine._cluster, engine._intake.queue
        count, last = self._rests.get(engine, (0, None))
        if last == (cluster.version, engine._store.now):
            return
        if self._draw.random() * count <= _RESTS_IN_FULL:
            version, jobs, placer = cluster.version, list(queue.jobs.values()), engine._placer
            work = placer.work, placer.work_in_rounds
            for job in self._draw.sample(jobs, min(len(jobs), _MOST_JOBS)):
                self._check(engine, job)
            # The trials have counted as changes and as work, which must not alter what comes next.
            placer.work, placer.work_in_rounds = work
            for job in jobs:
                if job.job_class.cluster_version == version:
                    job.job_class.cluster_version = cluster.version
        self._rests[engine] = count + 1, (cluster.version, engine._store.now)

    def _check(self, engine, queued):
        job_class, jobs = queued.job_class, Jobs(engine._store)
        assert job_class.state is not ClassState.ACTIVE, (
            f"{queued.name} is ready, and was not tried"
        )
        job = jobs.of_pod(queued.uids[0])
        members = jobs.members(job)
        fresh = _plan(engine._cycle.planner, job, members)
        gain = _gain(job_class.outcome, fresh, is_first=queued is job_class.head)
        if gain is None:
            self.seen["audited"] += 1
        elif excuse := _excuse(engine, job_class, members, fresh):
            self.seen[f"excused: {excuse}"] += 1
        else:
            said = engine.latest_refusal(job.uids[0]).message
            raise OversleptError(f"{members[0].pod.name} sleeps, though it {gain}. It says: {said}")


def _gain(last, fresh, *, is_first):
    if isinstance(fresh, Place):
        return "fits"
    if isinstance(fresh, Preempt) and fresh.disruptions:
        return "could evict " + ", ".join(each.pod.name for each in fresh.victims)
    if isinstance(fresh, Preempt) and not isinstance(last, Preempt):
        return "could have the room of pods that are leaving"
    if isinstance(fresh, Reserve) and is_first and not isinstance(last, Reserve | Preempt):
        return "could hold room"
    return None


def _excuse(engine, job_class, members, fresh):
    """Each is a delay that the engine chooses, and that ends at a time which it has set."""
    last = job_class.outcome
    is_due_soon = last.dependencies.retry_at <= engine._store.now + CLOCK_SECONDS
    if job_class.state is ClassState.BACKOFF:
        return "it pauses after a costly attempt"
    if last.gave_up:
        return "its search gave up, and another may not"
    if (
        isinstance(fresh, Preempt)
        and fresh.assignments[0][0].may_swap
        and _awaits_round(engine, Subject.CONTESTS, job_class)
    ):
        return "it waits for the next round of swaps"
    if (
        isinstance(fresh, Preempt)
        and fresh.destinations
        and _awaits_round(engine, Subject.MOVES, job_class)
    ):
        return "it waits for the next round of moves"
    if is_due_soon and any(Reads.CLOCK in each.rules.reads for each in members):
        return "its rules read the clock"
    histories = engine._store.reservations.histories
    others = (each.name for each in job_class.jobs if each is not job_class.head)
    if isinstance(fresh, Reserve) and any(map(histories.__contains__, others)):
        return "it rests with an equal job whose hold has expired"
    if isinstance(fresh, Reserve) and len(members) == 1 and not members[0].repairing:
        is_recent = engine._store.now < job_class.failed_at + engine._store.settings.hold_after
        line = engine._intake.queue.wakeups.hold_line
        if (is_recent and job_class in line) or line.awaits_look(job_class):
            return "a lone pod looks for a hold only once in holdAfter"
    if isinstance(last, Preempt) and isinstance(fresh, Place) and _spread_awaits(engine, members):
        return "spread counts no terminating pod, but a nominee waits until its victims go"
    if isinstance(last, Preempt) and isinstance(fresh, Place) and _moves_to_borrow(last, fresh):
        return "a nominee within its guarantee does not watch for a chance to borrow instead"
    return None


def _awaits_round(engine, subject, job_class):
    rounds = engine._intake.queue.wakeups.rounds[subject]
    is_listed = job_class in copy(rounds).concerned()
    return is_listed and engine._store.now < rounds.next_deadline() < math.inf


def _spread_awaits(engine, members):
    is_leaving = any(each.is_leaving for each in engine.cluster.assigned_pods())
    return is_leaving and any(each.pod.spec.spread for each in members)


def _moves_to_borrow(last, fresh):
    (old, _), (new, _) = last.assignments[0], fresh.assignments[0]
    return not old.standing.borrowing and new.standing.borrowing and new.precedence.level > 0
