"""A seeded history of a small site with several teams, checked as it goes."""

import dataclasses
import itertools
import math
import random
from collections import Counter

from tests.support.teams.checker import Checker
from tests.support.teams.cluster import BY_PREEMPTOR, HALF_LIFE, QUEUE_BY, Cluster
from tests.support.teams.covers import Covers
from tests.support.teams.model import CRITICAL, RESOURCES, Pod, layout_of
from tests.support.teams.promises import require
from tests.support.teams.shares import fair_shares
from tests.support.teams.sites import draw_site, least_limit, with_a_team_changed

_NEVER = 10**6
_QUIET = 11  # longer than any backoff, and too short for a missed wake-up to be made good
_MOST_ROUNDS = 60
_UNITS = Counter(cpu=1000, gpu=1)


class Scene:
    cluster_class, checker_class = Cluster, Checker
    draw_site = staticmethod(draw_site)
    backlog = 4
    holds_after = (2, 20, _NEVER)

    def __init__(self, seed, *, has_queues=True, preamble=QUEUE_BY, **options):
        draw = self.draw = random.Random(seed)
        self.site = self.draw_site(draw, has_queues=has_queues)
        self.teams = self.site.teams()
        self.feuds = self.teams if draw.random() < 0.3 else []  # whom a pod may be protected from
        options["preamble"] = preamble + BY_PREEMPTOR * bool(self.feuds)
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
            self.create_large_pod: 2,
            self.create_critical_pod: 0.2,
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
        if len(idle) > self.backlog:
            self._delete_job(self.draw.choice(list(idle.values())))

    def _holders(self):
        return {name.removeprefix("default/") for name in self.cluster.engine.holders().values()}

    def _draw_pod(self, most_cpu):
        draw = self.draw
        time_limit = draw.choice((None, None, 30, 100, 300))
        has_queue = draw.random() >= self.share_with_no_queue and self.teams
        return Pod(
            name=f"j{next(self._names):02}",
            size=+Counter(cpu=draw.randint(1, most_cpu), gpu=draw.choice((0, 0, 1, 1, 1, 2))),
            queue=draw.choice(self.teams) if has_queue else None,
            priority=draw.choice(self.priorities),
            model=draw.choice((None,) * 8 + ("x", "y")),
            protected_for=draw.choice((0,) * 10 + (40, _NEVER)),
            protected_from=draw.choice([None] * 8 + self.feuds),
            time_limit=time_limit,
            duration=draw.choice((time_limit or math.inf, math.inf)),
            grace=draw.choice((0, 3, 10, 30)),
        )

    def _draw_lone_pod(self):
        return [self._draw_pod(most_cpu=4)]

    def _draw_large_pod(self):
        node = self.draw.choice(list(self.site.nodes.values()))
        size = +Counter(cpu=self.draw.choice((1, node.size["cpu"])), gpu=node.size["gpu"])
        return [dataclasses.replace(self._draw_pod(1), size=size, model=None)]

    def _draw_gang(self):
        """Its members end together, when the job is finished."""
        draw, first = self.draw, self._draw_pod(most_cpu=3)
        minimum, spare = draw.randint(2, 3), draw.choice((0, 0, 1, 2))
        is_unequal = not spare and draw.random() < 0.3
        return [
            dataclasses.replace(
                first,
                name=f"{first.name}-{index}",
                gang=first.name,
                minimum=minimum,
                size=Counter(cpu=1) if is_unequal and not index else first.size,
                grace=first.grace + draw.choice((0, 0, 4)),
                duration=math.inf,
            )
            for index in range(minimum + spare)
        ]

    def _create(self, draw_pods):
        """Few jobs are too large for the empty site, as they cost attempts and show little."""
        tries = (draw_pods() for _ in range(3))
        pods = next((e for e in tries if self.site.fits(e[: e[0].minimum], {})), None)
        for each in pods or draw_pods():
            self.cluster.create(each)

    def create_pod(self):
        self._create(self._draw_lone_pod)

    def create_large_pod(self):
        self._create(self._draw_large_pod)

    def create_gang(self):
        self._create(self._draw_gang)

    def create_critical_pod(self):
        self.cluster.create(dataclasses.replace(self._draw_pod(2), priority=CRITICAL))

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
            self.cluster.reload(with_a_team_changed(self.draw, self.site))
            self.checker.queues_changed()

    def lower_a_limit(self):
        site = self.site
        for name in self.draw.sample(list(site.queues), len(site.queues)):
            for key, used in site.charge(layout_of(site.running()), name).items():
                if used > (least := least_limit(site, name, key) or 1):
                    limit = site.queues[name].limit | {key: least}
                    self._lower(name, dataclasses.replace(site.queues[name], limit=limit))
                    return

    def _lower(self, name, lowered):
        site, cluster = self.site, self.cluster
        before, held = Covers(site), self._holders()
        cluster.reload(site.queues | {name: lowered})
        after = Covers(site)
        cluster.decide()
        if not site.leaving():
            self.seen["1 limit lowered below use"] += 1
        elif after.amounts != before.amounts:
            self.seen["excused: the lower limit moved shares that are enforced"] += 1
        else:
            require(1, held - self._holders(), "a lower limit evicted", site.leaving())
            self.seen["excused: the lower limit ended a hold"] += 1

    def change_leader(self):
        """The old leader saved its usage up to a minute before it went."""
        cluster = self.cluster
        saved, at = cluster.engine.usage(), self.site.now
        cluster.pass_time(self.draw.choice((0, 1, 5, 60)))
        cluster.start_engine()
        cluster.engine.restore_usage(saved, at)
        cluster.decide()
        self.check_marks()
        covers = Covers(self.site)
        kinds = {bool(covers.first_of(each)) for each in covers.running if each.queue}
        self.seen["8 new leader with covered and uncovered jobs"] += len(kinds) == 2
        capacity, usage = self.site.capacity(), cluster.engine.usage()
        for name, key in itertools.product(self.teams, RESOURCES):
            found = usage.get(name, {}).get(key, 0) / _UNITS[key]
            worth = capacity[key] * (1 - 0.5 ** ((self.site.now - at) / HALF_LIFE))
            expected = cluster.usage[name][key]
            require(8, abs(found - expected) <= worth + 1e-6, name, key, found, "for", expected)
            self.seen["8 usage above the tolerance"] += expected > worth + 1e-6
            cluster.usage[name][key] = found

    def check_marks(self):
        self.cluster.engine.what_if()  # which brings shares and covers up to date
        self._check_shares()
        covers = Covers(self.site)
        for each in self.cluster.engine.cluster.assigned_pods():
            if (pod := self.site.pods[each.pod.uid]) in covers.running:
                cover, marked = covers.first_of(pod), each.standing.coverage
                expected = cover and (cover.queue, cover.is_share)
                found = marked and (marked.queue, marked.is_share)
                require(8, found == expected, pod, "is covered by", found, "and not", expected)
                borrows = bool(pod.queue) and expected != (pod.queue, False)
                require(8, each.standing.borrowing == borrows, pod, "borrowing:", not borrows)
                self.seen[f"8 covered by {cover.kind if cover else 'nothing'}"] += 1

    def _check_shares(self):
        for name, shares in fair_shares(self.site).items():
            for key, share in shares.items():
                found = self.cluster.engine.cluster.queues.share(name, key) / (_UNITS[key] or 1)
                require(11, abs(found - share) < 1e-6, name, "gets", found, key, "and not", share)
                self.seen["11 share"] += share > 0
                self.seen["11 share with a fraction"] += share % 1 > 0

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
