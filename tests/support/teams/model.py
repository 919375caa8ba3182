"""What queues promise, worked out from scratch for every question. It imports no product code."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

RESOURCES = ("cpu", "gpu")


@dataclass(frozen=True)
class Queue:
    guarantee: dict = field(default_factory=dict)
    limit: dict = field(default_factory=dict)
    weight: int = 1


@dataclass(frozen=True)
class Node:
    size: Counter
    pool: str


@dataclass(eq=False)
class Pod:
    name: str
    size: Counter
    queue: str | None = None
    priority: int = 0
    gang: str | None = None
    minimum: int = 1
    pool: str | None = None
    protected_for: float = 0
    time_limit: int | None = None
    duration: float = math.inf  # how long it really runs
    grace: int = 0
    uid: str = ""
    created: float = 0
    node: str | None = None
    started: float | None = None
    nominated: str = ""
    gone_at: float | None = None  # set once it is terminating
    annotations: dict = field(default_factory=dict)

    def __repr__(self):
        place = self.node or f"->{self.nominated}"
        leaving = " leaving" if self.gone_at is not None else ""
        return f"<{self.uid} {self.queue} p{self.priority} {dict(self.size)} {place}{leaving}>"


def total(pods):
    return sum((each.size for each in pods), Counter())


def within(amounts, bounds):
    return all(amounts[resource] <= bound for resource, bound in bounds.items())


def by_age(pods):
    return sorted(pods, key=lambda each: (each.created, each.name))


def by_start(pods):
    """In whole seconds, as the API server gives it. A pod that has yet to start comes last."""
    return sorted(by_age(pods), key=lambda each: int(each.started) if each.node else math.inf)


@dataclass
class Site:
    """A job is a list of pods: a gang's minimum, a spare member, or a pod with no gang."""

    nodes: dict
    queues: dict
    now: float
    pods: dict = field(default_factory=dict)

    def bound(self):
        return [each for each in self.pods.values() if each.node]

    def running(self):
        return [each for each in self.bound() if each.gone_at is None]

    def leaving(self):
        return [each for each in self.bound() if each.gone_at is not None]

    def waiting(self):
        return [each for each in self.pods.values() if not each.node]

    def nominees(self, but):
        return [each for each in self.waiting() if each.nominated and each not in but]

    def running_members(self, gang):
        return by_age(each for each in self.running() if each.gang == gang)

    def waiting_job(self, pod):
        """None while its gang has too few members."""
        missing = pod.minimum - len(self.running_members(pod.gang)) if pod.gang else 0
        if missing <= 0:
            return [pod]
        members = by_age(each for each in self.waiting() if each.gang == pod.gang)
        members.sort(key=lambda each: not each.nominated)
        return members[:missing] if len(members) >= missing else None

    def waiting_jobs(self):
        jobs = filter(None, map(self.waiting_job, self.waiting()))
        return list({job[0].uid: job for job in jobs}.values())

    # Standing.

    def borrowers(self, also=()):
        """The running pods that borrow, if the pods in `also` ran too."""
        jobs, gangs = [], defaultdict(list)
        for each in by_start([*self.running(), *also]):
            if each.queue is None:
                continue
            if each.gang and 0 < len(gangs[each.gang]) < each.minimum:
                gangs[each.gang].append(each)
                continue
            jobs.append([each])
            if each.gang and not gangs[each.gang]:
                gangs[each.gang] = jobs[-1]
        jobs.sort(key=lambda job: -job[0].priority)
        used, borrowing = defaultdict(Counter), set()
        for job in jobs:
            first = job[0]
            guarantee = self.queues[first.queue].guarantee
            of_a_borrower = first.gang and gangs[first.gang][0] in borrowing
            if (
                guarantee
                and not of_a_borrower
                and within(used[first.queue] + total(job), guarantee)
            ):
                used[first.queue] += total(job)
            else:
                borrowing.update(job)
        return borrowing

    def use(self, queue):
        return total(each for each in self.running() if each.queue == queue)

    def fits_guarantee(self, job):
        """Whether its queue's use plus the job does."""
        first = job[0]
        guarantee = first.queue and self.queues[first.queue].guarantee
        if not guarantee:
            return False
        return within(self.use(first.queue) + total(job), guarantee)

    def is_protected(self, pod):
        return self.now - pod.started < pod.protected_for

    def may_evict(self, job, victim, victim_borrows):
        first = job[0]
        is_lower = victim.priority < first.priority
        if first.queue is None:
            return is_lower
        if victim_borrows:
            return is_lower or (victim.queue != first.queue and self.fits_guarantee(job))
        would_be_guaranteed = first not in self.borrowers(also=job)
        return is_lower and would_be_guaranteed and victim.queue in (None, first.queue)

    # Room.

    def is_within_limit(self, job, others):
        """Only what the job asks for can stop it."""
        if (queue := job[0].queue) is None:
            return True
        asked = total(job)
        limit = {key: most for key, most in self.queues[queue].limit.items() if asked[key]}
        return within(total(each for each in others if each.queue == queue) + asked, limit)

    def free(self, others):
        free = {name: Counter(node.size) for name, node in self.nodes.items()}
        for each in others:
            free[each.node or each.nominated].subtract(each.size)
        return free

    def fits(self, job, others, held=None):
        """Beside these bound and nominated pods, and with `held` kept back on every node."""
        free = self.free(others)
        for room in free.values():
            room.subtract(held)
        return self.is_within_limit(job, others) and self._can_place(job, free)

    def _can_place(self, pods, free):
        if not pods:
            return True
        first, *rest = pods
        return any(
            self._can_place(rest, {**free, name: room - first.size})
            for name, room in free.items()
            if first.pool in (None, self.nodes[name].pool)
            and all(amount <= room[key] for key, amount in first.size.items())
        )
