"""Reads the rows of a table in our own columns."""

import statistics
from collections.abc import Iterator, Sequence
from fractions import Fraction

from policysched._files import InputError, Source
from policysched._model import DEFAULT_GRACE_SECONDS
from policysched._trace.events import MOST_JOBS
from policysched._trace.table import cells
from policysched._trace.table.header import Layout
from policysched._trace.table.jobs import Jobs, Notes, Row, Template
from policysched._trace.table.sheet import Sheet

_OF_PODS = ("gpu", "cpu", "memory", "pods", "priority", "grace")
_MOST_PRIORITY = 2**31 - 1


class Table(Sheet):
    LAYOUT = Layout(
        required=("submit", "duration"),
        optional=("name", "namespace", *_OF_PODS, "checkpoint", "restart"),
        keyed=("label", "annotation"),
        aliases={"jobid": "name", "account": "namespace"},
    )
    _PER_JOB: tuple[str, ...] = ("submit", "duration", "name")

    def __init__(self, source: Source) -> None:
        super().__init__(source, self.LAYOUT)
        self._shared = [at for e, at in self._header.columns.items() if e not in self._PER_JOB]
        self._templates: dict[tuple[str, ...], Template] = {}
        self._notes = Notes(source.name)
        self._first_line = 0  # with a job
        self._has_dates: bool | None = None

    def jobs(self) -> Jobs:
        rows, name = list(self._rows()), self._source.name
        notes = self._notes.warnings()
        if not rows:
            problem = f"{name}:{self._header.line}: there is no job below the header"
            raise InputError("\n".join([problem, *notes]))
        if _look_like_date_serials(rows):
            notes.append(
                f"{name}:{self._first_line}: submit is read as seconds, but looks like a "
                "spreadsheet's count of days; export it as a time such as 2025-01-31T09:00:00"
            )
        return Jobs(rows, [*self._header.warnings, *notes], bool(self._has_dates))

    def _rows(self) -> Iterator[Row]:
        for position, _ in enumerate(self._walk(), 1):
            yield self._row(position)

    def _row(self, position: int) -> Row:
        if position > MOST_JOBS:
            raise self._error(f"a trace may have {MOST_JOBS:,} jobs at most")
        submit = self._moment("submit")
        self._first_line = self._first_line or self._line
        key = tuple([self._cells[at] for at in self._shared])
        template = self._templates.get(key) or self._templates.setdefault(key, self._template())
        if 0 < template.memory < 2**20:
            note = "memory is in bytes unless it has a unit such as Gi, and is under 1Mi"
            self._notes.add(note, self._line)
        name = self._text("name") or f"job-{position}"
        return Row(submit, position, self._read("duration", cells.duration), name, template)

    def _moment(self, column: str) -> float:
        seconds, is_date = self._read(column, cells.moment)
        if self._has_dates not in (None, is_date):
            raise self._bad(column, f"{'a date' if self._has_dates else 'seconds'}, as above")
        self._has_dates = is_date
        return seconds

    def _template(self) -> Template:
        def amount(column: str, examples: str) -> Fraction:
            return self._optional(column, lambda text: cells.quantity(text, examples), Fraction(0))

        if "/" in self._text("namespace"):
            raise self._bad("namespace", 'a name with no "/"')
        return Template(
            namespace=self._text("namespace") or "default",
            gpu=self._optional("gpu", cells.gpus, Fraction(0)),
            cpu=amount("cpu", "4, 0.5 or 500m"),
            memory=amount("memory", "512Mi or 64Gi"),
            pods=self._whole("pods", 1, cells.MOST_PODS) or 1,
            priority=self._whole("priority", -_MOST_PRIORITY - 1, _MOST_PRIORITY),
            grace=self._optional("grace", cells.duration, DEFAULT_GRACE_SECONDS),
            checkpoint=self._optional("checkpoint", cells.duration, None),
            restart=self._optional("restart", cells.duration, None),
            labels=tuple(self._keyed("label.")),
            annotations=tuple(self._keyed("annotation.")),
        )

    def _whole(self, column: str, least: int, most: int) -> int:
        return self._optional(column, lambda text: cells.whole_number(text, least, most), 0)

    def _keyed(self, prefix: str) -> Sequence[tuple[str, str]]:
        columns = (each for each in self._header.columns if each.startswith(prefix))
        return [(each.removeprefix(prefix), text) for each in columns if (text := self._text(each))]


def _look_like_date_serials(rows: Sequence[Row]) -> bool:
    """Days since 1900: read as seconds, every job would arrive before a usual one had ended."""
    first, last = min(row.submit for row in rows), max(row.submit for row in rows)
    is_in_range = 20_000 <= first < last <= 80_000 and any(row.submit % 1 for row in rows)
    return is_in_range and last - first < statistics.median(row.duration for row in rows)
