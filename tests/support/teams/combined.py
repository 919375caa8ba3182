"""A site's history with everything at once: queues, gangs, devices, holds, failures and crashes."""

import dataclasses
import math
from collections import Counter

from tests.support.teams.checker import SafetyChecker
from tests.support.teams.rest import check_waiting
from tests.support.teams.scene import Scene
from tests.support.teams.unreliable import UnreliableCluster


class CombinedScene(Scene):
    cluster_class, checker_class = UnreliableCluster, SafetyChecker
    holds_after = (2, 2, 20)

    def __init__(self, seed, **options):
        super().__init__(seed, write_seed=f"writes {seed}", **options)
        self.cluster.seen = self.seen

    def run(self, steps=40):
        actions = self._actions()
        self.fill_up()
        for action in self.draw.choices(list(actions), list(actions.values()), k=steps):
            self.thin_the_backlog()
            self.thin_the_backlog()  # more arrives here than in a plain scene
            action()
            if self.draw.random() < 0.7:
                self.cluster.decide(finishing=False)
                self.check_marks()
        self.create_pod()  # so that some entitled job is often left waiting
        self.create_gang()
        self.crash_in_mid_write()
        self.cluster.is_calm = True
        self.come_to_rest()
        self.stay_at_rest()  # which also outlasts what failed writes have put off
        check_waiting(self.site, self.checker.holds, self.seen)
        return self

    def _actions(self):
        return {
            self.create_pod: 8,
            self.create_large_pod: 2,
            self.create_short_pod: 5,
            self.create_gang: 6,
            self.finish_a_job: 3,
            self.pass_time: 8,
            self.edit_a_minimum: 3,
            self.edit_a_time_limit: 2,
            self.reload: 1,
            self.cluster.crash: 1.5,
        }

    def crash_in_mid_write(self):
        self.finish_a_job()
        self.create_short_pod()
        self.cluster.decide_without_writing()
        self.cluster.crash()

    def create_short_pod(self):
        """It may backfill held room, and may then outstay its limit."""
        limit, small = self.draw.choice((5, 10, 20)), Counter(cpu=1)
        duration = self.draw.choice((limit, math.inf))
        fields = {"size": small, "priority": 0, "time_limit": limit, "duration": duration}
        self.cluster.create(dataclasses.replace(self._draw_pod(1), **fields))

    def edit_a_minimum(self):
        """Of a gang whose members are alike, so that it does not matter which are spare."""
        if members := [each for each in self.site.pods.values() if each.gang]:
            one = self.draw.choice(members)
            sizes = [each.size for each in members if each.gang == one.gang]
            minimum = self.draw.randint(1, len(sizes))
            if minimum != one.minimum and all(each == one.size for each in sizes):
                way = "lowered" if minimum < one.minimum else "raised"
                self.seen[f"minimum {way} while running"] += bool(one.node)
                self.cluster.set_minimum(one.gang, minimum)

    def edit_a_time_limit(self):
        if pods := [each for each in self.site.running() if each.time_limit]:
            latest = max(pods, key=lambda each: each.started)
            self.cluster.set_time_limit(latest, self.draw.choice((10, 200, 10**6)))
            self.seen["time limit edited"] += 1
