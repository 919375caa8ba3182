"""From what `record` saw of each pod to when it arrived and for how long it runs."""

import math
import statistics
from codecs import BOM_UTF8
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from policysched._files import InputError
from policysched._model import (
    KINDS,
    Amounts,
    Attachment,
    Capacity,
    Claim,
    DecodeError,
    DeviceClaim,
    Named,
    Node,
    Object,
    Pod,
    Record,
    Selecting,
    Slice,
    TaintRule,
    Volume,
    pinned_to,
    serves_a_node,
)
from policysched._trace import format as entries
from policysched._trace.events import (
    MOST_JOBS,
    Arrival,
    Gone,
    NodeGone,
    Origin,
    Put,
    TraceEvent,
)
from policysched._trace.suspensions import Suspensions

_KEEPING_PODS_UP = ("ReplicaSet", "ReplicationController", "StatefulSet")
_decode_entry = msgspec.json.Decoder(entries.Entry).decode


@dataclass(slots=True, eq=False)
class _Life:
    pod: Pod
    arrived: float
    bound: float | None = None
    ended: float | None = None
    preempted: bool = False
    was_suspended: bool = False  # that is why it ended

    @property
    def owner(self) -> str:
        return self.pod.owner.uid if self.pod.owner else ""


class RecordedTrace:
    epoch = 0.0

    def __init__(self, name: str, lines: Iterable[bytes]) -> None:
        self._name = name
        self._lives: dict[str, _Life] = {}
        self._changes: list[tuple[str, TraceEvent]] = []  # each with its object's UID, if needed
        self._suspensions = Suspensions()
        self._claims: dict[tuple[str, str], Put] = {}
        self._retired: dict[tuple[str, ...], int] = {}
        self._notes: Counter[str] = Counter()
        numbered = ((n, line) for n, line in enumerate(lines, 1) if line.strip())
        header = self._read_header(*next(numbered))
        self.start = self._end = header.started_at.timestamp()
        self._has_origins = header.api_version != entries.FIRST_VERSION
        for number, line in numbered:
            self._read(number, line)
        if unseen := self._suspensions.count_without(each.owner for each in self._lives.values()):
            self._notes["left out, as they stayed suspended and had no pods: {:,} jobs"] = unseen
        arrivals = list(self._arrivals())
        changes = [self._unsuspended(uid, each) for uid, each in self._changes]
        self.arrivals = len(arrivals)
        items = (each.item for each in changes if isinstance(each, Put))
        self.nodes: Collection[str] = {each.name for each in items if isinstance(each, Node)}
        self.warnings = [f"{name}: {note.format(count)}" for note, count in self._notes.items()]
        self._events = sorted(
            [*changes, *self._claim_events(), *arrivals], key=lambda each: each.at
        )

    def events(self, beside: Sequence[Object]) -> Iterator[TraceEvent]:
        return iter(self._events)

    def sizes(self, beside: Sequence[Object]) -> Collection[Amounts]:
        return {each.pod.requests for each in self._lives.values()}

    def warnings_on(self, beside: Sequence[Object]) -> list[str]:
        return []

    def has_pod(self, uid: str) -> bool:
        return uid in self._lives

    def _read_header(self, number: int, line: bytes) -> entries.Header:
        try:
            found = msgspec.json.decode(line.removeprefix(BOM_UTF8), type=entries.Header)
        except (msgspec.DecodeError, UnicodeDecodeError):
            found = None
        if found is None or found.kind != entries.KIND:
            raise InputError(
                f"{self._name}:{number}: this is JSON, but no trace from `policysched record`; "
                "give manifests and snapshots with -f"
            )
        if found.api_version not in (entries.FIRST_VERSION, entries.API_VERSION):
            raise InputError(
                f"{self._name}:{number}: this trace's format is {found.api_version}, and this "
                f"policysched reads {entries.API_VERSION}; upgrade policysched"
            )
        return found

    def _read(self, number: int, line: bytes) -> None:
        try:
            self._take(_decode_entry(line))
        except (msgspec.DecodeError, UnicodeDecodeError, DecodeError) as error:
            if line.endswith(b"\n"):
                raise InputError(f"{self._name}:{number}: cannot read the entry: {error}") from None
            self._notes[f"line {number} was cut off, so the trace ends before it"] += 1
        if len(self._lives) > MOST_JOBS:
            raise InputError(f"{self._name}:{number}: a trace may have {MOST_JOBS:,} pods at most")

    def _take(self, entry: entries.Entry) -> None:
        at = max(entry.at, self.start)
        self._end = max(self._end, at)
        match entry:
            case entries.Seen(kind=kind) if kind not in KINDS:
                self._notes["left out, as their kind is unknown to this release: {:,} objects"] += 1
            case entries.Seen(kind=kind):
                item = KINDS[kind].decode(bytes(entry.object))
                if isinstance(item, Pod):
                    self._see(item, at, entry.grace)
                elif isinstance(item, DeviceClaim):
                    # What befell it later is the replay's to decide.
                    self._claims.setdefault((item.key, item.uid), Put(at, item))
                elif at == self.start or not _follows_from_the_schedule(item):
                    self._put(item, at, entry)
            # Other objects stay, as a job that starts later than it did may still need them.
            case entries.Deleted(kind=Node.kind):
                self._changes.append(("", NodeGone(at, entry.key)))
            case entries.Deleted(
                kind=Slice.KIND | TaintRule.KIND | Attachment.KIND | Capacity.KIND
            ):
                self._changes.append(("", Gone(at, entry.kind, entry.key)))
            case entries.Bound() if life := self._lives.get(entry.uid):
                life.bound = max(at, life.arrived)
            case entries.Ended() if life := self._lives.get(entry.uid):
                life.ended, life.preempted = max(at, life.bound or life.arrived), entry.preempted
            case entries.Gap():
                self._notes["short-lived pods may be missing, as the watch broke {:,} times"] += 1

    def _put(self, item: Node | Record, at: float, entry: entries.Seen) -> None:
        metadata = msgspec.json.decode(entry.object, type=Named).metadata
        self._suspensions.see(metadata, at, is_suspended=entry.suspended)
        if isinstance(item, Selecting) and item.workload:
            # How many of a Job's pods have ended since is the replay's to decide.
            key = (item.namespace, *item.workload.identity)
            item = replace(item, retired=self._retired.setdefault(key, item.retired))
        self._changes.append((metadata.uid, Put(at, item)))

    def _unsuspended(self, uid: str, event: TraceEvent) -> TraceEvent:
        """What a workload makes once it is resumed comes as early as its pods do."""
        return event._replace(at=event.at - self._suspensions.seconds_before(uid, event.at))

    def _arrival_of(self, life: _Life) -> float:
        """As if its workload had never been suspended. That wait is the replay's to decide."""
        if life.pod.node_name:
            return life.arrived
        return life.arrived - self._suspensions.seconds_before(life.owner, life.arrived)

    def _see(self, pod: Pod, at: float, grace: float | None) -> None:
        old = self._lives.get(pod.uid)
        arrived = old.arrived if old and not old.pod.gated else at
        if grace not in (None, pod.spec.grace):
            pod = replace(pod, spec=replace(pod.spec, grace=grace))
        life = _Life(pod, arrived)
        if pod.node_name:
            began = pod.scheduled or pod.started or pod.created
            life.bound = min(began, at) if at == self.start else at
        self._lives[pod.uid] = life

    def _claim_events(self) -> Iterator[Put]:
        """Only the pods that ran before the trace began keep their recorded devices."""
        first = {
            uid for uid, e in self._lives.items() if e.pod.node_name and e.arrived == self.start
        }
        for at, claim in self._claims.values():
            assert isinstance(claim, DeviceClaim)
            if reserved := tuple(filter(first.__contains__, claim.reserved)):
                yield Put(self.start, replace(claim, reserved=reserved, terminating=False))
            elif not claim.is_extended:
                owner = self._lives.get(claim.owner)
                unallocated = replace(claim, given=None, reserved=(), terminating=False)
                yield Put(min(at, self._arrival_of(owner)) if owner else at, unallocated)

    def _arrivals(self) -> Iterator[Arrival]:
        for each in self._lives.values():
            if each.ended is not None and not each.preempted:
                each.was_suspended = self._suspensions.began_within(
                    each.owner, each.arrived, each.ended
                )
        lives = _with_successors_joined(each for each in self._lives.values() if not each.pod.gated)
        replaced = _when_owners_were_replaced(lives)
        ran = [e.ended - e.bound for e in lives if e.ended is not None and e.bound is not None]
        usual = statistics.median(ran) if ran else self._end - self.start
        for position, life in enumerate(lives):
            pod, runs, until = life.pod, math.inf, math.inf
            was_running = bool(pod.node_name) and life.arrived == self.start
            if serves_a_node(pod) or (life.bound is None and life.ended is not None):
                until = math.inf if life.ended is None else life.ended
            elif life.bound is None:
                runs = usual
                self._notes[f"given the median run time of {usual:,.0f}s, as they {_NEVER}"] += 1
            elif life.ended is None:
                runs = self._end - life.bound
                self._notes[f"given the run time seen so far, as they {_STILL}"] += 1
            else:
                runs = life.ended - life.bound
            if was_running and not serves_a_node(pod) and _has_no_work_to_finish(life):
                # If it is evicted, it must not run again for all the months that it had been up.
                until = self._end if life.ended is None else life.ended
            if pod.node_name and not was_running:
                pod = pinned_to(pod, pod.node_name)
            at = self._arrival_of(life)
            pod = replace(pod, created=pod.created - (life.arrived - at))
            ended = min(life.ended or math.inf, replaced.get(life.owner, math.inf))
            origin = Origin(self._suspensions.top(life.owner), life.arrived, ended)
            yield Arrival(
                at,
                (replace(pod, terminating=False, preempted=False, nominated_node=""),),
                runs,
                position,
                is_job=not (serves_a_node(pod) or was_running),
                ran=self.start - life.bound if was_running and life.bound is not None else 0.0,
                until=until,
                origin=origin if self._has_origins else None,
            )


