"""Words for the pods that are moved, restarted or due to be expelled."""

from collections.abc import Sequence

from policysched._cli.render.figures import count
from policysched._cli.render.terminal import some, table
from policysched._engine import Cause, DuePod, Stay, Victim
from policysched._simulator import Preemption

_MOST_DUE = 20
HELD_BY = {
    None: "nothing",
    Stay.PROTECTED: "a protect rule",
    Stay.UNEVICTABLE: "a pod that cannot be evicted",
    Stay.BUDGET: "a disruption budget",
    Stay.PACE: "the pace of expulsions",
}


def due_table(due: Sequence[DuePod], total: int) -> str:
    rows = [
        (f"{each.namespace}/{each.name}", each.node, each.rule, HELD_BY[each.held_by])
        for each in due[:_MOST_DUE]
    ]
    rest = f"\nand {count(total - len(rows), 'more pod')}" * (total > len(rows))
    return table(("DUE TO BE EXPELLED", "NODE", "RULE", "HELD BACK BY"), rows) + rest


def fate(gone: Preemption) -> str:
    destination = f" to {gone.victim.destination}" if gone.victim.destination else ""
    return f"{gone.cause}{destination}, {gone.grounds}"


def actions(victims: Sequence[Victim]) -> str:
    """Such as `moving default/a to b`."""
    verbs = {Cause.MOVE: "moving", Cause.RESTART: "restarting"}
    by_verb: dict[str, list[str]] = {}
    for assigned, cause, destination in victims:
        name = assigned.pod.full_name + (f" to {destination}" if destination else "")
        by_verb.setdefault(verbs.get(cause, "evicting"), []).append(name)
    return " and ".join(f"{verb} {some(names)}" for verb, names in by_verb.items())
