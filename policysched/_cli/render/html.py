"""What templates/simulation.html shows of a simulation."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from policysched._cli.render.disruptions import HELD_BY, fate
from policysched._cli.render.figures import amount, count, device_names, share
from policysched._cli.render.page import page
from policysched._cli.render.queues.standing import cover_name
from policysched._cli.render.queues.tables import outside_queues, pool_grid, queue_grid
from policysched._model import GPU_RESOURCES
from policysched._simulator import (
    GPU_DEVICES,
    Allocation,
    NodeLoad,
    Simulation,
    Usage,
    group_waiting,
)

_MOST_NAMED_TILES = 48
_MOST_NAMES = 200
# Each has a colour in report.css, by its index.
_BANDS = ("empty", "up to 25%", "up to 50%", "up to 75%", "over 75%", "full", "has none")


class _Tab(NamedTuple):
    """A resource that the map of nodes can be coloured by."""

    resource: str
    is_open: bool
    nodes_in_band: Counter[int]


class _Tile(NamedTuple):
    """A node on the map."""

    name: str
    loads: list[Allocation]  # one for each tab
    details: list[str]  # the lines that pointing at it shows
    strands_gpus: bool


def as_html(simulation: Simulation, usage: Usage, caption: str) -> str:
    resources = [each.resource for each in usage.totals if each.allocatable]
    nodes = sorted(usage.nodes, key=lambda each: _natural_order(each.node.name))
    return page(
        "simulation.html",
        caption=caption,
        figures=_figures(simulation, usage),
        totals=usage.totals,
        queues=queue_grid(simulation.queues or (), _MOST_NAMES),
        outside_queues=outside_queues(simulation.queues or ()),
        pools=pool_grid(simulation.pools),
        placed_in_queues=_placed_in_queues(simulation),
        tabs=_tabs(nodes, resources),
        nodes=[_tile(each, resources) for each in nodes],
        are_nodes_named=len(nodes) <= _MOST_NAMED_TILES,
        stranding_nodes=sum(each.stranded_gpus > 0 for each in nodes),
        with_devices=[
            f"{each.pod.full_name} on {each.node}: {device_names(each.devices)}"
            for each in simulation.outcomes
            if each.devices
        ],
        waiting=group_waiting(simulation.outcomes),
        preempted=[
            f"{each.victim.pod.full_name} on {each.victim.node}"
            + (
                f" ({fate(each)})"
                if each.victim.destination or not each.preemptor
                else f", {each.grounds}" + ("" if simulation.queues is None else f" ({each.cause})")
            )
            for each in simulation.preemptions
        ],
        due=[
            f"{e.namespace}/{e.name} on {e.node}, by {e.rule}, held back by {HELD_BY[e.held_by]}"
            for e in simulation.due
        ],
        bands=_BANDS,
        most_names=_MOST_NAMES,
        band=_band,
        in_words=_in_words,
        percent=_percent,
        share=share,
    )


def _figures(simulation: Simulation, usage: Usage) -> list[tuple[float, str]]:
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
    return figures


def _placed_in_queues(simulation: Simulation) -> dict[str, list[str]]:
    placed: dict[str, list[str]] = {}
    for each in simulation.outcomes:
        standing = simulation.standing_of(each.pod)
        if each.node and standing.queue is not None:
            how = "by borrowing" if standing.borrowing else "within a guarantee"
            pool = "" if standing.pool is None else f" ({standing.pool})"
            line = f"{each.pod.full_name} on {each.node}{pool}, in {standing.queue}"
            if standing.borrowing and standing.coverage:
                line += f", covered by {cover_name(standing)}"
            placed.setdefault(how, []).append(line)
    return placed


def _tabs(nodes: Sequence[NodeLoad], resources: Sequence[str]) -> list[_Tab]:
    """The page opens on GPUs if the cluster has any."""
    gpus = [name for name in resources if name in (*GPU_RESOURCES, GPU_DEVICES)]
    return [
        _Tab(name, name == (gpus or resources)[0], Counter(_band(each.of(name)) for each in nodes))
        for name in resources
    ]


def _tile(load: NodeLoad, resources: Sequence[str]) -> _Tile:
    loads = [load.of(name) for name in resources]
    details = [load.node.name + (" (cordoned)" if load.node.cordoned else "")]
    if load.pool is not None:
        details.append(f"pool: {load.pool}")
    details += [f"{each.resource}: {_in_words(each)}" for each in loads if each.allocatable]
    if load.stranded_gpus:
        details.append(f"{count(load.stranded_gpus, 'GPU')} stranded")
    return _Tile(load.node.name, loads, details, load.stranded_gpus > 0)


def _band(load: Allocation) -> int:
    if not load.allocatable:
        return _BANDS.index("has none")
    if load.requested >= load.allocatable:
        return _BANDS.index("full")
    return int(-(-4 * load.requested // load.allocatable))


def _percent(load: Allocation) -> float:
    return min(100 * load.requested / max(load.allocatable, 1), 100)


def _in_words(load: Allocation) -> str:
    return f"{amount(load.resource, load.requested)} of {amount(load.resource, load.allocatable)}"


def _natural_order(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)