_NEVER = "had not started when the recording ended: {:,} pods"
_STILL = "still ran when the recording ended: {:,} pods"


def _follows_from_the_schedule(item: Object) -> bool:
    """Of where a recorded pod ran, or of its having ended. Neither holds in the replay."""
    return isinstance(item, Attachment) or (isinstance(item, Claim | Volume) and item.terminating)


def _has_no_work_to_finish(life: _Life) -> bool:
    """As far as the recording shows."""
    owner = life.pod.owner
    return life.ended is None or (owner is not None and owner.kind in _KEEPING_PODS_UP)


def _when_owners_were_replaced(lives: Iterable[_Life]) -> dict[str, float]:
    """By others of the same names, which may be while their own pods still terminate."""
    latest: dict[tuple[str, str, str], str] = {}
    replaced: dict[str, float] = {}
    for life in lives:
        if owner := life.pod.owner:
            key = (life.pod.namespace, owner.kind, owner.name)
            if latest.setdefault(key, owner.uid) != owner.uid:
                replaced[latest[key]], latest[key] = life.arrived, owner.uid
    return replaced


def _can_replace(life: _Life, victim: _Life) -> bool:
    """A controller may create the replacement as soon as the victim starts to terminate.

    That is after its bind, even if it left long before the end of its grace period.
    """
    if victim.ended is None or (victim.bound is None and not victim.was_suspended):
        return False
    return (
        life.arrived > max(victim.bound or 0, victim.arrived)
        and life.arrived >= victim.ended - victim.pod.spec.grace
    )


def _with_successors_joined(lives: Iterable[_Life]) -> list[_Life]:
    """A preempted or suspended pod and its replacement are one pod, with the later run."""
    kept: list[_Life] = []
    victims: defaultdict[Hashable, deque[_Life]] = defaultdict(deque)
    for life in sorted(lives, key=lambda each: each.arrived):
        pod = life.pod
        key = (pod.namespace, pod.owner.uid if pod.owner else pod.name, pod.spec)
        waiting = victims.get(key, ())
        if first := next((each for each in waiting if _can_replace(life, each)), None):
            victims[key].remove(first)
            first.ended, first.preempted = life.ended, life.preempted
            first.was_suspended = life.was_suspended
            if not first.pod.node_name:  # one that ran before the trace began just goes on running
                first.bound = life.bound
            life = first
        else:
            kept.append(life)
        if life.preempted or life.was_suspended:
            victims[key].append(life)
    return kept
