"""Holds each decision, and each state of rest, to the promises. It imports no product code."""

from collections import Counter

from tests.support.teams.claims import Claims
from tests.support.teams.covers import Covers
from tests.support.teams.holds import Holds
from tests.support.teams.model import CRITICAL, layout_of, without
from tests.support.teams.promises import require
from tests.support.teams.rest import check_waiting

# The most evictions of a pod that has only just been bound, as a share of all.
HASTE_CAPS = {
    "it was covered, and could be replaced only once it ran": 0.07,
    "a pod with no queue started, and so moved the shares": 0.07,
    "its nomination stood against a job that may evict it": 0.07,
    "a job that started in the same second took its cover": 0.07,
    "its start ended a reservation that had kept the preemptor out": 0.07,
    "an eviction for a third job has since made room on the preemptor's nodes": 0.07,
}


class SafetyChecker:
    """Only what holds whichever write fails."""

    def __init__(self, site, holders):
        """`holders` returns the gangs' names and the pods' UIDs for which room is being held."""
        self.site = site
        self.seen = Counter()
        self.holds = Holds(site, holders)
        self._just_bound = []  # in order
        self._once_nominated = set()
        self._reserved = set()
        self._reserved_before = {}  # by each pod that was just bound
        self._cleared_since = {}  # likewise, the nodes of later victims

    def disturb(self):
        self._just_bound.clear()
        self._reserved_before.clear()
        self._cleared_since.clear()

    def nominate(self, nominations):
        pass

    def queues_changed(self):
        pass

    def at_rest(self):
        pass

    def before_step(self):
        self._reserved = self._with_room()

    def _with_room(self):
        holders = self.holds.names()
        return {
            each
            for each in self.site.waiting()
            if (each.gang or each.uid) in holders or (each.nominated and self._still_has_room(each))
        }

    def bind(self, placed):
        site, first = self.site, next(iter(placed))
        others = layout_of(site.bound())
        assert all(site.may_use(*each) for each in placed.items()), f"{placed} is not allowed"
        assert not site.overfull_nodes(placed, others), f"{placed} overcommits a node"
        self._check_limits(placed, others)
        self._check_keeps(placed, others)
        if first.gang:
            members = layout_of(site.running_members(first.gang)) | placed
            require(6, len(members) >= first.minimum, "part of", first.gang, "is placed")
            require(6, site.is_together(members), first.gang, "is in several pools or racks")
            on_offer = {site.pool_of(name) for name, node in site.nodes.items() if node.size["gpu"]}
            self.seen["6 kept to one of several pools"] += len(on_offer) > 1 and (
                sum(each.size["gpu"] > 0 for each in members) > 1
            )
        self._just_bound += placed
        self._cleared_since |= {each: set() for each in placed}
        self._reserved_before |= dict.fromkeys(placed, self._reserved)
        self._once_nominated.update(each for each in placed if each.nominated)

    def _check_limits(self, placed, others):
        site, first = self.site, next(iter(placed))
        nominees = [each for each in site.nominees(but=placed) if _counts_against(each, first)]
        ahead = layout_of(filter(self._still_has_room, nominees))
        self.seen["1 placed beside a nominee whose room was taken"] += len(nominees) - len(ahead)
        passed = site.passed_limits(placed, others | ahead)
        require(1, not passed, placed, "passes the limits", passed)
        asked = site.charge(placed)
        for queue in site.path(first.queue):
            for key in filter(asked.get, site.queues[queue].limit):
                self.seen["1 placed under a limit"] += 1
                self.seen["1 placed under an ancestor's limit"] += queue != first.queue
                self.seen["1 placed under a limit in a pool"] += " in " in key
                self.seen["1 placed beside a nominee"] += bool(ahead)

    def _still_has_room(self, nominee):
        """A nomination ends when its room is taken, and the pod hears of that at its next turn."""
        site = self.site
        job = [e for e in site.nominees(but=()) if e is nominee or _are_siblings(e, nominee)]
        others = layout_of(site.running() + site.nominees(but=job))
        return not site.overfull_nodes(layout_of(job), others)

    def _check_keeps(self, placed, others):
        taken = self.site.taken_keeps(placed, others)
        require(1, not taken, placed, "takes kept", taken)
        kept = self.site.kept_from(next(iter(placed)), others)
        self.seen["1 placed beside kept room"] += bool(kept & self.site.charge(placed))

    def evict(self, placed, victims, causes):
        site = self.site
        covers = Covers(site)
        self._check_haste(covers, placed, victims)
        for nodes in self._cleared_since.values():
            nodes.update(each.node for each in victims)
        self._check_rights(covers, placed, victims, causes)
        self._check_covers(covers, placed, victims, causes)
        self._check_victim_gangs(victims)
        require(5, all(placed.values()), victims, "go, and", placed, "is not nominated")
        staying = without(covers.running, victims)
        require(5, not site.overfull_nodes(placed, staying), placed, "lacks room without", victims)
        passed = site.passed_limits(placed, staying) + site.taken_keeps(placed, staying)
        require(1, not passed, placed, "would pass", passed, "without", victims)
        self.seen["5 evicted for a gang"] += len(placed) > 1

    def _check_haste(self, covers, placed, victims):
        hasty = [each for each in victims if each in self._just_bound]
        if not hasty:
            self.seen["4 evicted just after a bind"] += bool(self._just_bound)
        elif all(covers.is_replaced(each, placed, victims) for each in hasty):
            self.seen["excused: it was covered, and could be replaced only once it ran"] += 1
        elif self._once_nominated.issuperset(hasty):
            self.seen["excused: its nomination stood against a job that may evict it"] += 1
        elif all(map(self._was_pushed_out, hasty)):
            self.seen["excused: a job that started in the same second took its cover"] += 1
        elif all(self._ended_a_reservation(each, next(iter(placed))) for each in hasty):
            self.seen["excused: its start ended a reservation that had kept the preemptor out"] += 1
        elif all(self._cleared_since[each] & set(placed.values()) for each in hasty):
            why = "an eviction for a third job has since made room on the preemptor's nodes"
            self.seen[f"excused: {why}"] += 1
        else:
            moved = self.site.reclaims_shares and any(not each.queue for each in self._just_bound)
            require(4, moved, hasty, "were bound and at once evicted, for", placed)
            self.seen["excused: a pod with no queue started, and so moved the shares"] += 1

    def _ended_a_reservation(self, pod, preemptor):
        """Of the preemptor's queue: one of no lower priority, or the pod's own in another pool."""
        job = self.site.waiting_job(preemptor)
        return any(
            each.priority >= preemptor.priority or (each is pod and bool(self.site.pools))
            for each in self._reserved_before[pod] - self._with_room()
            if each.queue and each.queue == preemptor.queue and each not in job
        )

    def _was_pushed_out(self, pod):
        """By one with GPUs, or by an older one, since a start is known only in whole seconds."""
        later = self._just_bound[self._just_bound.index(pod) :]
        seniors = [
            each
            for each in later
            if each.created < pod.created or (each.size["gpu"] and not pod.size["gpu"])
            if not _are_siblings(each, pod)
        ]
        covers = Covers(self.site)
        before = covers.first_of(pod, covers.walk(without(covers.running, seniors)))
        return before is not None and before != covers.first_of(pod)

    def _check_rights(self, covers, placed, victims, causes):
        site, first = self.site, next(iter(placed))
        may_evict = covers.prey(placed, is_entitled=covers.is_entitled(placed))
        for victim, cause in zip(victims, causes, strict=True):
            require(3, not site.is_protected(victim, first), victim, "is protected")
            if cause == "overrun":
                limit = victim.time_limit
                require(10, limit and site.now - victim.started >= limit, victim, "did not overrun")
            else:
                require(3, may_evict(victim), placed, "may not evict", victim)
            self.seen[f"3 victim of {cause}"] += 1
            self.seen["3 victim with no queue, for a queue"] += bool(
                first.queue and not victim.queue
            )
        spared = [each for each in covers.running if each not in victims and may_evict(each)]
        self.seen["3 protected pod spared"] += any(site.is_protected(e, first) for e in spared)
        self.seen["3 pod protected from this preemptor spared"] += any(
            first.queue and each.protected_from == first.queue for each in spared
        )
        self.seen["3 covered pod spared"] += any(
            covers.is_spared(placed, covers.first_of(each)) for each in spared
        )

    def _check_covers(self, covers, placed, victims, causes):
        first = next(iter(placed))
        if first.priority >= CRITICAL:
            self.seen["3 evicted for a critical pod"] += 1
            return
        shrunk = covers.shrunk(placed, victims)
        if "overrun" in causes:  # a queue answers for its own guests
            shrunk = [each for each in shrunk if each.queue not in self.site.path(first.queue)]
        require(3, not shrunk, victims, "go for", placed, "and these shrink:", shrunk)
        self.seen["3 no cover shrank"] += 1
        own = covers.first_of(first, covers.walk(without(covers.running, victims) | placed))
        if own:
            self.seen[f"3 evicted for the cover of {own.kind}"] += 1
        for victim in filter(covers.first_of, victims):
            is_replaced = covers.is_replaced(victim, placed, victims)
            self.seen[f"3 covered victim {'was replaced' if is_replaced else 'yielded'}"] += 1

    def _check_victim_gangs(self, victims):
        for gang in {each.gang for each in victims} - {None}:
            left = [each for each in self.site.running_members(gang) if each not in victims]
            require(6, not left or len(left) >= left[0].minimum, gang, "is left with", left)
            self.seen["6 lost spare members" if left else "6 went whole"] += 1


