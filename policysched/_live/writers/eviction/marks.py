"""The annotation on each victim, from which any leader can tell how far an eviction got.

Every victim is marked before any is deleted, and each mark names the next victim, in a ring.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from policysched._model import Pod


class Mark(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: Literal[1]
    scheduler: str
    eviction: str  # the same on all of its victims
    pod: str  # a UID, so that a copy of the pod's manifest is not marked
    next: str
    grace: int | None = None
    untracked: bool = False  # we took the Job's finalizer off
    obeys_budgets: bool = False
    follows: str | None = None  # the member of its gang that a budget is asked for first
    destination: str | None = None  # the node that is reserved for its replacement
    waiting: tuple[tuple[str, str], ...] = ()  # in a restart: each waiting member's UID and node

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def mark_on(pod: Pod) -> Mark | None:
    if not pod.eviction:
        return None
    try:
        mark = msgspec.json.decode(pod.eviction, type=Mark)
    except msgspec.DecodeError:
        return None
    return mark if mark.pod == pod.uid else None


def was_deleting(marks: Iterable[Mark], find: Callable[[str], Pod | None]) -> bool:
    """Whether every victim was marked and some have left, given the marks of those that remain."""
    marked = {mark.pod: mark for mark in marks}
    others = [find(mark.next) for mark in marked.values() if mark.next not in marked]
    return bool(others) and all(pod is None or pod.terminating or pod.finished for pod in others)
