"""Draws small sites: nodes, pools and a tree of queues."""

import dataclasses
from collections import Counter

from tests.support.teams.model import Node, Queue, Site
from tests.support.world import START

# Each queue's parent, children first.
_TREES = (
    {"a": None, "b": None},
    {"a": None, "b": None, "c": None},
    {"a": "p", "b": "p", "c": None, "p": None},
    {"a": "p", "b": "p", "c": "q", "p": None, "q": None},
    {"a": "p", "b": "p", "c": "q", "d": None, "p": "q", "q": None},
)


def draw_site(draw, *, has_queues=True, sizes=(1, 4)):
    nodes = {
        f"n{i}": Node(Counter(cpu=draw.choice((4, 6, 8)), gpu=draw.choice((0, 2, 4, 4, 4))), model)
        for i, model in enumerate(draw.choices("xy", k=draw.randint(*sizes)))
    }
    site = Site(nodes, {}, START)
    if has_queues:
        site.pools = draw.choice(("", "", "x", "xy", "xy"))
        site.reclaims_shares = draw.random() < 0.3
        site.queues = {name: Queue(parent=parent) for name, parent in draw.choice(_TREES).items()}
        site.queues = _redrawn(draw, site, site.queues)
    return site


def with_a_team_changed(draw, site):
    return _redrawn(draw, site, site.path(draw.choice(site.teams())))


def _redrawn(draw, site, names):
    site = dataclasses.replace(site, queues=dict(site.queues))
    for name in names:
        site.queues[name] = Queue(parent=site.queues[name].parent)
        site.queues[name] = _draw_queue(draw, site, name)
    return site.queues


def _draw_queue(draw, site, name):
    capacity, pooled = site.capacity(), [f"gpu in {pool}" for pool in site.pools]
    if inherited := site.guarantee(name):
        more = {key: amount + draw.randint(0, 3) for key, amount in inherited.items()}
        written = draw.choice(({}, more, more))
    else:
        gpus = draw.choice((["gpu"], pooled, pooled, pooled[:1])) or ["gpu"]
        named = draw.choice(([], ["cpu"], gpus, gpus, gpus, ["cpu", *gpus], ["cpu", *gpus]))
        written = {key: 1 + int(capacity[key] * draw.uniform(0.05, 0.6)) for key in named}
    site.queues[name] = dataclasses.replace(site.queues[name], guarantee=written)
    guarantee = site.guarantee(name)
    limited = draw.choice(([], [], [], ["cpu"], ["gpu"], pooled[:1]))
    kept = draw.sample(list(guarantee), 1) if guarantee and draw.random() < 0.15 else []
    return Queue(
        guarantee=written,
        limit={key: (least_limit(site, name, key) or 1) + draw.randint(0, 4) for key in limited},
        keep={key: draw.randint(1, min(guarantee[key], 2)) for key in kept},
        weight=draw.choice((0, 1, 1, 1, 2, 3)),
        priority=draw.choice((0, 0, 0, 1)),
        parent=site.queues[name].parent,
    )


def least_limit(site, queue, key):
    """A limit may not be below what is guaranteed to a queue, or beneath it."""
    beneath = sum(least_limit(site, each, key) for each in site.children(queue))
    return max(site.guaranteed(queue, key), beneath)
