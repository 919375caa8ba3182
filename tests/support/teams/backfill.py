"""A gang that needs every node, with and without a stream of short pods behind it."""

import math
import random
from collections import Counter

from tests.support.teams.cluster import Cluster
from tests.support.teams.model import Node, Pod, Queue, Site
from tests.support.world import START

_HOLD_AFTER = 5


def start_of_gang(seed, *, with_short_pods):
    """When it starts, and how many short pods started before it. Every time limit is exact."""
    draw = random.Random(seed)
    member = Counter(cpu=draw.randint(2, 4), gpu=draw.randint(1, 2))
    slots = {f"n{i}": draw.randint(1, 2) for i in range(draw.randint(2, 3))}
    nodes = {
        name: Node(Counter(cpu=member["cpu"] * count + 1, gpu=member["gpu"] * count), "x")
        for name, count in slots.items()
    }
    queues = {"a": Queue(draw.choice(({}, {"cpu": 100}))), "b": Queue()}
    queue = draw.choice(("a", None))
    cluster = Cluster(Site(nodes, queues, START), hold_after=_HOLD_AFTER)

    def create_single(name, most_seconds, **fields):
        seconds = draw.randint(5, most_seconds)
        size = +Counter(cpu=draw.randint(1, 2), gpu=draw.choice((0, 0, 1)))
        return cluster.create(Pod(name, size, time_limit=seconds, duration=seconds, **fields))

    for index in range(3 * len(nodes)):
        create_single(f"first{index}", 150, queue=queue)
    cluster.decide()
    for each in cluster.site.waiting():
        cluster.delete(each)
    size = sum(slots.values())
    members = [
        cluster.create(Pod(f"big{index}", member, queue, gang="big", minimum=size))
        for index in range(size)
    ]
    cluster.pass_time(_HOLD_AFTER + 4)
    short = []
    while not members[0].node and cluster.site.now < START + 400:
        if with_short_pods:
            short.append(create_single(f"short{len(short)}", 70, queue=queue and "b"))
        cluster.pass_time(10)
    start = members[0].started or math.inf
    return start, sum(each.node is not None and each.started < start for each in short)
