"""A simulation as text."""

from collections.abc import Iterable, Iterator, Sequence

from policysched._cli.render.disruptions import due_table
from policysched._cli.render.figures import amount, count, device_names, share
from policysched._cli.render.queues.standing import cover_name, word_for
from policysched._cli.render.queues.tables import outside_queues, pool_table, queue_table
from policysched._cli.render.terminal import table
from policysched._engine import Cause
from policysched._escaping import inert
from policysched._simulator import Allocation, Outcome, Simulation, Usage, group_waiting

_MOST_GROUPS = 15
_MOST_NAMES = 3


def as_text(simulation: Simulation, usage: Usage) -> str:
    """The long lists come first, so that the totals are what stays on the screen."""
    sections = [
        _placements(simulation),
        _preemptions(simulation),
        due_table(simulation.due, len(simulation.due)),
        _headline(simulation),
        _allocations(usage.totals),
        _stranded(usage),
        queue_table(simulation.queues or ()),
        pool_table(simulation.pools),
        outside_queues(simulation.queues or ()),
        "\n".join(_waiting(simulation.outcomes)),
    ]
    return "\n\n".join(filter(None, sections))


def _placements(simulation: Simulation) -> str:
    outcomes, header = simulation.outcomes, ["POD", "NODE"]
    rows = [[each.pod.full_name, each.node or f"- ({each.reason})"] for each in outcomes]
    standings = [simulation.standing_of(each.pod) for each in outcomes]

    def add(title: str, cells: Iterable[str | None]) -> None:
        header.append(title)
        for row, cell in zip(rows, cells, strict=True):
            row.append("-" if cell is None else cell)

    if simulation.pools:
        add("POOL", (each.pool for each in standings))
    if any(each.devices for each in outcomes):
        add("DEVICES", (device_names(each.devices) or None for each in outcomes))
    if simulation.queues is not None:
        add("QUEUE", (each.queue for each in standings))
        add("STANDING", (None if each.queue is None else word_for(each) for each in standings))
    if any(each.borrowing and each.coverage for each in standings):
        add("COVERED BY", map(cover_name, standings))
    return table(header, rows)


def _preemptions(simulation: Simulation) -> str:
    gone, has_queues = simulation.preemptions, simulation.queues is not None
    columns: dict[str, Sequence[str | None]] = {
        "PREEMPTED": [each.victim.pod.full_name for each in gone],
        "FROM": [each.victim.node for each in gone],
        "TO": [each.victim.destination for each in gone],
        "FOR": [each.preemptor.full_name if each.preemptor else each.rule for each in gone],
        "QUEUE": [each.victim.queue or "-" for each in gone if has_queues],
        "CAUSE": [each.cause.value for each in gone],
        "REASON": [each.reason for each in gone],
    }
    if not has_queues and all(each.cause is Cause.PRIORITY for each in gone):
        del columns["CAUSE"]
    shown = {title: [e or "-" for e in cells] for title, cells in columns.items() if any(cells)}
    return table(list(shown), list(zip(*shown.values(), strict=True)))


def _headline(simulation: Simulation) -> str:
    nodes = [each.node for each in simulation.outcomes if each.node]
    line = f"Placed {len(nodes):,} of {count(len(simulation.outcomes), 'pod')}"
    if nodes:
        line += f" on {count(len(set(nodes)), 'node')}"
    if not simulation.outcomes:
        line = "The files hold no unbound pod, so there is nothing to place"
    gone = simulation.preemptions
    moved = sum(each.victim.destination is not None for each in gone)
    expelled = sum(each.cause is Cause.EXPEL for each in gone)
    for verb, number in {"preempting": len(gone) - moved - expelled, "moving": moved}.items():
        line += f", {verb} {number:,}" * bool(number)
    if expelled or simulation.due:
        line += f". Rules expel {count(expelled, 'pod')} now"
        line += f", and are true of {len(simulation.due):,} more" * bool(simulation.due)
    return line + "."


def _allocations(allocations: Sequence[Allocation]) -> str:
    rows = [
        (
            each.resource,
            amount(each.resource, each.requested),
            amount(each.resource, each.allocatable),
            share(each.requested, each.allocatable),
        )
        for each in allocations
    ]
    return table(("RESOURCE", "REQUESTED", "ALLOCATABLE", "SHARE"), rows, numbers_from=1)


def _stranded(usage: Usage) -> str:
    if not usage.gpus:
        return ""
    line = f"Stranded GPUs: {usage.stranded_gpus:,} of the {usage.free_gpus:,} that are free"
    nodes = sum(each.stranded_gpus > 0 for each in usage.nodes)
    return f"{line}, on {count(nodes, 'node')}." if nodes else f"{line}."


def _waiting(outcomes: Sequence[Outcome]) -> Iterator[str]:
    groups = group_waiting(outcomes)
    if groups:
        yield "Why pods wait:"
    for group in groups[:_MOST_GROUPS]:
        names = ", ".join(each.pod.full_name for each in group[:_MOST_NAMES])
        if len(group) > _MOST_NAMES:
            names += f" and {len(group) - _MOST_NAMES:,} more"
        first = group[0]
        alike = all(each.message == first.message for each in group)
        yield inert(f"  {count(len(group), 'pod')}, {first.reason}: {names}")
        yield inert(f"    {'' if alike else 'for example, '}{first.message}")
    if rest := sum(map(len, groups[_MOST_GROUPS:])):
        yield f"  {count(rest, 'pod')} for other reasons; --format json has every message"
