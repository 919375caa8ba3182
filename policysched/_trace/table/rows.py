"""Reads a table's rows into jobs."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from policysched._files import InputError, Source
from policysched._model import DEFAULT_GRACE_SECONDS
from policysched._trace.events import MOST_JOBS
from policysched._trace.table import cells
from policysched._trace.table.header import Layout
from policysched._trace.table.sheet import Sheet

_OF_SLURM = {
    "jobid": "name",
    "jobidraw": "name",
    "account": "namespace",
    "elapsed": "duration",
    "elapsedraw": "duration",
    "nnodes": "pods",
    "alloctres": "tres",
    "reqtres": "tres",
}
_OF_PODS = ("gpu", "cpu", "memory", "pods", "priority", "grace")
_LAYOUT = Layout(
    required=("submit", "duration"),
    optional=("name", "namespace", *_OF_PODS, "checkpoint", "restart"),
    keyed=("label", "annotation"),
    aliases=_OF_SLURM,
)
_PER_JOB = ("submit", "duration", "name")
_MOST_PRIORITY = 2**31 - 1


class Template(NamedTuple):
    """What many jobs have in common. Amounts are for each pod."""

    namespace: str
    gpu: Fraction
    cpu: Fraction
    memory: Fraction
    pods: int
    priority: int
    grace: float
    checkpoint: float | None
    restart: float | None
    labels: tuple[tuple[str, str], ...]
    annotations: tuple[tuple[str, str], ...]

    @property
    def is_share(self) -> bool:
        return self.gpu.denominator > 1


class Row(NamedTuple):
    submit: float
    position: int
    duration: float
    name: str
    template: Template


class Table(Sheet):
    def __init__(self, source: Source) -> None:
        super().__init__(source, _LAYOUT)
        header = self._header
        name = header.columns.get("name")
        self._has_slurm_ids = name is not None and header.titles[name].lower() in _OF_SLURM
        self._shared = [at for name, at in header.columns.items() if name not in _PER_JOB]
        self._templates: dict[tuple[str, ...], Template] = {}
        self._notes: Counter[str] = Counter()
        self._first_line = 0  # with a job
        self.has_dates: bool | None = None
        self.rows = list(self._rows())
        notes = (f"{source.name}: {note}: {count:,} rows" for note, count in self._notes.items())
        self.warnings = [*header.warnings, *notes]
        if not self.rows:
            raise InputError(f"{source.name}:{header.line}: there is no job below the header")
        if _look_like_date_serials(self.rows):
            self.warnings.append(
                f"{source.name}:{self._first_line}: submit is read as seconds, but looks like a "
                "spreadsheet's count of days; export it as a time such as 2025-01-31T09:00:00"
            )

    def _rows(self) -> Iterator[Row]:
        position = 0
        for _ in self._walk():
            if self._is_a_job():
                position += 1
                if position > MOST_JOBS:
                    raise self._error(f"a trace may have {MOST_JOBS:,} jobs at most")
                yield self._row(position)

    def _is_a_job(self) -> bool:
        if self._has_slurm_ids and "." in self._text("name"):  # a step of the job above
            return False
        if "tres" in self._header.columns and not self._text("tres"):
            self._notes["left out, as Slurm gave them no resources"] += 1
            return False
        return True

    def _row(self, position: int) -> Row:
        submit, is_date = self._read("submit", cells.moment)
        if self.has_dates not in (None, is_date):
            raise self._bad("submit", f"{'a date' if self.has_dates else 'seconds'}, as above")
        self.has_dates, self._first_line = is_date, self._first_line or self._line
        key = tuple([self._cells[at] for at in self._shared])
        template = self._templates.get(key) or self._templates.setdefault(key, self._template())
        if 0 < template.memory < 2**20:
            self._notes["memory is in bytes unless it has a unit such as Gi, and is under 1Mi"] += 1
        name = self._text("name") or f"job-{position}"
        return Row(submit, position, self._read("duration", cells.duration), name, template)

    def _template(self) -> Template:
        def amount(column: str, examples: str) -> Fraction:
            return self._optional(column, lambda text: cells.quantity(text, examples), Fraction(0))

        def whole(column: str, least: int, most: int, default: int) -> int:
            return self._optional(column, lambda t: cells.whole_number(t, least, most), default)

        totals = self._optional("tres", cells.slurm_resources, dict[str, Fraction]())
        pods = whole("pods", 1, cells.MOST_PODS, int(totals.get("pods", 1)))
        each = {name: total / pods for name, total in totals.items()}
        if "/" in self._text("namespace"):
            raise self._bad("namespace", 'a name with no "/"')
        return Template(
            namespace=self._text("namespace") or "default",
            gpu=self._optional("gpu", cells.gpus, Fraction(math.ceil(each.get("gpu", 0)))),
            cpu=amount("cpu", "4, 0.5 or 500m") or each.get("cpu", Fraction(0)),
            memory=amount("memory", "512Mi or 64Gi") or each.get("memory", Fraction(0)),
            pods=pods,
            priority=whole("priority", -_MOST_PRIORITY - 1, _MOST_PRIORITY, 0),
            grace=self._optional("grace", cells.duration, DEFAULT_GRACE_SECONDS),
            checkpoint=self._optional("checkpoint", cells.duration, None),
            restart=self._optional("restart", cells.duration, None),
            labels=tuple(self._keyed("label.")),
            annotations=tuple(self._keyed("annotation.")),
        )

    def _keyed(self, prefix: str) -> Sequence[tuple[str, str]]:
        columns = (each for each in self._header.columns if each.startswith(prefix))
        return [(each.removeprefix(prefix), text) for each in columns if (text := self._text(each))]


def _look_like_date_serials(rows: Sequence[Row]) -> bool:
    """Days since 1900: read as seconds, every job would arrive before a usual one had ended."""
    first, last = min(row.submit for row in rows), max(row.submit for row in rows)
    is_in_range = 20_000 <= first < last <= 80_000 and any(row.submit % 1 for row in rows)
    return is_in_range and last - first < statistics.median(row.duration for row in rows)
