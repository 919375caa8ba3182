"""A difference between two bundles, as text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from policysched._cli.render.disruptions import HELD_BY, fate
from policysched._cli.render.figures import count, device_names
from policysched._cli.render.queues.standing import in_full
from policysched._cli.render.terminal import echo, heading, prose
from policysched._engine import Cause, DuePod
from policysched._simulator import (
    Difference,
    Exposure,
    Move,
    Outcome,
    Preemption,
    RefusedPod,
    StandingChange,
)

T = TypeVar("T")

_MOST_LISTED = 20
_PREEMPTED = "preempted"
_VERBS = {Cause.MOVE: "moved", Cause.RESTART: "restarted", Cause.EXPEL: "expelled"}
_CHANGES = {
    "stopsFitting": "would stop fitting",
    "startsFitting": "would start fitting",
    "moves": "would land elsewhere",
    "changesDevices": "would get other devices",
}


def print_text(difference: Difference) -> None:
    sections = [
        _section("waiting", title, [m for m in difference.moves if m.change == change], _move)
        for change, title in _CHANGES.items()
    ]
    sections += [
        _section("running", "would now be refused where it is", difference.refused, _refused),
        _section("running", "would change standing", difference.standings, _standing),
        *_victims("now", difference.evicted),
        _section("running", "would be due to be expelled", difference.due, _due),
        *_victims("no longer", difference.spared),
    ]
    waiting, running = f"{difference.waiting:,} waiting", count(difference.running, "running pod")
    summary = f"Compared {waiting} and {running}{'' if difference else ': no difference'}."
    if difference.refused:
        summary += " A filter never evicts a pod that runs."
    if difference.standings:
        summary += " A change of standing evicts nobody by itself."
    echo([*sections, prose(summary, "")])


def _section(
    state: str, title: str, items: Sequence[T], show: Callable[[T], list[str]]
) -> list[str]:
    if not items:
        return []
    title = title if len(items) == 1 else title.replace("it is", "they are")
    lines = heading(f"{count(len(items), f'{state} pod')} {title}")
    lines += [line for item in items[:_MOST_LISTED] for line in show(item)]
    if len(items) > _MOST_LISTED:
        lines += prose(f"and {len(items) - _MOST_LISTED:,} more; --format json has them all")
    return lines


def _move(move: Move) -> list[str]:
    lines = prose(f"{move.new.pod.full_name}: {_outcome(move.old)} -> {_outcome(move.new)}")
    return lines + prose(move.new.message or "", "    ")


def _outcome(outcome: Outcome) -> str:
    devices = f" with {device_names(outcome.devices)}" if outcome.devices else ""
    return (outcome.node or f"waits ({outcome.reason})") + devices


def _refused(refused: RefusedPod) -> list[str]:
    lines = prose(f"{refused.pod.full_name} on {refused.pod.node_name}")
    for cause in refused.causes:
        lines += prose(f"{cause.detail}  [{cause.rule}]", "    ")
    return lines


def _standing(change: StandingChange) -> list[str]:
    return prose(f"{change.pod.full_name}: {_exposure(change.old)} -> {_exposure(change.new)}")


def _exposure(exposure: Exposure) -> str:
    words = [] if exposure.standing.queue is None else [in_full(exposure.standing)]
    return " and ".join(words + ["protected"] * exposure.is_protected) or "no queue or protection"


def _victims(when: str, victims: Sequence[Preemption]) -> Iterator[list[str]]:
    for verb in (_PREEMPTED, *_VERBS.values()):
        own = [each for each in victims if _VERBS.get(each.cause, _PREEMPTED) == verb]
        yield _section("running", f"would {when} be {verb}", own, _victim)


def _victim(gone: Preemption) -> list[str]:
    why = "" if gone.cause is Cause.PRIORITY else f" ({fate(gone)})"
    return prose(f"{gone.victim.pod.full_name} on {gone.victim.node}{why}")


def _due(pod: DuePod) -> list[str]:
    why = f"by {pod.rule}, held back by {HELD_BY[pod.held_by]}"
    return prose(f"{pod.namespace}/{pod.name} on {pod.node} ({why})")
