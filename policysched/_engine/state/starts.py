"""Gangs whose first binds have gone out, until they have their minimum on nodes.

If a member's bind keeps failing, the others hold their nodes and do no work. Such a gang is
released in the end. One that did reach its minimum and then lost a member is for `breaks.py`.

To tell the two apart after a restart, each bind until then carries a note of who the members were.
A pod is never unbound, so if they are all still there and too few are bound, the gang never ran.
"""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice

from policysched._engine.decisions import Placement, Reason, Release
from policysched._engine.heap import Timers
from policysched._engine.state.gangs.gang import Gang
from policysched._engine.state.pod_states import PodState
from policysched._engine.state.store import PodStore
from policysched._model import Cluster, Pod

START_ANNOTATION = "policysched.io/gang-start"
_NOTE = re.compile(r"v1 at=(\d{1,12}) minimum=(\d{1,9}) members=(\d{1,9}) digest=(\w+)", re.ASCII)
_MOST_CHOICES = 256
_RETRY_SECONDS = 60.0  # for a release whose deletions were refused


@dataclass(slots=True)
class _Start:
    at: float
    minimum: int
    bound: set[str] = field(default_factory=set)  # the members that have ever had a node
    failure: str = ""  # of the latest bind that failed


class Starts:
    def __init__(self, store: PodStore, cluster: Cluster, release_after: float) -> None:
        self._store = store
        self._cluster = cluster
        self._release_after = release_after or math.inf
        self._starts: dict[str, _Start] = {}
        self._running: set[str] = set()
        self._timers: Timers[str] = Timers()

    def begin(self, gang: Gang, minimum: int) -> dict[str, str]:
        """For members that are about to be bound together: the note for their binds, if any."""
        if gang.succeeded or gang.name in self._running:
            return {}
        if not gang.placed:
            self._starts[gang.name] = _Start(self._store.now, minimum)
        if (start := self._starts.get(gang.name)) is None:
            return {}
        members = [*gang.placed, *gang.waiting]
        note = f"v1 at={start.at:.0f} minimum={start.minimum} members={len(members)}"
        return {START_ANNOTATION: f"{note} digest={_digest(members)}"}

    def may_be_bound(self, name: str, uid: str) -> None:
        if start := self._starts.get(name):
            if not start.bound:  # its volumes may have taken long, while it held nothing
                start.at = self._store.now
            start.bound.add(uid)
            if len(start.bound) >= start.minimum:
                self._drop(name)
                self._running.add(name)

    def bind_failed(self, name: str, failure: str) -> None:
        if start := self._starts.get(name):
            start.failure = failure

    def gang_changed(self, name: str) -> None:
        gang = self._store.gangs.get(name)
        if gang is None or not gang.placed:
            self._drop(name)
            self._running.discard(name)
        elif name not in self._running:
            start = self._starts.get(name) or self._read_note(gang)
            if start and start.bound:
                self._starts[name] = start
                self._timers.push(name, start.at + self._release_after)

    def is_starting(self, gang: Gang) -> bool:
        return gang.name in self._starts

    def first_minimum(self, gang: Gang) -> int | None:
        """The one that the gang started with, if a member's note tells."""
        return min((int(note[2]) for note in self._notes(gang)), default=None)

    def is_overdue(self, gang: Gang) -> bool:
        start = self._starts.get(gang.name)
        return bool(start and start.bound and self._store.now >= start.at + self._release_after)

    def take_releases(self) -> Iterator[Release]:
        for name in self._timers.take_due(self._store.now):
            gang = self._store.gangs.get(name)
            # A bind that is under way may yet complete the gang. If it fails, the gang changes.
            if gang is None or any(self._is_assumed(uid) for uid in gang.placed):
                continue
            start = self._starts[name]
            placed = list(filter(None, map(self._cluster.placed, gang.placed)))
            if not gang.status(self._cluster).goes_whole:  # its minimum has been lowered
                self._drop(name)
                self._running.add(name)
            elif any(map(self._store.resists_deletion, gang.placed)):
                self._timers.push(name, self._store.now + _RETRY_SECONDS)
            else:
                message = (
                    f"gang {name} had only {len(placed)} of its {start.minimum} members bound "
                    f"after {self._store.now - start.at:.0f}s, so they are deleted"
                ) + (f". The last failure: {start.failure}" if start.failure else "")
                yield Release(tuple(Placement(e.pod, e.node) for e in placed), name, message)

    def next_deadline(self) -> float:
        return self._timers.earliest()

    def _is_assumed(self, uid: str) -> bool:
        return self._store.states[uid] is PodState.ASSUMED

    def _drop(self, name: str) -> None:
        self._starts.pop(name, None)
        self._timers.discard(name)

    def _notes(self, gang: Gang) -> Iterator[re.Match[str]]:
        pods = self._store.pods
        texts = {pods[uid].annotations.get(START_ANNOTATION, "") for uid in gang.placed}
        return filter(None, map(_NOTE.fullmatch, sorted(texts)))

    def _read_note(self, gang: Gang) -> _Start | None:
        notes = self._notes(gang) if gang.waiting else ()
        return next(filter(None, (self._start_from(note, gang) for note in notes)), None)

    def _start_from(self, note: re.Match[str], gang: Gang) -> _Start | None:
        pods = self._store.pods
        at, minimum, count = map(int, note.groups()[:3])
        bound = {uid for uid in gang.placed if not self._is_assumed(uid)} | gang.succeeded.keys()
        if len(bound) >= minimum:
            return None
        existing = filter(pods.__contains__, [*gang.placed, *gang.waiting, *gang.succeeded])
        if note[4] not in map(_digest, _oldest([pods[uid] for uid in existing], count)):
            return None
        failures = (pods[uid].condition for uid in gang.waiting)
        failure = next((e.message for e in failures if e and e.reason == Reason.ERROR), "")
        return _Start(min(at, self._store.now), minimum, bound, failure)


def _oldest(pods: Sequence[Pod], count: int) -> Iterator[list[str]]:
    """The UIDs of the oldest few. Pods of one second are equally old, so there may be a choice."""
    if 0 < count <= len(pods):
        last = sorted(pod.created for pod in pods)[count - 1]
        older = [pod.uid for pod in pods if pod.created < last]
        choices = combinations([pod.uid for pod in pods if pod.created == last], count - len(older))
        yield from ([*older, *each] for each in islice(choices, _MOST_CHOICES))


def _digest(uids: Collection[str]) -> str:
    return hashlib.sha256(" ".join(sorted(uids)).encode()).hexdigest()[:12]