def _are_siblings(one, other):
    return one.gang is not None and one.gang == other.gang


def _counts_against(nominee, pod):
    """Two nominees were each counted when the later one was nominated."""
    is_rival = nominee.queue == pod.queue and not _are_siblings(nominee, pod)
    return is_rival and nominee.priority >= pod.priority and not pod.nominated


class Checker(SafetyChecker):
    """Also that nothing is evicted in vain, and that no job waits in vain."""

    def __init__(self, site, holders):
        super().__init__(site, holders)
        self._claims = Claims(site, self.holds, self.seen)

    def bind(self, placed):
        super().bind(placed)
        self._claims.bind(placed)

    def nominate(self, nominations):
        self._claims.nominate(nominations)

    def forget_claims(self):
        self._claims = Claims(self.site, self.holds, self.seen)

    def queues_changed(self):
        self._claims.excuse_all("the queues changed")

    def evict(self, placed, victims, causes):
        super().evict(placed, victims, causes)
        self._check_need(placed, victims)
        self._claims.open(placed)

    def _check_need(self, placed, victims):
        """Every other nomination and hold is taken to stand, which can only excuse a victim."""
        site, job = self.site, list(placed)
        others = without(layout_of(site.running() + site.nominees(but=job)), victims)
        leaving = layout_of(site.leaving())
        # A pod with no queue goes by priority alone, also in whose departure it awaits.
        unawaited = {
            pod: node
            for pod, node in leaving.items()
            if not job[0].queue and pod.priority >= job[0].priority
        }
        held = self.holds.kept_from(job)
        everyone = others | unawaited | layout_of(victims)
        require(5, not site.fits(job, everyone, held), job, "needs none of", victims)
        self.seen["5 evicted while others left"] += bool(leaving)
        # A gang with no queue spares nobody on account of earlier victims.
        others |= leaving if not job[0].queue and len(job) > 1 else unawaited
        pools = site.pools_of_gpus(placed)
        for spared in self._ways_to_spare(victims):
            for each in site.placements(job):
                fits = site.has_room(each, others | layout_of(spared), held)
                require(5, not fits or site.pools_of_gpus(each) != pools, job, "can spare", spared)
        self.seen["5 several victims"] += len(victims) > 1

    def _ways_to_spare(self, victims):
        for victim in victims:
            members = self.site.running_members(victim.gang) if victim.gang else []
            if members and set(members) <= set(victims):
                yield members[: victim.minimum]
            else:
                yield [victim]

    def at_rest(self):
        self._claims.close_all()
        check_waiting(self.site, self.holds, self.seen)
