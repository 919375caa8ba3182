"""Full sites where one entitled job waits. The model fills them, so each costs few attempts."""

import dataclasses
from collections import Counter

from tests.support.teams.covers import Covers
from tests.support.teams.model import Pod, layout_of
from tests.support.teams.scene import Scene

_PUZZLES, _TRIES = 8, 12


class Puzzles(Scene):
    """The engine must start a lone pod if, and only if, the exhaustive search can."""

    holds_after = (10**6,)

    def run(self):
        for _ in range(_PUZZLES):
            is_crowd = self.draw.random() < 0.4
            self._fill(self._draw_one_of_a_crowd if is_crowd else self._draw_pods)
            if job := self._draw_entitled_job():
                self._solve(job)
        return self

    def _draw_pods(self):
        kinds = [self._draw_lone_pod] * 4 + [self._draw_gang] * 2 + [self._draw_large_pod]
        return self.draw.choice(kinds)()

    def _draw_one_of_a_crowd(self):
        """Where small pods are of one rank, a borrower may take the place of a covered one."""
        size, queue = Counter(cpu=self.draw.randint(1, 2), gpu=1), self.draw.choice(self.teams[1:])
        return [Pod(f"j{next(self._names)}", size, queue)]

    def _fill(self, draw_pods):
        site = self.site
        site.pods, site.missed = {}, []
        for _ in range(6 * len(site.nodes)):
            pods = draw_pods()
            minimum, started = pods[0].minimum, site.now - self.draw.randint(1, 100)
            if self._place(pods[:minimum], started):
                for spare in pods[minimum:]:
                    self._place([spare], started + 1)

    def _place(self, job, started):
        site, others = self.site, layout_of(self.site.bound())
        if not (layouts := [e for e in site.placements(job) if site.has_room(e, others)]):
            return False
        for pod, node in self.draw.choice(layouts).items():
            fields = {"uid": pod.name, "node": node, "created": started, "started": started}
            site.pods[pod.name] = dataclasses.replace(pod, **fields)
        return True

    def _draw_entitled_job(self):
        site = self.site
        for _ in range(_TRIES):
            pods = self._draw_pods()
            job = [dataclasses.replace(each, uid=each.name) for each in pods[: pods[0].minimum]]
            covers = Covers(dataclasses.replace(site, pods=site.pods | {e.uid: e for e in job}))
            is_entitled = any(map(covers.is_entitled, site.placements(job)))
            if is_entitled and not site.fits(job, covers.running):
                return job
        return None

    def _solve(self, job):
        cluster, before = self.cluster, self.cluster.evictions
        cluster.start_engine()
        for each in job:
            cluster.create(each)
        cluster.decide()
        if cluster.evictions == before:
            self.checker.at_rest()
        else:
            self.seen[f"2 entitled {'gang' if len(job) > 1 else 'pod'} found victims"] += 1
        self.check_marks()
        self.checker.forget_claims()
