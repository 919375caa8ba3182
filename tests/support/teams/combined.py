"""A site's history with everything at once: queues, gangs, devices, holds, failures and crashes."""

import dataclasses
import math
import random
from collections import Counter
from itertools import combinations

from tests.support.teams.checker import SafetyChecker
from tests.support.teams.cluster import QUEUE_BY
from tests.support.teams.failing import MOVABLE, RULES, FailingCluster
from tests.support.teams.model import layout_of
from tests.support.teams.promises import require
from tests.support.teams.rest import check_waiting
from tests.support.teams.scene import Scene
from tests.support.teams.sites import draw_site
from tests.support.teams.unreliable import UnreliableCluster
from tests.support.teams.upheavals import UpheavalChecker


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


@dataclasses.dataclass
class Terms:
    has_movable: bool
    release_after: int
    expel_count: int
    most_disrupted: int


class UpheavedScene(CombinedScene):
    """Nodes fail too, and jobs are moved, expelled and restarted."""

    cluster_class, checker_class = FailingCluster, UpheavalChecker
    backlog = 2

    def __init__(self, seed):
        draw = random.Random(f"upheavals {seed}")
        self.terms = terms = Terms(
            draw.random() < 0.9, draw.choice((10, 40)), draw.randint(1, 3), draw.randint(1, 3)
        )
        super().__init__(
            seed,
            preamble=QUEUE_BY + RULES + MOVABLE * terms.has_movable,
            release_after=terms.release_after,
            expel_count=terms.expel_count,
            most_disrupted=terms.most_disrupted,
        )
        self.checker.terms = terms

    @staticmethod
    def draw_site(draw, **options):
        site = draw_site(draw, sizes=(4, 5), **options)
        for index, (name, node) in enumerate(site.nodes.items()):
            site.nodes[name] = dataclasses.replace(node, rack=f"r{index % 2}")
        return site

    def run(self, steps=30):
        super().run(steps)
        self.checker.check_rest()
        return self

    def stay_at_rest(self):
        """Each pod that is due may take one period of the pace to wait, and one to count."""
        for _ in range(2 * len(self.site.pods) + 5):
            if self.checker.due_to_go():
                self.cluster.pass_time(300, pods_end=False)
                continue
            super().stay_at_rest()
            if not self.checker.due_to_go():
                return
        require(13, False, self.checker.due_to_go(), "are never expelled")

    def _actions(self):
        return super()._actions() | {
            self.create_pod: 3,
            self.create_short_pod: 2,
            self.create_gang: 4,
            self.edit_a_minimum: 1,
            self.edit_a_time_limit: 0.5,
            self.reload: 0.3,
            self.fragment: 8,
            self.fail_a_node: 1,
            self.break_a_gang: 2,
            self.mend_a_node: 3,
            self.sicken_a_node: 0.7,
            self.finish_a_member: 0.7,
            self.wait_long: 0.7,
        }

    def _draw_pod(self, most_cpu):
        draw, has_controller = self.draw, self.draw.random() < 0.9
        return dataclasses.replace(
            super()._draw_pod(min(most_cpu, 2)),
            has_controller=has_controller,
            is_replaced_early=has_controller and draw.random() < 0.6,
            is_movable=draw.random() < 0.85,
            is_budgeted=draw.random() < 0.3,
            expelled_after=draw.choice((None,) * 10 + (5, 60)),
        )

    def _draw_gang(self):
        is_close = self.draw.random() < 0.6
        return [dataclasses.replace(e, keeps_to_a_rack=is_close) for e in super()._draw_gang()]

    def fragment(self):
        """A pod comes that the free room would do for, if it were on one node."""
        site, draw = self.site, self.draw
        self.finish_a_job()
        used, name = layout_of(site.bound()), draw.choice(list(site.nodes))
        size = site.nodes[name].size & site.free(used)
        pod = dataclasses.replace(self._draw_pod(1), size=size, priority=0, model=None)
        if size["cpu"] and site.fits([pod], {}) and not site.fits([pod], used):
            self.cluster.create(pod)
            self.cluster.decide(finishing=False)
            if draw.random() < 0.15:
                self.cluster.crash()

    def fail_a_node(self):
        """Most often under a gang, and never the last but one."""
        nodes = self.site.nodes
        up = [name for name, each in nodes.items() if not each.is_down]
        hosts = [each.node for each in self.site.running() if each.gang and each.node in up]
        if len(up) > 2:
            name, toleration = self.draw.choice(up + 4 * hosts), self.draw.choice((0, 20))
            self.cluster.change_node(name, is_down=True, toleration=toleration)
            self.pass_time()

    def break_a_gang(self):
        """One starts on nodes of a rack that have been cleared for it, and loses one of them."""
        site, draw, cluster = self.site, self.draw, self.cluster
        up = [name for name, each in site.nodes.items() if not each.is_down]
        if len(up) < 4:
            return
        pairs = [e for e in combinations(up, 2) if len({site.nodes[name].rack for name in e}) == 1]
        one, other = draw.choice(pairs)
        for each in site.running():
            if each.node in (one, other):
                self._delete_job(each)
        size = (
            site.nodes[one].size & site.nodes[other].size & Counter(cpu=5, gpu=draw.randint(0, 1))
        )
        first = dataclasses.replace(self._draw_pod(1), size=size, model=None, duration=math.inf)
        own = {"gang": first.name, "minimum": 2, "keeps_to_a_rack": True, "priority": 9}
        members = [
            cluster.create(dataclasses.replace(first, name=f"{first.name}-{index}", **own))
            for index in range(2)
        ]
        cluster.decide()
        if members[0].node in up:
            cluster.change_node(members[0].node, is_down=True)
            for _ in range(draw.randint(0, 3)):
                self.finish_a_job(but=first.name)
            cluster.pass_time(self.terms.release_after + draw.choice((-5, 2, 2)))

    def finish_a_job(self, but=""):
        if pods := [each for each in self.site.running() if each.gang != but]:
            self._delete_job(self.draw.choice(pods))

    def sicken_a_node(self):
        if not any(each.is_sick for each in self.site.nodes.values()):
            self.cluster.change_node(self.draw.choice(list(self.site.nodes)), is_sick=True)

    def mend_a_node(self):
        if ill := [name for name, e in self.site.nodes.items() if e.is_down or e.is_sick]:
            name = self.draw.choice(ill)
            trouble = "is_down" if self.site.nodes[name].is_down else "is_sick"
            self.cluster.change_node(name, **{trouble: False})

    def finish_a_member(self):
        self.cluster.decide()
        site = self.site
        whole = [e for e in site.running() if 2 < e.minimum <= len(site.running_members(e.gang))]
        if whole:
            self.cluster.succeed(self.draw.choice(whole))

    def edit_a_minimum(self):
        if not self.checker.finishing:  # the model's minimum then differs from the PodGroup's
            before = {each: each.minimum for each in self.site.pods.values()}
            super().edit_a_minimum()
            for gang in {each.gang for each, old in before.items() if each.minimum != old}:
                self.checker.minimum_changed(gang)

    def pass_time(self):
        super().pass_time()
        self.checker.check_promises()

    def wait_long(self):
        self.cluster.pass_time(self.draw.choice((150, 320)))
        self.checker.check_promises()

    def crash_in_mid_write(self):
        self.mend_a_node()
        self.break_a_gang()  # so that one is often left
        super().crash_in_mid_write()

    def come_to_rest(self):
        super().come_to_rest()
        self.checker.check_promises()
