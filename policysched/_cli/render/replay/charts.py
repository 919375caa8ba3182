"""A replay's charts, as SVG. They hold only numbers: users' words stay in the page, as text."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, PercentFormatter

from policysched._model import Floats

# Paul Tol's muted scheme, which holds up in any colour vision. The grey is for the rest.
COLOURS = ("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#aa4499")
REST, QUIET, INK = "#bbbbbb", "#8c959f", "#1b1f24"
RUN_COLOURS = ("#1f66ab", "#d9730d")
WIDE, NARROW, SMALL = (9.6, 2.6), (3.7, 2.3), (2.3, 1.1)  # in inches, of 100 pixels each

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "policysched",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": QUIET,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "xtick.color": "#57606a",
    "ytick.color": "#57606a",
}
_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
_WAIT_TICKS = {1: "1s", 60: "1min", 3600: "1h", 86400: "1d", 30 * 86400: "30d"}

Size = tuple[float, float]


class Layer(NamedTuple):
    values: Floats
    colour: str
    style: str = "solid"  # of a line


class Point(NamedTuple):
    lost_gpu_hours: float
    wait: float
    is_unbeaten: bool


def over_time(
    size: Size, seconds: Floats, stacked: Sequence[Layer], lines: Sequence[Layer], top: float
) -> str:
    """`seconds` are the edges of the stretches, from the start of the trace."""
    name, unit = next((each for each in _TIME_UNITS if seconds[-1] >= 3 * each[1]), _TIME_UNITS[-1])
    edges, floor = seconds / unit, np.zeros(len(seconds) - 1)

    def draw(axes: Axes) -> None:
        below = floor
        for layer in stacked:
            above = below + layer.values
            axes.stairs(above, edges, baseline=below, fill=True, color=layer.colour, linewidth=0)
            below = above
        for line in lines:
            axes.stairs(line.values, edges, baseline=None, color=line.colour, linestyle=line.style)
        axes.set(xlim=(0, edges[-1]), ylim=(0, max(top, 1) * 1.06))
        axes.xaxis.set_major_locator(MaxNLocator(round(size[0]) + 1, integer=True))
        axes.xaxis.set_major_formatter(f"{{x:,.0f}}{name}")
        axes.yaxis.set_major_locator(MaxNLocator(2 if size == SMALL else 5, integer=True))
        axes.yaxis.set_major_formatter("{x:,.0f}")

    return _svg(size, draw)


def started_within(size: Size, runs: Sequence[tuple[Floats, int]]) -> str:
    """For each run, from its waits and its number of jobs: the share that waited no longer."""
    longest = max([60.0, *(waits.max(initial=0) for waits, _ in runs)]) * 1.2
    grid = np.geomspace(1, longest, 240)

    def draw(axes: Axes) -> None:
        for (waits, jobs), colour, style in zip(runs, RUN_COLOURS, ("-", "--"), strict=False):
            shares = np.searchsorted(np.sort(waits), grid, side="right") / max(jobs, 1)
            axes.plot(grid, shares, style, color=colour, linewidth=2)
        axes.set(xscale="log", xlim=(1, longest), ylim=(0, 1.03))
        axes.xaxis.set_major_locator(FixedLocator(list(_WAIT_TICKS)))
        axes.xaxis.set_major_formatter(lambda seconds, _: _WAIT_TICKS[round(seconds)])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(visible=True, axis="both")

    return _svg(size, draw)


def trade_off(size: Size, points: Sequence[Point]) -> str:
    """Each point has its number in the table, as far as there is room. The unbeaten go first."""
    right, top = (max(each[axis] for each in points) * 1.15 or 1 for axis in (0, 1))
    name, unit = next((each for each in _TIME_UNITS if top >= 3 * each[1]), _TIME_UNITS[-1])
    numbers: dict[Point, list[int]] = {}
    for number, point in sorted(enumerate(points, 1), key=lambda each: not each[1].is_unbeaten):
        numbers.setdefault(point, []).append(number)

    def draw(axes: Axes) -> None:
        for is_unbeaten, colour, line in ((False, REST, ""), (True, RUN_COLOURS[0], ":")):
            own = np.array(sorted(e[:2] for e in points if e.is_unbeaten == is_unbeaten))
            lost, waits = own.reshape(-1, 2).T
            axes.plot(lost, waits / unit, f"o{line}", color=colour, clip_on=False, zorder=3)
        labelled: list[tuple[float, float, float]] = []  # x, y and width, in inches
        for point, same in numbers.items():
            label = ", ".join(map(str, same[:3])) + ", ..." * (len(same) > 3)
            x, y = point.lost_gpu_hours / right * size[0], point.wait / top * size[1]
            width = 0.09 * len(label) + 0.04
            if not any(abs(y - b) < 0.14 and -width < x - a < wide for a, b, wide in labelled):
                labelled.append((x, y, width))
                at = point.lost_gpu_hours, point.wait / unit
                axes.annotate(label, at, (5, 0), textcoords="offset points", va="center")
        axes.set(xlim=(0, right), ylim=(0, top / unit))
        axes.set_xlabel("GPU-hours lost")
        axes.set_ylabel("mean wait")
        axes.xaxis.set_major_locator(MaxNLocator(round(size[0]) + 1))
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(f"{{x:,g}}{name}")

    return _svg((size[0], size[1] + 0.6), draw, titles=0.22)


def _svg(size: Size, draw: Callable[[Axes], None], titles: float = 0) -> str:
    """`titles` is the room, in inches, for those of the axes."""
    text = io.StringIO()
    with _style():
        figure = Figure(figsize=size)
        # Fixed margins, so that charts above one another share their time axis.
        left = ((0.4 if size == SMALL else 0.55) + titles) / size[0]
        bottom = (0.27 + titles) / size[1]
        draw(figure.add_axes((left, bottom, 1 - left - 0.16 / size[0], 0.97 - bottom)))
        figure.savefig(text, format="svg")
    svg = text.getvalue()
    svg = re.sub(r"<(metadata|style)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = re.sub(r' (?:xmlns(?::\w+)?="[^"]*"|id="(?:[a-z.2]+_\d+)")', "", svg)
    return re.sub(r"\s+", " ", re.sub(r"(\d\.\d\d)\d+", r"\1", svg))


@contextmanager
def _style() -> Iterator[None]:
    with mpl.rc_context():
        mpl.rcdefaults()  # a user's own settings must not change the page
        mpl.rcParams.update(_STYLE)  # type: ignore[arg-type,unused-ignore]
        yield
