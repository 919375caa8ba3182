"""A small site, and what fits on it. The model works all out afresh, and imports no product code.

A job is a list of pods: a gang's minimum, a spare member, or a pod with no gang. A layout is a
dict that gives pods their nodes.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

RESOURCES = ("cpu", "gpu")
CRITICAL = 2_000_000_000  # the priority of system-cluster-critical


@dataclass(frozen=True)
class Queue:
    """Amounts are by `cpu`, `gpu` and `gpu in POOL`."""

    guarantee: dict = field(default_factory=dict)
    limit: dict = field(default_factory=dict)
    keep: dict = field(default_factory=dict)
    weight: int = 1
    priority: int = 0
    parent: str | None = None


@dataclass(frozen=True)
class Node:
    size: Counter
    model: str  # a label, which a pool of the same name takes
    rack: str = ""
    is_down: bool = False  # unreachable
    is_sick: bool = False  # an `expel` rule is true of every pod on it


@dataclass(eq=False)
class Pod:
    name: str
    size: Counter
    queue: str | None = None
    priority: int = 0
    gang: str | None = None
    minimum: int = 1
    model: str | None = None  # its node selector
    protected_for: float = 0
    protected_from: str | None = None  # a queue
    time_limit: int | None = None
    duration: float = math.inf  # how long it really runs
    grace: int = 0
    has_controller: bool = False
    is_replaced_early: bool = False  # as soon as it terminates
    is_movable: bool = False
    is_budgeted: bool = False
    keeps_to_a_rack: bool = False
    expelled_after: int | None = None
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


class Held(NamedTuple):
    """The most that holds can keep from a job."""

    on_a_node: Counter
    in_queues: dict  # the layout of the holders that count against limits and keeps


NOT_HELD = Held(Counter(), {})


def total(pods):
    return sum((each.size for each in pods), Counter())


def by_age(pods):
    return sorted(pods, key=lambda each: (each.created, each.name))


def seniority(pod):
    """In whole seconds, as the API server gives it. A pod that has yet to start comes last."""
    return int(pod.started) if pod.node else math.inf, pod.created, pod.name


def layout_of(pods):
    return {each: each.node or each.nominated for each in pods}


def without(layout, pods):
    return {pod: node for pod, node in layout.items() if pod not in pods}


@dataclass
class Site:
    nodes: dict
    queues: dict
    now: float
    pools: str = ""  # the models that are declared as pools
    reclaims_shares: bool = False
    pods: dict = field(default_factory=dict)
    missed: list = field(default_factory=list)  # victims that nothing has replaced yet

    # Pods.

    def bound(self):
        return [each for each in self.pods.values() if each.node]

    def running(self):
        return [each for each in self.bound() if each.gone_at is None]

    def leaving(self):
        """A pod on an unreachable node never goes."""
        return [e for e in self.terminating() if not self.nodes[e.node].is_down]

    def terminating(self):
        return [each for each in self.bound() if each.gone_at is not None]

    def waiting(self):
        return [each for each in self.pods.values() if not each.node]

    def nominees(self, but):
        return [each for each in self.waiting() if each.nominated and each not in but]

    def running_members(self, gang):
        return sorted((each for each in self.running() if each.gang == gang), key=seniority)

    def waiting_job(self, pod, nominations=None):
        """None while its gang has too few members."""
        missing = pod.minimum - len(self.running_members(pod.gang)) if pod.gang else 0
        if missing <= 0:
            return [pod]
        members = by_age(each for each in self.waiting() if each.gang == pod.gang)
        members.sort(key=lambda each: not (nominations or {}).get(each, each.nominated))
        return members[:missing] if len(members) >= missing else None

    def waiting_jobs(self):
        jobs = filter(None, map(self.waiting_job, self.waiting()))
        return list({job[0].uid: job for job in jobs}.values())

    def replace_victim(self, pod):
        def kind(each):
            return each.queue, each.size, self.pools and each.model

        if replaced := next((each for each in self.missed if kind(each) == kind(pod)), None):
            self.missed.remove(replaced)

    def is_protected(self, pod, preemptor):
        is_fresh = self.now - pod.started < pod.protected_for
        return is_fresh or (pod.protected_from or "nobody") == preemptor.queue

    # The tree.

    def path(self, queue):
        return [queue, *self.path(self.queues[queue].parent)] if queue else []

    def children(self, queue):
        return [name for name, each in self.queues.items() if each.parent == queue]

    def teams(self):
        return [name for name in self.queues if not self.children(name)]

    def height(self, queue):
        return max((self.height(each) + 1 for each in self.children(queue)), default=0)

    def guarantee(self, queue):
        inherited = sum((Counter(self.guarantee(each)) for each in self.children(queue)), Counter())
        if "gpu" in inherited:  # a child could be in any pool
            inherited["gpu"] += sum(inherited.pop(f"gpu in {pool}", 0) for pool in self.pools)
        return dict(inherited) | self.queues[queue].guarantee

    def guaranteed(self, queue, key):
        """Of a resource that is named only in pools, it is the sum over them."""
        amounts = self.guarantee(queue)
        return amounts.get(key, sum(amounts.get(f"{key} in {pool}", 0) for pool in self.pools))

    # Amounts.

    def pool_of(self, node):
        model = self.nodes[node].model
        return model if model in self.pools else None

    def _counted_on(self, node, size):
        pool = self.pool_of(node)
        return {**size, f"gpu in {pool}": size["gpu"]} if pool else size

    def charge(self, layout, queue=None):
        """Of all its pods, or of those in and beneath a queue."""
        amounts = Counter()
        for pod, node in layout.items():
            if queue is None or queue in self.path(pod.queue):
                amounts.update(self._counted_on(node, pod.size))
        return amounts

    def capacity(self):
        amounts = Counter()
        for name, node in self.nodes.items():
            amounts.update(self._counted_on(name, node.size))
        return amounts

    def free(self, layout):
        """On the nodes that can be reached."""
        amounts = Counter()
        for name, node in self.nodes.items():
            amounts.update({} if node.is_down else self._counted_on(name, node.size))
        return amounts - self.charge({e: n for e, n in layout.items() if not self.nodes[n].is_down})

    def may_use(self, pod, name):
        node = self.nodes[name]
        return pod.model in (None, node.model) and not (node.is_down or node.is_sick)

    # Room. `placed` is the layout of one job, and `others` that of the pods beside it.

    def pools_of_gpus(self, layout):
        return {self.pool_of(node) for pod, node in layout.items() if pod.size["gpu"]}

    def is_together(self, gang):
        racks = {self.nodes[node].rack for pod, node in gang.items() if pod.keeps_to_a_rack}
        return len(racks) <= 1 and len(self.pools_of_gpus(gang)) <= 1

    def placements(self, job):
        """Every layout that selectors and the gang's one pool and rack allow, on empty nodes."""
        gang = job[0].gang
        fellows = layout_of(self.running_members(gang) if gang else [])
        choices = [[name for name in self.nodes if self.may_use(pod, name)] for pod in job]
        found = {}
        for nodes in itertools.product(*choices):
            placed = dict(zip(job, nodes, strict=True))
            shape = tuple(sorted((node, *pod.size.items()) for pod, node in placed.items()))
            if shape not in found and self.is_together(placed | fellows):
                found[shape] = placed
        return [each for each in found.values() if not self.overfull_nodes(each, {})]

    def overfull_nodes(self, placed, others, held=NOT_HELD):
        """Each with the resource that it lacks."""
        used = Counter()
        for pod, node in (others | placed).items():
            for key, amount in pod.size.items():
                used[node, key] += amount
        asked = dict.fromkeys((node, key) for pod, node in placed.items() for key in pod.size)
        return [
            (node, key)
            for node, key in asked
            if used[node, key] + held.on_a_node[key] > self.nodes[node].size[key]
        ]

    def passed_limits(self, placed, others):
        """Each is a queue and a resource. Only what the job asks for can stop it."""
        asked = self.charge(placed)
        return [
            (queue, key)
            for queue in self.path(next(iter(placed)).queue)
            for key, most in self.queues[queue].limit.items()
            if asked[key] and self.charge(others, queue)[key] + asked[key] > most
        ]

    def kept_from(self, pod, others):
        """What the queues that it is not in or beneath lack of their `keep`."""
        bound = layout_of(each for each in others if each.node)

        def lack(queue):
            below = sum(map(lack, self.children(queue)), Counter())
            if queue is None or queue in self.path(pod.queue) or not self.queues[queue].keep:
                return below
            own = Counter(self.queues[queue].keep) - self.charge(bound, queue)
            if any("gpu" in each.keep for each in self.queues.values()):  # no GPU serves two keeps
                own["gpu"] = max(own["gpu"], sum(own[f"gpu in {pool}"] for pool in self.pools))
            return below | own

        return Counter() if pod.priority >= CRITICAL else lack(None)

    def taken_keeps(self, placed, others):
        """The resources of which the job would leave too little free."""
        if not (kept := self.kept_from(next(iter(placed)), others)):
            return []
        asked, free = self.charge(placed), self.free(others | placed)
        return [key for key, amount in kept.items() if asked[key] and free[key] < amount]

    def has_room(self, placed, others, held=NOT_HELD):
        return not (
            self.overfull_nodes(placed, others, held)
            or self.passed_limits(placed, others | held.in_queues)
            or self.taken_keeps(placed, others | held.in_queues)
        )

    def fits(self, job, others, held=NOT_HELD):
        return any(self.has_room(each, others, held) for each in self.placements(job))
