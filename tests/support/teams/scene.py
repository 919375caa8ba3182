"""A seeded history of a small site with several teams, checked as it goes."""

import dataclasses
import itertools
import math
import random
from collections import Counter

from tests.support.teams.checker import Checker, require
from tests.support.teams.cluster import HALF_LIFE, Cluster
from tests.support.teams.model import RESOURCES, Node, Pod, Queue, Site, total
from tests.support.world import START

_NEVER = 10**6
_QUIET = 11  # longer than any backoff, and too short for a missed wake-up to be made good
_MOST_ROUNDS = 60
_BACKLOG = 5
_UNITS = {"cpu": ("cpu", 1000), "gpu": ("gpu", 1)}


class Scene:
    cluster_class, checker_class = Cluster, Checker
    holds_after = (2, 20, _NEVER)

    def __init__(self, seed, teams=None, **options):
        draw = self.draw = random.Random(seed)
        nodes = {
            f"n{i}": Node(Counter(cpu=draw.choice((4, 6, 8)), gpu=draw.choice((0, 2, 4, 4))), pool)
            for i, pool in enumerate(draw.choices("xy", k=draw.randint(1, 4)))
        }
        self.site = Site(nodes, {}, START)
        self.teams = "abc"[: draw.randint(2, 3)] if teams is None else teams
        self.site.queues = {name: self._draw_queue() for name in self.teams}
        self.priorities = draw.choice(((0,), (0, 5), (0, 5, 9), (0, 3, 5, 9)))
        self.share_with_no_queue = draw.choice((0, 0.1, 0.3))
        self.cluster = self.cluster_class(self.site, draw.choice(self.holds_after), **options)
        self.checker = self.cluster.observer = self.checker_class(self.site, self._holders)
        self.seen = self.checker.seen
        self._evictions_at_rest = 0
        self._names = itertools.count()

    def run(self, steps=40):
        actions = self._actions()
        self.fill_up()
        for action in self.draw.choices(list(actions), list(actions.values()), k=steps):
            self.thin_the_backlog()
            action()
            if self.draw.random() < 0.7:
                self.cluster.decide()
                self.check_marks()
        self.come_to_rest()
        self.stay_at_rest()
        self.lower_a_limit()
        return self

    def _actions(self):
        return {
            self.create_pod: 12,
            self.create_gang: 7,
            self.finish_a_job: 2,
            self.pass_time: 6,
            self.come_to_rest: 2,
            self.reload: 0.4,
            self.change_leader: 0.8,
        }

    def fill_up(self):
        """With work of low priority, so that what comes later has victims."""
        priorities, self.priorities = self.priorities, (0,)
        for _ in range(2 * len(self.site.nodes)):
            self.draw.choice((self.create_pod, self.create_gang))()
        self.priorities = priorities
        self.cluster.decide()

    def thin_the_backlog(self):
        """A long one costs attempts and shows nothing new."""
        busy = {each.gang for each in self.site.pods.values() if each.node or each.nominated}
        idle = {
            each.gang or each.uid: each
            for each in self.site.waiting()
            if not each.nominated and each.gang not in busy - {None}
        }
        if len(idle) > _BACKLOG:
            self._delete_job(self.draw.choice(list(idle.values())))

    def _holders(self):
        names = map(self.cluster.engine.holder, [None, *self.teams])
        return {name.removeprefix("default/") for name in names if name}

    def _draw_queue(self):
        draw, capacity = self.draw, total(self.site.nodes.values())
        named = draw.choice(((), ("cpu",), ("cpu",), ("gpu",), RESOURCES, RESOURCES))
        guarantee = {key: 1 + int(capacity[key] * draw.uniform(0.1, 0.7)) for key in named}
        limited = draw.choice(((), (), ("cpu",), ("cpu",), ("gpu",)))
        limit = {key: guarantee.get(key, 1) + draw.randint(0, 5) for key in limited}
        return Queue(guarantee, limit, draw.randint(1, 3))

    def _draw_pod(self, most_cpu):
        draw = self.draw
        time_limit = draw.choice((None, None, 30, 100, 300))
        has_queue = draw.random() >= self.share_with_no_queue and self.teams
        return Pod(
            name=f"j{next(self._names):02}",
            size=+Counter(cpu=draw.randint(1, most_cpu), gpu=draw.choice((0, 0, 0, 1, 1, 2))),
            queue=draw.choice(self.teams) if has_queue else None,
            priority=draw.choice(self.priorities),
            pool=draw.choice((None,) * 8 + ("x", "y")),
            protected_for=draw.choice((0,) * 10 + (40, _NEVER)),
            time_limit=time_limit,
            duration=draw.choice((time_limit or math.inf, math.inf)),
            grace=draw.choice((0, 3, 10, 30)),
        )

    def create_pod(self):
        self.cluster.create(self._draw_pod(most_cpu=4))

    def create_gang(self):
        """Its members end together, when the job is finished."""
        draw, first = self.draw, self._draw_pod(most_cpu=3)
        minimum, spare = draw.randint(2, 3), draw.choice((0, 0, 1, 2))
        is_unequal = not spare and draw.random() < 0.3
        for index in range(minimum + spare):
            member = dataclasses.replace(
                first,
                name=f"{first.name}-{index}",
                gang=first.name,
                minimum=minimum,
                size=Counter(cpu=1) if is_unequal and not index else first.size,
                grace=first.grace + draw.choice((0, 0, 4)),
                duration=math.inf,
            )
            self.cluster.create(member)

    def finish_a_job(self):
        if pods := self.site.running():
            self._delete_job(self.draw.choice(pods))

    def _delete_job(self, pod):
        for each in list(self.site.pods.values()):
            if each is pod or (pod.gang and each.gang == pod.gang):
                self.cluster.delete(each)

    def pass_time(self):
        self.cluster.pass_time(self.draw.choice((1, 2, 5, 25, 70)))

    def reload(self):
        if self.teams:
            changed = {self.draw.choice(self.teams): self._draw_queue()}
            self.cluster.reload(self.site.queues | changed)
            self.checker.excuse_claims("the queues changed")

    def lower_a_limit(self):
        for name, queue in self.site.queues.items():
            least = max(queue.guarantee.get("cpu", 0), 1)
            if self.site.use(name)["cpu"] > least:
                lowered = dataclasses.replace(queue, limit=queue.limit | {"cpu": least})
                before, held = self.cluster.evictions, self.cluster.engine.holder(name)
                self.cluster.reload(self.site.queues | {name: lowered})
                self.cluster.decide()
                if held and self.cluster.evictions > before:
                    self.seen["excused: the lower limit ended a hold, and let in a preemptor"] += 1
                else:
                    require(1, self.cluster.evictions == before, "a lower limit evicted")
                    self.seen["1 limit lowered below use"] += 1
                return

    def change_leader(self):
        """The old leader saved its usage up to a minute before it went."""
        cluster = self.cluster
        saved, at = cluster.engine.usage(), self.site.now
        cluster.pass_time(self.draw.choice((0, 1, 5, 60)))
        cluster.start_engine()
        cluster.engine.restore_usage(saved, at)
        cluster.decide()
        self.check_marks()
        self.seen["9 new leader with borrowers"] += bool(self.site.borrowers())
        capacity, usage = total(self.site.nodes.values()), cluster.engine.usage()
        for name, key in itertools.product(self.teams, RESOURCES):
            resource, unit = _UNITS[key]
            found = usage.get(name, {}).get(resource, 0) / unit
            worth = capacity[key] * (1 - 0.5 ** ((self.site.now - at) / HALF_LIFE))
            expected = cluster.usage[name][key]
            require(9, abs(found - expected) <= worth + 1e-6, name, key, found, "for", expected)
            self.seen["9 usage above the tolerance"] += expected > worth + 1e-6
            cluster.usage[name][key] = found

    def check_marks(self):
        assigned = self.cluster.engine.cluster.assigned_pods()
        marked = {self.site.pods[each.pod.uid] for each in assigned if each.standing.borrowing}
        wrong = (marked - set(self.site.leaving())) ^ self.site.borrowers()
        require(9, not wrong, "the marks differ for", wrong)

    def come_to_rest(self):
        cluster = self.cluster
        for _ in range(_MOST_ROUNDS):
            before = cluster.evictions, cluster.binds, self._holders(), self.site.leaving()
            cluster.pass_time(_QUIET, pods_end=False)
            if before == (cluster.evictions, cluster.binds, self._holders(), []):
                self.seen["4 evictions stopped"] += cluster.evictions > self._evictions_at_rest
                self._evictions_at_rest = cluster.evictions
                self.check_marks()
                self.checker.at_rest()
                return
        require(4, False, "evictions do not stop")

    def stay_at_rest(self):
        """Protections end, pods overrun and holds expire. A slow loop would show here."""
        for _ in range(8):
            before = self.cluster.evictions
            self.cluster.pass_time(400, pods_end=False)
            self.come_to_rest()
            if self.cluster.evictions == before:
                return
        require(4, False, "evictions start again and again")
