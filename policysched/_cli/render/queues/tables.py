"""The tables of queues and of pools, for the terminal and the page alike."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from policysched._cli.program import PROGRAM
from policysched._cli.render.figures import amount, count
from policysched._cli.render.terminal import table
from policysched._engine import QueueStatus
from policysched._model import is_gpu, split_pool
from policysched._simulator import PoolStatus

MOST_QUEUES = 40
_NONE = "(none)"
_COLUMNS = (
    *("QUEUE", "RESOURCE", "POOL", "GUARANTEE", "KEEP", "LIMIT", "IN USE", "BORROWED", "SHARE"),
    *("USAGE", "PRIORITY", "WEIGHT", "RUNNING", "WAITING"),
)
# These columns are left out if every row has this or nothing.
_UNREMARKABLE = {"POOL": "(all)", "KEEP": "-", "PRIORITY": "0"}


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_out: int = 0


def queue_table(queues: Sequence[QueueStatus], most: int = MOST_QUEUES) -> str:
    header, rows, left_out = queue_grid(queues, most)
    text = table(header, rows, numbers_from=header.index("GUARANTEE"))
    if left_out:
        rest = count(left_out, "more queue")
        text += f"\nand {rest}; `{PROGRAM} queues` shows any by name, or all with --format json"
    return text


def queue_grid(queues: Sequence[QueueStatus], most: int) -> Grid:
    """Each queue is indented under those of its ancestors that are shown."""
    shown = _most_telling(queues, most)
    names = {each.name for each in shown}
    usual = sorted({split_pool(name)[0] for each in queues for name in _named(each)})
    rows = [
        row
        for each in shown
        for row in _rows(each, len(names.intersection(each.path[:-1])), usual or ["cpu", "gpu"])
    ]
    header = [
        title
        for title in _COLUMNS
        if title not in _UNREMARKABLE
        or any(row.get(title, "-") not in ("-", _UNREMARKABLE[title]) for row in rows)
    ]
    cells = [[row.get(title, "") for title in header] for row in rows]
    return Grid(header, cells, len(queues) - len(shown))


def pool_table(pools: Sequence[PoolStatus]) -> str:
    header, rows, _ = pool_grid(pools)
    return table(header, rows, numbers_from=1)


def pool_grid(pools: Sequence[PoolStatus]) -> Grid:
    def row(pool: PoolStatus) -> list[str]:
        held = pool.gpus_in_queues, pool.gpus_outside_queues
        gpus = (amount("gpu", each) for each in (pool.gpus, *held, max(pool.gpus - sum(held), 0)))
        return [_NONE if pool.name is None else pool.name, f"{pool.nodes:,}", *gpus]

    return Grid(("POOL", "NODES", "GPUS", "IN QUEUES", "OUTSIDE", "FREE"), list(map(row, pools)))


def outside_queues(queues: Sequence[QueueStatus]) -> str:
    gpus = sum(each.requested["gpu"] for each in queues if each.name is None)
    noun = "GPU is" if gpus == 1 else "GPUs are"
    return f"{amount('gpu', gpus)} {noun} held outside any queue." if gpus else ""


def first_place(queue: QueueStatus) -> float:
    return next(iter(queue.waiting), math.inf)


def _most_telling(queues: Sequence[QueueStatus], most: int) -> list[QueueStatus]:
    """Those whose jobs come first, and then the busiest, each with its ancestors."""
    given = {each.name for each in queues}
    kept: set[str | None] = set()
    for each in sorted(queues, key=lambda each: (first_place(each), -each.running)):
        if len(kept) >= most:
            break
        kept |= given.intersection((each.name, *each.path))
    return [each for each in queues if each.name in kept]


def _named(queue: QueueStatus) -> set[str]:
    return {*queue.spec.guarantee, *queue.spec.limit} if queue.spec else set()


def _resources(queue: QueueStatus, usual: Sequence[str]) -> list[str]:
    """Those that it names, or else those of `usual` in use. Its GPUs are shown in any case."""
    held = queue.requested
    names = _named(queue) or {each for each in usual if held[each] and each != "gpu"}
    pooled = {name for name in held if name != "gpu" and split_pool(name)[0] == "gpu"}
    has_total = any(is_gpu(name) and split_pool(name)[1] is None for name in names)
    if not has_total and held["gpu"] > sum(held[name] for name in pooled):
        names.add("gpu")
    return sorted(names | pooled) or [usual[0]]


def _rows(queue: QueueStatus, depth: int, usual: Sequence[str]) -> Iterator[dict[str, str]]:
    spec, has_name = queue.spec, queue.name is not None
    once = {
        "PRIORITY": f"{spec.priority:g}" if spec else "-",
        "WEIGHT": f"{spec.weight:g}" if spec else "-",
        "RUNNING": f"{queue.running:,}",
        "WAITING": f"{queue.waiting_pods:,}",
    }
    for index, name in enumerate(_resources(queue, usual)):
        resource, pool = split_pool(name)
        figures: dict[str, Mapping[str, float]] = {
            "GUARANTEE": spec.guarantee if spec else {},
            "KEEP": spec.keep if spec else {},
            "LIMIT": spec.limit if spec else {},
            "IN USE": {name: queue.requested[name]},
            "BORROWED": {name: queue.borrowed[name]} if has_name else {},
            "SHARE": queue.share,
            "USAGE": queue.usage,
        }
        yield {
            "QUEUE": "  " * depth + (_NONE if queue.name is None else queue.name or '""'),
            "RESOURCE": resource,
            "POOL": pool or _UNREMARKABLE["POOL"],
            **{title: amount(name, e[name]) if name in e else "-" for title, e in figures.items()},
            **({} if index else once),
        }
