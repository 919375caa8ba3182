"""What the scheduler has said of a pod, and holds, for people."""

from collections.abc import Iterator

from policysched._cli.options.values import DEFAULT_NAME
from policysched._cli.render.terminal import heading, prose, some
from policysched._engine import HeldRoom
from policysched._explain import Record
from policysched._model import Choice, Grounds, instant

_COLOURS = {"placed": "green", "evicted": "red"}


def record_section(record: Record) -> list[str]:
    at = "" if record.since is None else instant(record.since)
    since = f" since {at}" * bool(at)
    verdict = {
        "untried": "has not been tried yet",
        "waiting": f"has waited{since} ({record.reason})",
        "placed": f"got node {record.node}" + f" at {at}" * bool(at),
        "evicted": f"was evicted at {at} ({record.reason})",
    }[record.state]
    title = f"{record.namespace}/{record.name} {verdict}"
    lines = [line for note in _notes(record) for line in prose(note)]
    return [*heading(title, _COLOURS.get(record.state, "yellow")), *lines]


def account(record: Record) -> list[str]:
    """The record's section, with a caveat if it rests on what the pod's owner can edit."""
    names = " and ".join(record.editable)
    caveat = f"That rests on the annotations {names}, which the pod's owner can edit."
    return [*record_section(record), *(prose(caveat) if names else ())]


def where_held(hold: HeldRoom) -> str:
    """The end of a sentence such as "It holds room ...", with its full stop."""
    if hold.latest_start is None:
        return f"on {some(hold.nodes)}."
    return (
        f"on {some(hold.nodes)}, which will be free by {instant(hold.latest_start)} at the latest."
    )


def _notes(record: Record) -> Iterator[str]:
    if record.message:
        yield f"{record.message.rstrip('.')}."
    if record.state == "waiting" and record.node:
        yield f"Room is being cleared for it on {record.node}."
    elif record.state == "untried":
        hint = (
            "" if record.scheduler == DEFAULT_NAME else f" Its schedulerName is {record.scheduler}."
        )
        yield f"No scheduler has said anything of it.{hint}"
    elif record.state == "placed" and record.bundle is None:
        yield f"policysched did not place it. Its schedulerName is {record.scheduler}."
    elif record.state == "placed":
        yield f"Under bundle {record.bundle}, {_why(record.choice)}."


def _why(choice: Choice | None) -> str:
    if choice is None:
        return "for a reason that was not recorded"
    grounds: dict[str, str] = {
        Grounds.ONLY: "no other node could take it",
        Grounds.NOMINATION: "that node had been cleared for it",
        Grounds.GANG: "that node let its whole gang fit",
        Grounds.RETRY: "its bind had failed on the other nodes that could take it",
        Grounds.TURN: "any other node that could take it was kept for pods ahead of it",
        Grounds.POOL: "it has more claim to that node's pool than to any other that could take it",
        Grounds.ALTERNATIVE: f"it beat {choice.runner_up} with an earlier firstAvailable device",
        Grounds.PACKING: f"it beat {choice.runner_up} with a partition of a fuller card",
        Grounds.NAME: f"it tied with {choice.runner_up}, and came first by name",
    }
    return grounds.get(choice.by, f"it beat {choice.runner_up} on {choice.by}")
