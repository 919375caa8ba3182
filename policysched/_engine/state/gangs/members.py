"""The members of one gang, and which of its finished pods belong to the present run.

A run lasts for as long as the gang has a member that waits or is on a node. A pod that has
succeeded is part of it if the two overlapped, or if it has the controller of a present member.
Where the bundle reads workloads, the Jobs that one of them starts together are one controller.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from policysched._engine.state.gangs.markers import Membership
from policysched._model import EMPTY, Amounts, Pod

_Key = TypeVar("_Key")
_MOST_DELETED = 10_000  # of one gang, since a group name may stay in use for ever


class State(Enum):
    WAITING = auto()
    PLACED = auto()
    SUCCEEDED = auto()


class Member(NamedTuple):
    membership: Membership
    state: State
    priority: int
    controller: str | None
    requests: Amounts = EMPTY
    name: str = ""
    created: float = 0.0
    ran_at: float = 0.0  # a moment at which one that has succeeded was on its node, if known
    is_final: bool = False  # its controller never runs a pod again once it has succeeded

    @property
    def kind(self) -> "Member":
        """All that a gang's status depends on, which is the same for most members."""
        return Member(self.membership._replace(subgroup=None), *self[1:5])


def as_member(pod: Pod, membership: Membership, *, placed: bool) -> Member | None:
    if membership.gang is None or pod.gated or pod.terminating or pod.phase == "Failed":
        return None
    owner, workload = pod.owner, pod.workload
    controller = owner.uid if owner else None
    return Member(
        membership,
        State.SUCCEEDED if pod.finished else State.PLACED if placed else State.WAITING,
        pod.priority,
        workload.cohort(pod.labels) if workload and not workload.unread else controller,
        pod.requests,
        pod.name,
        pod.created,
        ran_at=(pod.scheduled or pod.started) if pod.finished else 0.0,
        is_final=owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job"),
    )


class Members:
    """They go by UID. One that succeeded and was then deleted goes by its name."""

    def __init__(self, deleted: Mapping[str, Member] = EMPTY) -> None:
        self.waiting: dict[str, Member] = {}
        self.placed: dict[str, Member] = {}
        self._succeeded: dict[str, Member] = {}
        self._earlier = dict(deleted)  # succeeded, and not known to be of this run
        self._deleted = set(deleted)
        self._kinds: Counter[Member] = Counter()
        self._is_sorted = True

    @property
    def has_pods(self) -> bool:
        return self._is_running or len(self._succeeded) + len(self._earlier) > len(self._deleted)

    @property
    def succeeded(self) -> Mapping[str, Member]:
        self._sort_finished()
        return self._succeeded

    @property
    def kinds(self) -> Mapping[Member, int]:
        """The members of this run by `Member.kind`. They are few, whatever the gang's size."""
        self._sort_finished()
        return self._kinds

    @property
    def deleted(self) -> dict[str, Member]:
        """Once the run is over: the members that would still count if their controller went on."""
        return {name: self._earlier[name] for name in self._deleted}

    def copy_from(self, other: "Members") -> None:
        self.waiting, self.placed = dict(other.waiting), dict(other.placed)
        self._succeeded, self._earlier = dict(other.succeeded), dict(other._earlier)
        self._deleted, self._kinds = set(other._deleted), Counter(other.kinds)

    def put(self, uid: str, member: Member | None) -> None:
        """Records where a pod stands now. None is for one that is gone, or is no member."""
        had_succeeded, was_live = self._succeeded.get(uid), self._is_running
        was_present = uid in self.waiting or uid in self.placed
        earlier = self._earlier.get(uid)
        self._discard(uid)
        if member is None:
            self._remember(had_succeeded, earlier)
        elif member.state is not State.SUCCEEDED:
            if not was_present:
                self._is_sorted = False
                if member.name in self._deleted:  # it is being run again
                    self._discard(member.name)
            self._add(self.waiting if member.state is State.WAITING else self.placed, uid, member)
        elif was_present or had_succeeded:
            self._add(self._succeeded, uid, member)
        else:
            self._earlier[uid] = member._replace(ran_at=earlier.ran_at) if earlier else member
            self._is_sorted = False
        if was_live and not self._is_running:
            self._end_run()

    @property
    def _is_running(self) -> bool:
        return bool(self.waiting or self.placed)

    def _remember(self, of_this_run: Member | None, earlier: Member | None) -> None:
        member = of_this_run or earlier
        if member and (of_this_run or member.is_final) and len(self._deleted) < _MOST_DELETED:
            self._discard(member.name)
            self._deleted.add(member.name)
            if of_this_run:
                self._add(self._succeeded, member.name, member)
            else:
                self._earlier[member.name] = member

    def _end_run(self) -> None:
        """Only a Job may yet continue it. Other controllers delete pods to start them afresh."""
        for key, member in self._succeeded.items():
            if key in self._deleted and not member.is_final:
                self._deleted.remove(key)
            else:
                self._earlier[key] = member._replace(ran_at=-math.inf)
        self._succeeded.clear()
        self._kinds.clear()

    def _sort_finished(self) -> None:
        """Put off until it is asked for, so that a thousand arrivals cost one pass."""
        if self._earlier and self._is_running and not self._is_sorted:
            for key in list(self._of_this_run()):
                self._add(self._succeeded, key, self._earlier.pop(key))
        self._is_sorted = True

    def _of_this_run(self) -> Iterator[str]:
        present = [*self.waiting.values(), *self.placed.values()]
        controllers = {each.controller for each in present} - {None}
        began = min(each.created for each in present)
        for key, member in self._earlier.items():
            # Only a manifest written by hand does not say when its pod ran.
            is_plausible = member.controller is None and bool(self.placed)
            overlapped = member.ran_at >= began if member.ran_at else is_plausible
            if overlapped or member.controller in controllers:
                yield key

    def _add(self, members: dict[str, Member], key: str, member: Member) -> None:
        members[key] = member
        tally(self._kinds, member.kind, 1)

    def _discard(self, key: str) -> None:
        self._earlier.pop(key, None)
        self._deleted.discard(key)
        for members in (self.waiting, self.placed, self._succeeded):
            if member := members.pop(key, None):
                tally(self._kinds, member.kind, -1)


def tally(counts: Counter[_Key], key: _Key, change: int) -> None:
    counts[key] += change
    if not counts[key]:
        del counts[key]
