"""Holds each decision, and each state of rest, to the invariants. It imports no product code."""

from collections import Counter
from dataclasses import dataclass

from tests.support.teams.model import total


class InvariantError(AssertionError):
    def __init__(self, invariant, what):
        super().__init__(f"invariant {invariant}: {what}")


def require(invariant, holds, *what):
    if not holds:
        raise InvariantError(invariant, " ".join(map(str, what)))


@dataclass
class Claim:
    """A job for which pods were evicted, until it starts."""

    job: list
    excuse: str | None = None


class Checker:
    def __init__(self, site, holders):
        """`holders` returns the gangs' names and the pods' UIDs for which room is being held."""
        self.site = site
        self.seen = Counter()
        self._holders = holders
        self._claims = {}

    def bind(self, placements):
        self._check_placements(placements)
        job = list(placements)
        self._note_rival(job, set(placements.values()))
        for key in {job[0].uid, job[0].gang} & self._claims.keys():
            del self._claims[key]
            self.seen["5 got its room"] += 1

    def _check_placements(self, placements):
        site, job = self.site, list(placements)
        first = job[0]
        free = site.free(site.bound())
        for pod, node in placements.items():
            free[node].subtract(pod.size)
            assert min(free[node].values()) >= 0, f"{node} is overcommitted"
        if first.queue and site.queues[first.queue].limit:
            ahead = [each for each in site.nominees(but=job) if self._counts_against(each, first)]
            require(1, site.is_within_limit(job, site.bound() + ahead), job, "passes its limit")
            self.seen["1 placed under a limit"] += 1
            self.seen["1 placed beside a nominee"] += bool(ahead)
        if first.gang:
            size = len(site.running_members(first.gang)) + len(job)
            require(7, size >= first.minimum, "part of", first.gang, "is placed")

    def _counts_against(self, nominee, pod):
        """Two nominees were each counted when the later one was nominated."""
        is_rival = nominee.queue == pod.queue and not (pod.gang and nominee.gang == pod.gang)
        return is_rival and nominee.priority >= pod.priority and not pod.nominated

    def nominate(self, nominations):
        for pod, node in nominations.items():
            if node and (job := self.site.waiting_job(pod)):
                self._note_rival(job, {node})
            elif not node:  # a hold is announced to nobody, but counts towards its queue
                for holder in self._holding_jobs([pod]):
                    is_within_limit = self.site.is_within_limit([pod], self.site.bound() + holder)
                    if not (is_within_limit and self.site.fits_guarantee([pod, *holder])):
                        self._note_rival(holder, set())
                for claim in self._claims.values():
                    if pod in claim.job:
                        self._note_holders(claim)

    def evict(self, preemptor, victims, causes):
        job = self.site.waiting_job(preemptor)
        staying = self._check_victims(job, victims, causes)
        self._check_need(job, victims, staying)
        key = preemptor.gang if len(job) > 1 else preemptor.uid
        if earlier := self._claims.get(key):
            self._note_holders(earlier)
            self._lose(earlier, "evicts again")
        self._claims[key] = Claim(job)

    def _check_victims(self, job, victims, causes):
        """Returns the running pods that stay."""
        require(5, job, victims, "go for a gang that is not complete")
        self._check_rights(job, victims, causes)
        self._check_victim_gangs(victims)
        staying = [each for each in self.site.running() if each not in victims]
        require(5, self.site.fits(job, staying), job, "does not fit without", victims)
        self.seen["5 evicted for a gang"] += len(job) > 1
        return staying

    def _check_rights(self, job, victims, causes):
        site, borrowers = self.site, self.site.borrowers()
        for victim, cause in zip(victims, causes, strict=True):
            require(3, not site.is_protected(victim), victim, "is protected")
            borrows = victim in borrowers
            if cause == "overrun":
                limit = victim.time_limit
                require(11, limit and site.now - victim.started >= limit, victim, "did not overrun")
                is_allowed = borrows or victim.queue in (None, job[0].queue) or not job[0].queue
            elif cause == "limit":
                is_allowed = victim.queue == job[0].queue and victim.priority < job[0].priority
            else:
                is_allowed = site.may_evict(job, victim, borrows)
            require(3, is_allowed, job, "may not evict", victim, "borrowing:", borrows)
            self.seen[f"3 victim of {cause}"] += 1
        spared = [each for each in site.running() if each not in victims]
        self.seen["3 protected pod spared"] += any(
            site.is_protected(each) and site.may_evict(job, each, each in borrowers)
            for each in spared
        )
        self.seen["3 guaranteed pod spared"] += bool(job[0].queue) and any(
            each.queue not in (None, job[0].queue)
            and each not in borrowers
            and each.priority < job[0].priority
            for each in spared
        )

    def _check_victim_gangs(self, victims):
        for gang in {each.gang for each in victims} - {None}:
            left = [each for each in self.site.running_members(gang) if each not in victims]
            require(7, not left or len(left) >= left[0].minimum, gang, "is left with", left)
            self.seen["7 lost spare members" if left else "7 went whole"] += 1

    def _check_need(self, job, victims, staying):
        """Every other nomination and hold is taken to stand, which can only excuse a victim."""
        site = self.site
        others = staying + site.nominees(but=job)
        if job[0].queue is None:  # it goes by priority alone, also in whose departure it awaits
            others += [each for each in site.leaving() if each.priority >= job[0].priority]
        held = self._held_from(job)
        require(6, not site.fits(job, others + victims, held), job, "needs none of", victims)
        self.seen["6 evicted while others left"] += bool(site.leaving())
        if job[0].queue is None and len(job) > 1:  # it spares nobody on account of earlier victims
            others = staying + site.nominees(but=job) + site.leaving()
        for spared in self._ways_to_spare(victims):
            require(6, not site.fits(job, others + spared, held), job, "does not need", spared)
        self.seen["6 several victims"] += len(victims) > 1

    def _ways_to_spare(self, victims):
        for victim in victims:
            members = self.site.running_members(victim.gang) if victim.gang else []
            if members and set(members) <= set(victims):
                yield members[: victim.minimum]
            else:
                yield [victim]

    def _holding_jobs(self, job):
        names = self._holders() - {job[0].gang or job[0].uid}
        members = {each.gang or each.uid: each for each in self.site.waiting()}
        holders = (each for name, each in members.items() if name in names)
        return list(filter(None, map(self.site.waiting_job, holders)))

    def _held_from(self, job):
        """The most that holds can keep from the job on any one node."""
        return total(
            each
            for holder in self._holding_jobs(job)
            if not self._passes_hold(job, holder)
            for each in holder
        )

    def _passes_hold(self, job, holder):
        """Its queue's nominees use up the guarantee before it does."""
        due = [each for each in self.site.nominees(but=job) if each.queue == job[0].queue]
        has_right = job[0].priority > holder[0].priority or self.site.fits_guarantee(job + due)
        return has_right and self._outranks(job, holder)

    def _outranks(self, job, other, beside=()):
        """Whether the job could evict the other, if that one ran, and the pods beside it."""
        borrowers = self.site.borrowers(also=[*other, *beside])
        return self.site.may_evict(job, other[0], other[0] in borrowers)

    # Whether a preemptor gets its room.

    def _note_rival(self, job, nodes):
        for claim in self._claims.values():
            first = claim.job[0]
            if first in job or (first.gang and first.gang == job[0].gang):
                continue
            is_on_its_nodes = nodes & {each.nominated for each in claim.job}
            # A hold, like a nomination, uses up its queue's guarantee.
            holders = [each for holder in self._holding_jobs(claim.job) for each in holder]
            nominees = self.site.nominees(but=claim.job + job)
            nominees += [each for each in holders if each not in job + nominees]
            if is_on_its_nodes and self._outranks(job, claim.job, beside=nominees):
                claim.excuse = "its room went to a job that could evict it"
            elif first.queue and first.queue == job[0].queue and job[0].priority > first.priority:
                claim.excuse = "more urgent work of its queue came first"

    def _note_holders(self, claim):
        if any(self._outranks(holder, claim.job) for holder in self._holding_jobs(claim.job)):
            claim.excuse = "room is held for a gang that could evict it"

    def excuse_claims(self, why):
        for claim in self._claims.values():
            claim.excuse = why

    def _lose(self, claim, how):
        if any(each.uid not in self.site.pods for each in claim.job):
            claim.excuse = "it was deleted"
        require(5, claim.excuse, claim.job, how)
        self.seen[f"excused: {claim.excuse}"] += 1

    def at_rest(self):
        site = self.site
        for claim in self._claims.values():
            self._lose(claim, "never got its room")
        self._claims.clear()
        running, borrowers = site.running(), site.borrowers()
        lasting = [each for each in running if each not in self._reclaimable(borrowers)]
        for job in site.waiting_jobs():
            held = self._held_from(job)
            require(8, not site.fits(job, running, held), job, "fits free room")
            is_held = site.fits(job, running)
            self.seen["excused: the free room is held" if is_held else "8 waits"] += 1
            if site.fits_guarantee(job) and not self._is_spare_of_a_borrower(job, borrowers):
                require(2, not site.fits(job, lasting, held), job, "could reclaim")
                is_held = site.fits(job, lasting)
                self.seen["excused: the borrowed room is held" if is_held else "2 waits"] += 1

    def _is_spare_of_a_borrower(self, job, borrowers):
        return job[0].gang and set(self.site.running_members(job[0].gang)[:1]) & borrowers

    def _reclaimable(self, borrowers):
        """A gang with a protected member keeps its minimum."""
        site = self.site
        found = {each for each in borrowers if not site.is_protected(each)}
        for gang in {each.gang for each in found} - {None}:
            members = site.running_members(gang)
            if not found.issuperset(members):
                members.sort(key=found.__contains__)
                found -= set(members[: members[0].minimum])
        return found
