"""The room that is held for waiting jobs. The model knows for whom, and not where."""

from tests.support.teams.covers import Covers
from tests.support.teams.model import Held, total


class Holds:
    def __init__(self, site, holders):
        self.site = site
        self.names = holders

    def jobs_beside(self, job):
        names = self.names() - {job[0].gang or job[0].uid}
        members = {each.gang or each.uid: each for each in self.site.waiting()}
        holders = (each for name, each in members.items() if name in names)
        return list(filter(None, map(self.site.waiting_job, holders)))

    def layout_beside(self, job):
        """Of the other holders, each in the job's own pool if it can be."""
        pools = {self.site.pool_of(n) for each in self.site.placements(job) for n in each.values()}
        layout = {}
        for holder in self.jobs_beside(job):
            choices = self.site.placements(holder)
            layout |= max(choices, key=lambda e: self.site.pools_of_gpus(e) <= pools, default={})
        return layout

    def kept_from(self, job):
        holders = (each for each in self.jobs_beside(job) if not self._is_sure_to_pass(job, each))
        ahead = [pod for each in holders for pod in each]
        counted = {
            pod: node
            for pod, node in self.layout_beside(job).items()
            if pod in ahead or pod.priority >= job[0].priority
        }
        return Held(total(ahead), counted)

    def _is_sure_to_pass(self, job, holder):
        """Wherever either would be, and whichever nominees and holders are covered before it."""
        site = self.site
        ahead = {each: each.nominated for each in site.nominees(but=job)} | self.layout_beside(job)
        for held in site.placements(holder):
            covers = Covers(site, also=held)
            beside = {pod: node for pod, node in ahead.items() if pod not in held}
            for placed in site.placements(job):
                may_evict = covers.prey(placed, is_entitled=covers.is_entitled(placed, beside))
                if covers.first_of(holder[0]) or not may_evict(holder[0]):
                    return False
        return True

    def could_pass(self, placed, other, beside=None):
        """Whether one waiting job could evict another, if that one ran, and the pods beside it."""
        covers, victim = Covers(self.site, also=other | (beside or {})), next(iter(other))
        is_entitled = Covers(self.site).is_entitled(placed)
        may_evict = covers.prey(placed, is_entitled=is_entitled)
        return may_evict(victim) and not covers.is_spared(placed, covers.first_of(victim))
