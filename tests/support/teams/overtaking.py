"""A large job behind an endless stream of small ones of its own rank, none with a time limit."""

import dataclasses
import random
from collections import Counter

from tests.support.teams.checker import SafetyChecker
from tests.support.teams.cluster import Cluster
from tests.support.teams.model import Node, Pod, Queue, Site
from tests.support.world import START

HOLD_AFTER = 10
_LONGEST_RUN = 40
_PATIENCE = HOLD_AFTER + 6 * _LONGEST_RUN

# For a job of so many GPUs: the queues, and those that send small pods. The job is in `a`, if any.
OBSTACLES = {
    "room, with no queue": lambda _: ({}, [None]),
    "room beside borrowers": lambda _: ({"a": Queue(), "b": Queue()}, "ab"),
    "its own guarantee": lambda gpus: ({"a": Queue({"gpu": gpus})}, "a"),
    "its own limit": lambda gpus: ({"a": Queue(limit={"gpu": gpus})}, "a"),
    "its limit in a pool": lambda gpus: ({"a": Queue(limit={"gpu in x": gpus})}, "a"),
    "its department's limit": lambda gpus: (_department(limit={"gpu": gpus}), "ab"),
    "kept room": lambda _: ({"a": Queue(), "k": Queue({"gpu": 1}, keep={"gpu": 1})}, "a"),
}
# Here each small pod is entitled when it comes, so it may use the room that is held for a borrower.
SHARED_GUARANTEE = {"a shared guarantee": lambda n: (_department(guarantee={"gpu": n}), "ab")}


def _department(**amounts):
    return {"a": Queue(parent="p"), "b": Queue(parent="p"), "p": Queue(**amounts)}


def overtake(seed, obstacle, hold_after=HOLD_AFTER, cluster_class=Cluster):
    """Whether the job starts, and how many younger pods start before it."""
    draw = random.Random(seed)
    members = 1 + seed % 2
    gpus = draw.choice((3, 4))
    count = members + draw.randint("kept" in obstacle, 1)
    nodes = {f"n{i}": Node(Counter(cpu=8, gpu=gpus), "x") for i in range(count)}
    queues, senders = (OBSTACLES | SHARED_GUARANTEE)[obstacle](members * gpus)
    site = Site(nodes, queues, START, pools="x")
    cluster = cluster_class(site, hold_after)
    cluster.observer = SafetyChecker(site, set)
    small = []

    def send_small_pods():
        for queue in senders:
            while sum(e.queue == queue and e in small for e in site.waiting()) < 2:
                seconds = draw.randint(_LONGEST_RUN // 2, _LONGEST_RUN)
                pod = Pod(f"s{len(small)}", Counter(cpu=1, gpu=1), queue, duration=seconds)
                small.append(cluster.create(pod))

    for _ in range(count * gpus // 2):
        send_small_pods()
        cluster.pass_time(3)
    large = Pod("large", Counter(cpu=1, gpu=gpus), senders[0])
    if members > 1:
        large = dataclasses.replace(large, gang="large", minimum=members)
    job = [cluster.create(dataclasses.replace(large, name=f"large{i}")) for i in range(members)]
    older, until = len(small), site.now + _PATIENCE
    while not job[0].node and site.now < until:
        send_small_pods()
        cluster.pass_time(4)
    start = job[0].started or until
    return bool(job[0].node), sum(bool(e.node) and e.started < start for e in small[older:])
