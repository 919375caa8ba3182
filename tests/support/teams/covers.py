"""Which jobs each guarantee and each fair share covers, and so who may evict whom."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.teams.model import CRITICAL, layout_of, seniority, without
from tests.support.teams.shares import fair_shares

_UNCOVERED = (2, 0)
_ROUNDING = 1e-9  # of a share


class Cover(NamedTuple):
    """They sort in the order in which they are worked out."""

    is_share: bool
    height: int
    queue: str

    @property
    def kind(self):
        return "a share" if self.is_share else "a department" if self.height else "a team"

    def yields_to(self, other, site):
        """Whether a job that joins the other first may shrink this one at will."""
        if self.is_share != other.is_share:
            return self.is_share
        return self.queue in site.path(other.queue)[1:]


class Place(NamedTuple):
    """A job's place in a cover. A lower rank is covered first."""

    pods: tuple
    rank: tuple
    charge: Counter


def jobs_of(pods):
    """Pairs of a job and, for a spare member, its gang's minimum."""
    groups = defaultdict(list)
    for each in sorted(pods, key=seniority):
        groups[each.gang or each.uid].append(each)
    for members in groups.values():
        core = tuple(members[: members[0].minimum])
        yield core, None
        yield from (((each,), core) for each in members[len(core) :])


def can_take(amounts, used, charge):
    pools = [key for key in charge if key.startswith("gpu in ") and charge[key]]
    if charge["gpu"] and "gpu" not in amounts and not (pools and amounts.keys() >= set(pools)):
        return False
    return any(charge[key] for key in amounts) and all(
        used[key] + charge[key] <= most + _ROUNDING for key, most in amounts.items()
    )


class Covers:
    """The covers of the site as it is now. Make another once it has changed."""

    def __init__(self, site, also=None):
        """`also` is the layout of waiting pods that are taken to run."""
        self.site = site
        self.amounts = {
            Cover(False, site.height(name), name): site.guarantee(name) for name in site.queues
        }
        if site.reclaims_shares:
            shares = [each for each in fair_shares(site).items() if site.queues[each[0]].weight]
            self.amounts |= {Cover(True, site.height(name), name): each for name, each in shares}
        self.running = layout_of(site.running()) | (also or {})
        self.now = self.walk(self.running)

    def walk(self, layout):
        """The places in each cover, were these pods to run."""
        site, first, result = self.site, {}, {}
        jobs = [
            (pods, core, site.path(pods[0].queue), site.charge({p: layout[p] for p in pods}))
            for pods, core in jobs_of(each for each in layout if each.queue)
        ]
        for cover in sorted(self.amounts):
            line = []
            for pods, core, path, charge in jobs:
                if cover.queue in path:
                    priority = min(each.priority for each in pods)
                    rank = first.get(pods, _UNCOVERED), bool(core), not charge["gpu"], -priority
                    line.append((Place(pods, rank, charge), core))
            line.sort(key=lambda each: (each[0].rank, seniority(each[0].pods[0])))
            used, result[cover] = Counter(), []
            for place, core in line:
                if (not core or core in first) and can_take(
                    self.amounts[cover], used, place.charge
                ):
                    used.update(place.charge)
                    result[cover].append(place)
                    first.setdefault(place.pods, cover[:2])
        return result

    def first_of(self, pod, walked=None):
        """The first cover that has the pod, or None."""
        walked = self.now if walked is None else walked
        return next((cover for cover, places in walked.items() if _place_of(pod, places)), None)

    def is_entitled(self, placed, beside=None):
        """`beside` is the layout of waiting pods that are taken to be covered already."""
        pod = next(iter(placed))
        for cover, places in self.walk(self.running | placed).items():
            if own := _place_of(pod, places):
                used = self.site.charge(beside or {}, cover.queue)
                for each in self.now[cover]:
                    gives_way = (
                        own.charge["gpu"] and not each.charge["gpu"] and each.rank > own.rank
                    )
                    if not gives_way and each.pods[0] not in own.pods:
                        used.update(each.charge)
                if can_take(self.amounts[cover], used, own.charge):
                    return True
        return False

    def shrunk(self, placed, victims):
        """The covers that shrink, other than in the ways that a cover which the job joins allows.

        It need not be its first: within their department's guarantee, teams still have shares.
        """
        pod = next(iter(placed))
        after = self.walk(without(self.running, victims) | placed)
        joined = [cover for cover, places in after.items() if _place_of(pod, places)]
        return min((self._shrunk_for(own, placed, after) for own in joined or [None]), key=len)

    def _shrunk_for(self, own, placed, after):
        pod, found = next(iter(placed)), []
        # A broken gang may outgrow a cover as it becomes whole, which is no victim's loss.
        is_repair = pod.gang and 0 < len(self.site.running_members(pod.gang)) < pod.minimum
        for cover, places in (self.walk(self.running | placed) if is_repair else self.now).items():
            if cover == own:
                floor = _place_of(pod, after[own]).rank
                has_grown = is_repair or self._has_less(own, places, after[own], floor)
                if self._has_less(own, after[own], places, floor) or not has_grown:
                    found.append(own)
            elif self._has_less(cover, after[cover], places):
                found.append(cover)
        return [each for each in found if not (own and each.yields_to(own, self.site))]

    def _has_less(self, cover, these, those, floor=None):
        """Of some resource, at some rank or above. Ranks below the floor are left out."""

        def amount(places, rank, key):
            return sum(each.charge[key] for each in places if each.rank <= rank)

        return any(
            amount(these, rank, key) < amount(those, rank, key)
            for rank in {each.rank for each in those if floor is None or each.rank <= floor}
            for key in self.amounts[cover]
        )

    def prey(self, placed, *, is_entitled):
        """A test of whether the job may evict a pod, so long as no cover shrinks."""
        pod = next(iter(placed))
        is_covered = self.first_of(pod, self.walk(self.running | placed)) is not None

        def may_evict(victim):
            is_lower = victim.priority < pod.priority
            if pod.priority >= CRITICAL or victim.priority >= CRITICAL or victim.queue == pod.queue:
                return is_lower
            if victim.queue:
                return is_lower or is_entitled
            holds_gpus = victim.size["gpu"] > 0 and victim.priority <= pod.priority
            return (is_lower and is_covered) or (is_entitled and holds_gpus)

        return may_evict

    def is_replaced(self, victim, placed, victims):
        """Whether it is covered, and may go only since other jobs take its place."""
        cover, pod = self.first_of(victim), next(iter(placed))
        after = self.walk(without(self.running, victims) | placed)
        if cover and cover == self.first_of(pod, after):
            return _place_of(victim, self.now[cover]).rank <= _place_of(pod, after[cover]).rank
        return self.is_spared(placed, cover)

    def is_spared(self, placed, cover):
        """Whether the job has to leave as it is a first cover, which may be None."""
        pod = next(iter(placed))
        if cover is None or pod.priority >= CRITICAL:
            return False
        own = self.first_of(pod, self.walk(self.running | placed))
        return not (own and (cover == own or cover.yields_to(own, self.site)))


def _place_of(pod, places):
    return next((each for each in places if pod in each.pods), None)
