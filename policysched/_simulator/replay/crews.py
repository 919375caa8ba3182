"""Which pods are at work. Those of a job work only while it has all the members that it needs."""

from collections.abc import Callable, Sequence

from policysched._engine import Engine
from policysched._simulator.replay.history import JobRecord
from policysched._simulator.replay.ledger import LivePod


class Crews:
    def __init__(self, engine: Engine, ends_at: Callable[[float, LivePod], None]) -> None:
        """`ends_at` is told when a pod will end, each time that it gets to work."""
        self._engine = engine
        self._ends_at = ends_at
        self._members: dict[JobRecord, dict[LivePod, None]] = {}  # in the order of their starts
        self._interrupted: set[JobRecord] = set()  # the jobs that have ever lost a pod
        self._to_review: dict[JobRecord, None] = {}

    def join(self, lives: Sequence[LivePod]) -> None:
        self._members.setdefault(lives[0].job, {}).update(dict.fromkeys(lives))

    def leave(self, life: LivePod) -> None:
        del self._members[life.job][life]
        if not life.job.unfinished:
            del self._members[life.job]
            self._interrupted.discard(life.job)

    def start(self, life: LivePod, now: float) -> None:
        life.phase += 1
        if life.job in self._interrupted:
            members = self._members[life.job]
            members[life] = members.pop(life)
            self._to_review[life.job] = None
        else:
            self._ends_at(life.work.resume(now), life)

    def interrupt(self, life: LivePod, now: float) -> None:
        _halt(life, now)
        self._interrupted.add(life.job)
        self._to_review[life.job] = None

    def review(self, now: float) -> None:
        for job in self._to_review:
            members = self._members.get(job, {})
            able = [e for e in members if e.started is not None and not e.pod.terminating]
            is_whole = len(able) == len(members) or (bool(able) and self._has_enough(able[0]))
            for life in able:
                if is_whole and life.work.since is None:
                    self._ends_at(life.work.resume(now), life)
                elif not is_whole and life.work.since is not None:
                    _halt(life, now)
        self._to_review.clear()

    def _has_enough(self, member: LivePod) -> bool:
        """The engine's size of a gang includes those that wait, or are on a node that is down."""
        gang = self._engine.what_if().pending(member.pod).gang
        others = self._members[member.job]
        absent = sum(each.started is None and not each.pod.terminating for each in others)
        return gang.name is None or (gang.goes_singly and gang.size - absent >= gang.min_available)


def _halt(life: LivePod, now: float) -> None:
    life.kept += life.work.halt(now)
    life.phase += 1
