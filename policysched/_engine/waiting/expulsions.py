"""When the jobs that `expel` rules are true of go: in the order that they became due, and paced.

A gang that is larger than the pace allows is worth several periods. It waits for all but one of
them, so that a mistaken rule can be undone before it costs a large run, and then counts for all.
"""

import math
from collections import Counter
from collections.abc import Iterator

from policysched._engine.planning.expulsions import Candidates, Expulsion, Stay
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.state.store import PodStore

_PERIOD_SECONDS = 300.0
_LOOK_SECONDS, _JOBS_A_SECOND = 1.0, 1000


class Expulsions:
    def __init__(self, store: PodStore, placer: Placer) -> None:
        self.counting: dict[str, float] = {}  # the pods that went, and until when each counts
        self.held_back: Counter[Stay] = Counter()  # pods, at the last look
        self._store = store
        self._placer = placer
        self._due_since: dict[str, float] = {}
        self._looked_at, self._seen = -math.inf, object()
        self._next_change = math.inf

    def take_due(self, *, idle: bool) -> list[Expulsion]:
        """Where the clock stands still, as in a simulation, an idle engine looks at once."""
        now = self._store.now
        if not (now >= self.next_look() or (idle and now == self._looked_at and self._is_stale())):
            return []
        self.counting = {uid: until for uid, until in self.counting.items() if until > now}
        verdicts = list(self._verdicts())
        self._due_since = {e.name: self._due_since.get(e.name, now) for e, _ in verdicts if e.stay}
        self._looked_at, self._seen = now, self._state()
        bundle, view = self._store.bundle, self._store.view
        changes = [bundle.eviction.expel.next_change(view, now, _LOOK_SECONDS)]
        self.held_back = Counter()
        for job, at in verdicts:
            if job.stay:
                self.held_back[job.stay] += len(job.pods)
                changes.append(at)
            else:
                self.counting |= {each.pod.uid: at for each in job.pods}
        if any(job.stay is Stay.PROTECTED for job, _ in verdicts):
            changes.append(bundle.eviction.protect.next_change(view, now, _LOOK_SECONDS))
        self._next_change = min(changes)
        return [job for job, _ in verdicts if not job.stay]

    def survey(self) -> list[Expulsion]:
        return [job for job, _ in self._verdicts()]

    def next_look(self) -> float:
        if not (self._store.bundle.eviction.expel.rules or self._due_since):
            return math.inf
        soonest = self._looked_at + max(_LOOK_SECONDS, len(self._due_since) / _JOBS_A_SECOND)
        return soonest if self._is_stale() else max(soonest, self._next_change)

    def _is_stale(self) -> bool:
        return bool(self._store.bundle.eviction.expel.rules) and self._seen != self._state()

    def _state(self) -> object:
        return self._store.bundle, self._store.cluster.version

    def _verdicts(self) -> Iterator[tuple[Expulsion, float]]:
        """With when to look at a job again if it stays, and until when it counts if it goes."""
        now, settings = self._store.now, self._store.settings
        found = Candidates(self._store, self._placer)
        counting = [until for until in self.counting.values() if until > now]
        most = max(settings.expel_count, int(settings.expel_share * found.running), 1)
        is_full = False
        for job in sorted(found.jobs, key=self._place_in_line):
            periods = max(len(job.pods) / most, 1)
            ready_at = self._due_since.get(job.name, now) + (periods - 1) * _PERIOD_SECONDS
            if stay := found.stay_of(job):
                yield job._replace(stay=stay), math.inf
            elif now < ready_at:
                yield job._replace(stay=Stay.PACE), ready_at
            elif is_full := is_full or (bool(counting) and len(counting) + len(job.pods) > most):
                yield job._replace(stay=Stay.PACE), min(counting)
            else:
                found.take(job)
                counting += [now + periods * _PERIOD_SECONDS] * len(job.pods)
                yield job, counting[-1]

    def _place_in_line(self, job: Expulsion) -> tuple[float, float, str]:
        """Of those that became due together, the youngest has the least to lose."""
        first = job.pods[0]
        return self._due_since.get(job.name, math.inf), -first.since, first.pod.full_name
