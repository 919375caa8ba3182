"""A simulation as one page that needs no network and no script."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from policysched._cli.render.figures import amount, count, device_names, share
from policysched._cli.render.page import escaped, page
from policysched._cli.render.queues import HEADER, queue_rows
from policysched._model import GPU_RESOURCES
from policysched._simulator import (
    GPU_DEVICES,
    Allocation,
    NodeLoad,
    Outcome,
    Simulation,
    Usage,
    group_waiting,
)

_MOST_NAMED_TILES = 48
_MOST_NAMES = 200
# Each has a colour in report.css, by its index.
_BANDS = ("empty", "up to 25%", "up to 50%", "up to 75%", "over 75%", "full", "has none")


def as_html(simulation: Simulation, usage: Usage, caption: str) -> str:
    resources = [each.resource for each in usage.totals if each.allocatable]
    body = [
        *_headline(simulation, usage),
        *_allocation(usage.totals),
        *_queues(simulation),
        *_node_map(usage, resources),
        *_devices(simulation.outcomes),
        *_waiting(simulation.outcomes),
        *_preemptions(simulation),
    ]
    tabs = "".join(map(_tab_style, range(len(resources))))
    return page("policysched simulation", caption, body, tabs)


def _headline(simulation: Simulation, usage: Usage) -> Iterator[str]:
    placed = sum(each.node is not None for each in simulation.outcomes)
    in_use = sum("pods" in each.requested for each in usage.nodes)
    figures: list[tuple[float, str]] = [
        (placed, f"of {count(len(simulation.outcomes), 'pod')} placed"),
        (len(simulation.outcomes) - placed, "waiting"),
        (len(simulation.preemptions), "preempted"),
        (in_use, f"of {count(len(usage.nodes), 'node')} in use"),
    ]
    if usage.gpus:
        figures.append((usage.stranded_gpus, f"of {count(usage.free_gpus, 'free GPU')} stranded"))
    yield '<ul class="figures">'
    yield from (f"<li><b>{number:,}</b> {label}</li>" for number, label in figures)
    yield "</ul>"


def _allocation(totals: Sequence[Allocation]) -> Iterator[str]:
    yield '<h2>Allocation</h2><table class="allocation">'
    for each in totals:
        percent = min(100 * each.requested / max(each.allocatable, 1), 100)
        yield (
            f'<tr><th scope="row">{escaped(each.resource)}</th>'
            f'<td class="bar"><div><div style="width:{percent:.1f}%"></div></div></td>'
            f"<td><b>{share(each.requested, each.allocatable)}</b></td><td>{_of(each)}</td></tr>"
        )
    yield "</table>"


def _queues(simulation: Simulation) -> Iterator[str]:
    if not simulation.queues:
        return
    yield '<h2>Queues</h2><div class="scroll"><table class="allocation queues"><tr>'
    yield from (f'<th scope="col">{each.capitalize()}</th>' for each in HEADER)
    yield "</tr>"
    for name, *cells in queue_rows(simulation.queues, _MOST_NAMES):
        figures = "".join(f"<td>{escaped(each)}</td>" for each in cells)
        yield f'<tr><th scope="row">{escaped(name)}</th>{figures}</tr>'
    yield "</table></div>"
    if len(simulation.queues) > _MOST_NAMES:
        yield f'<p class="note">and {count(len(simulation.queues) - _MOST_NAMES, "more queue")}</p>'
    placed: dict[str, list[str]] = {}
    for each in simulation.outcomes:
        queue, borrowing = simulation.standing_of(each.pod)
        if each.node and queue is not None:
            how = "by borrowing" if borrowing else "within a guarantee"
            placed.setdefault(how, []).append(f"{each.pod.full_name} on {each.node}, in {queue}")
    for how, pods in placed.items():
        yield from _collapsed_list(f"<b>{count(len(pods), 'pod')}</b> placed {how}", pods)


def _of(load: Allocation) -> str:
    return f"{amount(load.resource, load.requested)} of {amount(load.resource, load.allocatable)}"


def _tab_style(tab: int) -> str:
    chosen = f"#r{tab}:checked"
    return (
        f"{chosen}~.map li{{--load:var(--r{tab})}}"
        f"{chosen}~.legend.r{tab},{chosen}~.map .r{tab}{{display:flex}}"
    )


def _node_map(usage: Usage, resources: Sequence[str]) -> Iterator[str]:
    if not resources:
        return
    first = next(
        (name for name in resources if name in (*GPU_RESOURCES, GPU_DEVICES)), resources[0]
    )
    yield '<h2>Nodes by load</h2><div class="nodes">'
    for tab, name in enumerate(resources):
        checked = " checked" if name == first else ""
        yield f'<input type="radio" name="resource" id="r{tab}"{checked}>'
        yield f'<label for="r{tab}">{escaped(name)}</label>'
    for tab, name in enumerate(resources):
        yield from _legend(usage.nodes, name, tab)
    named = len(usage.nodes) <= _MOST_NAMED_TILES
    yield f'<ul class="map {"tiles" if named else "squares"}">'
    for each in sorted(usage.nodes, key=lambda each: _natural_order(each.node.name)):
        yield _node(each, resources, named)
    yield '</ul><p class="note">Nodes are in name order. Point at one for its details.</p></div>'


def _legend(nodes: Sequence[NodeLoad], resource: str, tab: int) -> Iterator[str]:
    counts = Counter(_band(each.of(resource)) for each in nodes)
    yield f'<ul class="legend r{tab}">'
    for band, label in enumerate(_BANDS):
        yield f'<li><i style="--load:var(--b{band})"></i>{label} <b>({counts[band]:,})</b></li>'
    if stranding := sum(each.stranded_gpus > 0 for each in nodes):
        yield f'<li><i class="stranded"></i>strands a GPU <b>({stranding:,})</b></li>'
    yield "</ul>"


def _band(load: Allocation) -> int:
    if not load.allocatable:
        return _BANDS.index("has none")
    if load.requested >= load.allocatable:
        return _BANDS.index("full")
    return int(-(-4 * load.requested // load.allocatable))


def _node(load: NodeLoad, resources: Sequence[str], named: bool) -> str:
    loads = [load.of(name) for name in resources]
    details = [load.node.name + (" (cordoned)" if load.node.cordoned else "")]
    details += [f"{each.resource}: {_of(each)}" for each in loads if each.allocatable]
    if load.stranded_gpus:
        details.append(f"{count(load.stranded_gpus, 'GPU')} stranded")
    colours = ";".join(f"--r{tab}:var(--b{_band(each)})" for tab, each in enumerate(loads))
    face = ""
    if named:
        face = f"<b>{escaped(load.node.name)}</b>" + "".join(
            f'<span class="r{tab}">{_of(each) if each.allocatable else "none"}</span>'
            for tab, each in enumerate(loads)
        )
    swatch = '<i class="stranded"></i>' if load.stranded_gpus else "<i></i>"
    label = "&#10;".join(map(escaped, details))
    return f'<li style="{colours}" aria-label="{label}">{swatch}{face}</li>'


def _natural_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def _devices(outcomes: Sequence[Outcome]) -> Iterator[str]:
    given = [each for each in outcomes if each.devices]
    if lines := [f"{e.pod.full_name} on {e.node}: {device_names(e.devices)}" for e in given]:
        yield "<h2>Devices</h2>"
        yield from _collapsed_list(f"<b>{count(len(lines), 'pod')}</b> placed with devices", lines)


def _waiting(outcomes: Sequence[Outcome]) -> Iterator[str]:
    groups = group_waiting(outcomes)
    yield "<h2>Why pods wait</h2>" + ("" if groups else "<p>No pod waits.</p>")
    for group in groups:
        first = group[0]
        alike = all(each.message == first.message for each in group)
        title = f"<b>{count(len(group), 'pod')}</b> <em>{escaped(first.reason or '')}</em>"
        cause, word, rest = (first.message or "").partition(" preemption: ")
        message = ("" if alike else "For example: ") + escaped(cause)
        if rest:
            message += f"<br><small>{escaped(word + rest)}</small>"
        yield from _collapsed_list(
            f"{title}<p>{message}</p>", [each.pod.full_name for each in group]
        )


def _preemptions(simulation: Simulation) -> Iterator[str]:
    lines = [
        f"{each.victim.pod.full_name} on {each.victim.node}, for {each.preemptor.full_name}"
        + ("" if simulation.queues is None else f" ({each.cause})")
        for each in simulation.preemptions
    ]
    if lines:
        yield "<h2>Preempted</h2>"
        yield from _collapsed_list(f"<b>{count(len(lines), 'pod')}</b>", lines)


def _collapsed_list(summary: str, entries: Sequence[str]) -> Iterator[str]:
    yield f"<details><summary>{summary}</summary><ul>"
    yield from (f"<li>{escaped(entry)}</li>" for entry in entries[:_MOST_NAMES])
    if len(entries) > _MOST_NAMES:
        yield f"<li>and {len(entries) - _MOST_NAMES:,} more, listed by --format json</li>"
    yield "</ul></details>"
