"""What is said about waiting and evicted pods: how long it may be, and when it is worth saying."""

import logging
import re
from typing import assert_never

from cachetools import TTLCache

from policysched._engine import Cause, Evict, Expel, Placement, Wait
from policysched._escaping import inert
from policysched._kube import shorten
from policysched._model import Pod

log = logging.getLogger(__name__)

_MESSAGE_BYTES = 2048
_COUNT = re.compile(r"(?<![\w.=-])(?<![^\W\d]/)\d+(?![\w-]|\.\d)")  # not the 7 of node-7 or ns/7
_WORD = re.compile(r"[^\s,.;]+")


def bounded(message: str) -> str:
    """The message as it stands in a condition or a log."""
    return shorten(inert(message[: _MESSAGE_BYTES + 1]), _MESSAGE_BYTES)


def purpose_of(evict: Evict, victim: Placement, cause: Cause) -> str:
    """Why the victim goes. It must not learn the names of another namespace's pods."""
    of_queue = "" if evict.queue is None else f" of queue {evict.queue}"
    match cause:
        case Cause.PRIORITY:
            purpose = f"to accommodate a higher priority pod{of_queue}"
        case Cause.RECLAIM:
            purpose = f"to give queue {evict.queue} its guarantee, as {_fault(victim, 'borrowing')}"
        case Cause.SHARE:
            fault = _fault(victim, "beyond its own")
            purpose = f"to give queue {evict.queue} its fair share, as {fault}"
        case Cause.LIMIT if victim.queue == evict.queue:
            purpose = f"to accommodate a higher priority pod within the limit{of_queue}"
        case Cause.LIMIT:
            purpose = f"to accommodate a pod{of_queue} within a shared limit, or beside kept room"
        case Cause.OVERRUN:
            starts = "gang" if evict.is_for_gang else "pod"
            purpose = f"to start a {starts}{of_queue}, whose held room it used past its time limit"
        case Cause.BROKEN:
            purpose = f"to accommodate a pod{of_queue}, as its gang could not replace a lost member"
        case Cause.RESTART:
            purpose = "to start its gang again whole, as that could not replace a lost member"
        case Cause.MOVE:
            purpose = f"to make room for a pod{of_queue} that fits nowhere else"
        case Cause.EXPEL:
            raise ValueError("an expulsion has no preemptor")
        case _:
            assert_never(cause)
    if victim.destination:
        purpose += f"; node {victim.destination} is reserved for its replacement"
    if evict.preemptor.namespace == victim.pod.namespace and cause is not Cause.RESTART:
        purpose += f"; the preemptor is {evict.preemptor.name}"
    return bounded(purpose)


def summary_of(victim: Placement, preemptor: Pod, cause: Cause, *, would: bool = False) -> str:
    """For the log."""
    name = victim.pod.full_name
    if cause is Cause.MOVE:
        verb = "would move" if would else "moved"
        return f"{verb} {name} from {victim.node} to {victim.destination} for {preemptor.full_name}"
    if cause is Cause.RESTART:
        verb = "would evict" if would else "evicted"
        return f"{verb} {name} on {victim.node} to start its gang again whole"
    verb = "would preempt" if would else "preempted"
    return f"{verb} {name} on {victim.node} for {preemptor.full_name}"


def grounds_of(expel: Expel, victim: Placement) -> str:
    named = expel.victims[0].pod
    whom = "it" if victim.pod.uid == named.uid else f"{named.name}, which its gang needs"
    return bounded(f"{expel.rule} expels {whom}" + (f": {expel.reason}" if expel.reason else ""))


def _fault(victim: Placement, state: str) -> str:
    return "this pod had no queue" if victim.queue is None else f"queue {victim.queue} was {state}"


def differ_only_in_counts(one: str, other: str) -> bool:
    """The order of the words is ignored too, because a message sorts its causes by their counts."""
    return one == other or _words(one) == _words(other)


def _words(message: str) -> list[str]:
    return sorted(_WORD.findall(_COUNT.sub("0", message)))


class WaitLog:
    """Logs a line for a lone pod, and one line for all the members of a gang."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._said_of_gangs: TTLCache[str, str] = TTLCache(maxsize=10_000, ttl=60.0)

    def add(self, wait: Wait) -> None:
        if wait.gang is None:
            log.info("%s %s: %s", wait.pod.full_name, self._verb, bounded(wait.message))
        elif self._said_of_gangs.get(wait.gang) != wait.message:
            self._said_of_gangs[wait.gang] = wait.message
            log.info("gang %s %s: %s", bounded(wait.gang), self._verb, bounded(wait.message))
