"""Holds moves, expulsions and broken gangs to their promises. It imports no product code."""

import dataclasses
import math
from contextlib import contextmanager

from tests.support.teams.checker import SafetyChecker
from tests.support.teams.model import layout_of, total, without
from tests.support.teams.promises import require

_HOUR, _PERIOD, _REFUSAL = 3600, 300, 30
_SLACK = 15  # for back-offs, and for the scene's steps of time


@dataclasses.dataclass(eq=False)
class _Promise:
    """Pods that are to start, or whose replacements are."""

    what: str
    layout: dict
    awaited: set  # the victims of its eviction
    is_anywhere: bool = False
    excuse: str | None = None


def _job_of(pod):
    return pod.gang or pod.name


class UpheavalChecker(SafetyChecker):
    def __init__(self, site, holders):
        super().__init__(site, holders)
        self.terms = None  # the scene's
        self.finishing = set()
        self._promises = []
        self._moved_at, self._refused_at = {}, {}
        self._kept = {}  # a gang may keep the room of a member whose bind has failed
        self._expelled = {}  # pods, with until when each counts
        self._whole_at, self._met = {}, {}  # by gang: when it last had its minimum, and that

    # What happens.

    def before_step(self):
        super().before_step()
        self._watch_gangs()

    def _watch_gangs(self):
        for gang, one in {e.gang: e for e in self.site.pods.values() if e.gang}.items():
            if len(self.site.running_members(gang)) >= one.minimum:
                self._whole_at[gang], self._met[gang] = self.site.now, one.minimum

    def node_changed(self, name):
        if self.site.nodes[name].is_down or self.site.nodes[name].is_sick:
            self._excuse("its node failed", lambda each: name in each.layout.values())
        if any(each.keep for each in self.site.queues.values()) or self.site.reclaims_shares:
            self._excuse("the queues changed")

    def queues_changed(self):
        self._excuse("the queues changed")

    def minimum_changed(self, gang):
        self._excuse("its minimum changed", lambda e: gang in {pod.gang for pod in e.layout})

    def write_failed(self, pod):
        self._kept[pod] = pod.node or self._kept.get(pod)
        self._excuse("a write failed", lambda e: _job_of(pod) in map(_job_of, e.layout))

    def lost(self, pod):
        self._watch_gangs()
        self._moved_at.pop(pod, None)
        self._excuse("its node failed", lambda e: _job_of(pod) in map(_job_of, e.layout))

    def spared(self, pod):
        self._expelled.pop(pod, None)
        self._moved_at.pop(pod, None)
        self._excuse("a write failed", lambda each: pod in each.awaited)
        self._promises = [e for e in self._promises if pod not in e.layout]

    def refused(self, pod):
        self._refused_at[pod] = self.site.now

    def crashed(self, unwritten):
        """A move is known only from its victim's mark, or from the Binding of its replacement."""
        self._refused_at.clear()
        for each in unwritten:
            self.write_failed(each)
            if each.gone_at is not None:
                self.spared(each)
        written = set(self.site.running()) - unwritten
        self._moved_at = {pod: at for pod, at in self._moved_at.items() if pod in written}
        marked = set(self.site.terminating())
        self._excuse("a new leader came after its victims had gone", lambda e: e.awaited - marked)

    def replaced(self, victim, pod):
        if victim in self._moved_at:
            self._moved_at[pod] = self._moved_at.pop(victim)
        for each in self._promises:
            if victim in each.layout:
                each.layout[pod] = each.layout.pop(victim)

    # Decisions.

    def bind(self, placed):
        super().bind(placed)
        self._note_rival(placed)
        job = _job_of(next(iter(placed)))
        for each in [e for e in self._promises if job in map(_job_of, e.layout)]:
            if each.is_anywhere or set(placed.values()) <= set(each.layout.values()):
                self.seen[f"12 {each.what} started"] += 1
                self._promises.remove(each)
            else:
                self._break(each, f"starts on {placed}")

    def nominate(self, nominations):
        for pod, node in nominations.items():
            if node and (job := self.site.waiting_job(pod, nominations)):
                nodes = ((each, nominations.get(each, each.nominated)) for each in job)
                placed = {each: own for each, own in nodes if own}
                if len(placed) >= min(len(job), pod.minimum):  # spare members get no node
                    self._note_rival(placed)

    def evict(self, placed, victims, causes):
        stranded = [e for e, cause in zip(victims, causes, strict=True) if cause == "broken"]
        for gang in {each.gang for each in stranded}:
            self._check_broken(gang, stranded)
            self.seen["14 stranded gang gave way"] += 1
        others = {e: cause for e, cause in zip(victims, causes, strict=True) if cause != "broken"}
        with self._as_if_leaving(stranded):
            if others:
                super().evict(placed, list(others), list(others.values()))
            else:
                self._check_room(placed, [])

    def restart(self, placed, victims, causes, destinations):
        site, gang = self.site, next(iter(placed)).gang
        own = [each for each in victims if each.gang == gang]
        self._check_broken(gang, own)
        require(14, all(each.has_controller for each in own), own, "would never come back")
        whole = placed | _stand_ins(destinations)
        require(14, len(whole) >= own[0].minimum and site.is_together(whole), whole, "is no gang")
        self._check_room(whole, victims)
        for each, cause in zip(victims, causes, strict=True):
            require(3, each in own or not site.is_protected(each, own[0]), each, "is protected")
            if cause == "broken":
                self._check_broken(each.gang, victims)
        self._check_victim_gangs(victims)
        self._note_rival(whole)
        self._promise(_Promise("restarted gang", placed | destinations, set(victims)))
        self.seen["14 restarted"] += 1
        self.seen["14 restarted by evicting others"] += len(own) < len(victims)

    def move(self, placed, victims, destinations):
        site, first = self.site, next(iter(placed))
        require(12, self.terms.has_movable, victims, "move without the rule")
        require(12, set(destinations) == set(victims), victims, "have only", destinations)
        require(12, total(victims)["gpu"] <= total(placed)["gpu"], victims, "restart too many GPUs")
        require(
            12,
            not site.fits(list(placed), self._in_the_way(placed), self._held(placed)),
            placed,
            "needs no move",
        )
        for each in victims:
            require(12, each.is_movable and each.has_controller, each, "is not movable")
            require(12, not site.is_protected(each, first), each, "is protected")
            require(12, site.now >= self._moved_at.get(each, -_HOUR) + _HOUR, each, "moves again")
            require(12, each.gang not in self.finishing, each, "is finishing")
            pools = site.pool_of(each.node), site.pool_of(destinations[each])
            require(12, pools[0] == pools[1] or not each.size["gpu"], each, "leaves its pool")
            members = site.running_members(each.gang) if each.gang else [each]
            require(6, set(members) <= set(victims), "part of", each.gang, "is moved")
            require(6, len(members) >= each.minimum, each.gang, "is broken, and is moved")
            require(6, site.is_together({e: destinations[e] for e in members}), members, "part")
        self._check_budget(victims)
        jobs = {_job_of(each): {} for each in victims}
        for each, node in destinations.items():
            jobs[_job_of(each)][each] = node
        self._check_room(placed, victims, beside=_stand_ins(destinations))
        for layout in jobs.values():
            self._check_room(_stand_ins(layout), victims, beside={}, keeps=False)
            self._promise(_Promise("moved job", layout, set(layout)))
        self._note_rival(placed)
        self._promise(_Promise("job that others moved for", dict(placed), set(victims), True))
        staying = [each for each in site.running() if each not in victims and each.is_movable]
        self.seen["12 moved"] += 1
        self.seen["12 gang moved"] += any(each.gang for each in victims)
        self.seen["12 resting pod stayed"] += any(each in self._moved_at for each in staying)
        self.seen["12 protected pod stayed"] += any(site.is_protected(e, first) for e in staying)
        self._moved_at |= dict.fromkeys(victims, site.now)

    def expel(self, victims):
        site, terms = self.site, self.terms
        require(13, any(map(self._is_due, victims)), "no rule is true of", victims)
        require(13, not any(map(self._is_protected, victims)), victims, "are protected")
        require(13, len(set(map(_job_of, victims))) == 1, victims, "are several jobs")
        self._check_victim_gangs(victims)
        self._check_budget(victims)
        counting = sum(until > site.now for until in self._expelled.values())
        most = max(terms.expel_count, len(site.running()) // 10)
        require(13, not counting or counting + len(victims) <= most, victims, "pass the pace")
        until = site.now + _PERIOD * max(len(victims) / most, 1)
        self._expelled |= dict.fromkeys(victims, until)
        self.seen["13 expelled"] += 1
        self.seen["13 gang expelled"] += len(victims) > 1
        self.seen["13 the pace was full"] += counting + len(victims) >= most and any(
            self._is_due(each) for each in site.running() if each not in victims
        )

    def release(self, members):
        require(6, len(members) < members[0].minimum, members, "are enough, and are released")
        self._check_victim_gangs(members)

    def _check_budget(self, victims):
        site = self.site
        for each in victims:
            is_rested = site.now >= self._refused_at.get(each, -math.inf) + _REFUSAL
            require(13, is_rested, each, "is asked for again at once")
            self.seen["13 asked again after a refusal"] += each in self._refused_at
        if budgeted := sum(each.is_budgeted for each in victims):
            disrupted = budgeted + sum(each.is_budgeted for each in site.leaving())
            require(13, disrupted <= self.terms.most_disrupted, victims, "overdraw their budget")
            self.seen["13 within a budget"] += 1

    def _check_room(self, placed, victims, beside=None, keeps=True):
        site = self.site
        others = without(layout_of(site.running()), victims) | (beside or {})
        require(5, all(site.may_use(*each) for each in placed.items()), placed, "is not allowed")
        require(5, not site.overfull_nodes(placed, others), placed, "lacks room without", victims)
        passed = site.passed_limits(placed, others)
        require(1, not (passed or (keeps and site.taken_keeps(placed, others))), placed, "passes")

    def _check_broken(self, gang, victims):
        members = self.site.running_members(gang)
        require(14, len(members) < members[0].minimum, gang, "is not broken")
        require(6, set(members) <= set(victims), "part of", gang, "goes")
        require(14, gang not in self.finishing, gang, "is finishing")
        require(14, not any(map(self._is_protected, members)), gang, "is protected")
        require(14, self._broken_for(gang) >= self.terms.release_after, gang, "had no time")

    def _broken_for(self, gang):
        return self.site.now - self._whole_at[gang]

    def _is_due(self, pod):
        is_old = self.site.now - pod.started > (pod.expelled_after or math.inf)
        return is_old or self.site.nodes[pod.node].is_sick

    def _is_protected(self, pod):
        return self.site.now - pod.started < pod.protected_for

    def _in_the_way(self, job):
        site = self.site
        promised = (e.layout for e in self._promises if not e.layout.keys() & set(job))
        kept = {e: self._kept[e] for e in site.waiting() if e.gang and self._kept.get(e)}
        others = without(kept, job) | layout_of(site.bound() + site.nominees(but=job))
        return others | {pod: node for each in promised for pod, node in _stand_ins(each).items()}

    def _held(self, job):
        return self.holds.kept_from(list(job))

    @contextmanager
    def _as_if_leaving(self, pods):
        for each in pods:
            each.gone_at = self.site.now
        yield
        for each in pods:
            each.gone_at = None

    # Promises.

    def _promise(self, new):
        for each in [e for e in self._promises if e.layout.keys() & new.layout.keys()]:
            self._break(each, "evicts again")
        self._promises.append(new)
        self.seen["12 promised"] += 1

    def _excuse(self, why, concerns=lambda _: True):
        for each in filter(concerns, self._promises):
            each.excuse = each.excuse or why

    def _note_rival(self, placed):
        site, rival = self.site, next(iter(placed))
        for each in self._promises:
            first = next(iter(each.layout))
            if each.excuse or _job_of(first) == _job_of(rival):
                continue
            is_near = set(placed.values()) & set(each.layout.values())
            is_capped = any(
                site.queues[name].limit
                for name in {*site.path(first.queue)} & {*site.path(rival.queue)}
            ) or any(queue.keep for queue in site.queues.values())
            if (is_near or is_capped) and self._outranks(placed, each.layout):
                each.excuse = "its room went to a job that outranks it"

    def _outranks(self, placed, layout):
        rival, first = next(iter(placed)), next(iter(layout))
        if rival.queue == first.queue:
            return rival.priority > first.priority
        return self.holds.could_pass(placed, _stand_ins(layout))

    def _break(self, promise, how):
        self._promises.remove(promise)
        require(12, promise.excuse, "the", promise.what, promise.layout, how)
        self.seen[f"excused: {promise.excuse}"] += 1

    def check_promises(self):
        """Once all is written. A job starts soon after the pods on its nodes have gone."""
        site = self.site
        jobs = set(map(_job_of, site.pods.values()))
        for each in list(self._promises):
            ends = [pod.gone_at for pod in each.awaited if pod.gone_at is not None]
            if _job_of(next(iter(each.layout))) not in jobs:
                self._promises.remove(each)  # its user has deleted it
            elif site.now > max(ends, default=0) + _SLACK and not site.leaving():
                for holder in self.holds.jobs_beside(list(each.layout)):
                    for held in site.placements(holder):
                        self._note_rival(held)
                self._break(each, "never starts")

    # Rest.

    def due_to_go(self):
        return [each for each in self.site.running() if self._is_due(each) and not self._stay(each)]

    def check_rest(self):
        """After a long calm, which outlasts `release_after`, the pace and every refusal."""
        site = self.site
        self.seen.update(map(self._stay, filter(self._is_due, site.running())))
        for job in site.waiting_jobs():
            survivors = site.running_members(job[0].gang) if job[0].gang else []
            if 0 < len(survivors) < job[0].minimum:
                self._check_idle(survivors, job)

    def _stay(self, pod):
        site = self.site
        members = site.running_members(pod.gang) if pod.gang else [pod]
        is_spare = sum(not self._is_due(each) for each in members) >= pod.minimum
        going = [pod] if is_spare or pod.minimum == 1 else members
        if any(map(self._is_protected, going)):
            return "13 protection kept a pod"
        is_too_large = sum(each.is_budgeted for each in going) > self.terms.most_disrupted
        return "13 a budget kept a pod" if is_too_large else None

    def _check_idle(self, survivors, replacements):
        site, gang = self.site, survivors[0].gang
        if gang in self.finishing or any(map(self._is_protected, survivors)):
            self.seen["14 finishing or protected gang was left alone"] += 1
            return
        if len(survivors) >= self._met[gang]:
            self.seen["14 gang that had only grown was left alone"] += 1
            return
        with self._as_if_leaving(survivors):
            others = layout_of(site.running())
            whole = [*_stand_ins(layout_of(survivors)), *replacements]
            jobs = [whole] * survivors[0].has_controller
            for job in jobs + [e for e in site.waiting_jobs() if e[0].gang != gang]:
                fits = site.fits(job, others, self._held(job))
                is_new = job is whole or not site.fits(job, others | layout_of(survivors))
                require(14, not (fits and is_new), survivors, "idle, though", job, "could start")
        self.seen["14 broken gang had no use for its room, nor had others"] += 1


def _stand_ins(layout):
    """The same room, for pods that have yet to start."""
    fresh = {"node": None, "started": None, "gone_at": None}
    return {dataclasses.replace(e, uid=f"+{e.uid}", **fresh): node for e, node in layout.items()}
