"""Reads Slurm's accounting, as `sacct --parsable2` prints it."""

import re
from collections.abc import Iterator
from fractions import Fraction

from policysched._files import Source
from policysched._trace.table import cells
from policysched._trace.table.header import possible_titles
from policysched._trace.table.jobs import Row, Template
from policysched._trace.table.rows import Table
from policysched._trace.table.sheet import RowError

_SIGNS = {"elapsed", "elapsedraw", "alloctres", "reqtres", "jobidraw", "nnodes"}
_NO_VALUE = ("", "unknown", "none", "invalid", "unlimited", "partition_limit")
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_STEP = re.compile(r"[0-9_+]+\.")
_TYPED_GPU = "gres/gpu:"
_MOST_PRIORITY = 2**32 - 1


def is_sacct(source: Source) -> bool:
    return any("submit" in each and each & _SIGNS for each in possible_titles(source))


class Sacct(Table):
    LAYOUT = Table.LAYOUT._replace(
        aliases={
            **Table.LAYOUT.aliases,
            "jobidraw": "name",
            "elapsedraw": "duration",
            "elapsed": "duration",
            "priority": "urgency",
            "nnodes": "nodes",
            "allocnodes": "nodes",
            "alloccpus": "cpus",
            "ncpus": "cpus",
            "reqcpus": "cpus",
            "alloctres": "given",
            "reqtres": "asked",
            "timelimitraw": "minutes",
            "timelimit": "limit",
            "eligible": "eligible",
            "start": "start",
            "state": "state",
        },
        is_foreign=True,
    )
    _PER_JOB = (*Table._PER_JOB, "urgency", "minutes", "limit", "eligible", "start", "state")

    def _rows(self) -> Iterator[Row]:
        """Nobody can mend what a program wrote, so only a file that is mostly bad is refused."""
        jobs = errors = 0
        first: RowError | None = None
        for _ in self._walk(checks_width=False):
            try:
                self._check_width()
                if why := self._why_no_job():
                    self._notes.add(f"left out, as {why}", self._line)
                else:
                    yield self._row(jobs + 1)
                    jobs += 1
            except RowError as error:
                first, errors = first or error, errors + 1
                self._notes.add(f"left out, as {error.rule}", self._line)
        if first and errors > jobs:
            raise first

    def _why_no_job(self) -> str:
        columns = self._header.columns
        if _STEP.match(self._text("name")) and self._title("name").lower() != "name":
            return "they are steps within jobs"
        is_unstarted = "start" in columns and not self._has("start")
        if is_unstarted or self._text("state").upper() == "PENDING":
            return "they never started"
        if (tres := self._tres_column()) and not self._text(tres):
            return "Slurm gave them no resources"
        for column in ("submit", "duration"):
            if not self._has(column):
                return f"{self._title(column)} is {self._text(column) or 'empty'}"
        return ""

    def _row(self, position: int) -> Row:
        row = super()._row(position)
        limit = None
        if self._has("minutes"):
            limit = 60.0 * self._whole("minutes", 0, 2**32)
        elif self._has("limit"):
            limit = self._read("limit", cells.duration)
        eligible = self._moment("eligible") if self._has("eligible") else row.submit
        urgency = self._whole("urgency", 0, _MOST_PRIORITY) if self._has("urgency") else 0
        if self._text("state").upper() == "RUNNING":
            self._notes.add("given the run time seen so far, as they still ran", self._line)
        return row._replace(submit=max(row.submit, eligible), limit=limit, urgency=urgency)

    def _template(self) -> Template:
        """A column of ours, such as `gpu`, is for each pod and goes before Slurm's totals."""
        own = super()._template()
        given = self._optional(self._tres_column(), _tres, dict[str, Fraction]())
        # A job that asked for any GPU is not tied to the type that it happened to get.
        asked = self._optional("asked", _tres, given)
        typed = [amount for key, amount in given.items() if key.startswith(_TYPED_GPU)]
        totals = {key: self._optional(f"{key}s", _count, Fraction(0)) for key in ("node", "cpu")}
        for key, total in totals.items():  # what it was given goes before what it asked for
            if key in given and (not total or self._tres_column() == "given"):
                totals[key] = given[key]
        nodes = totals["node"] or 1
        if nodes > cells.MOST_PODS:
            raise self._row_error(f"a job may have {cells.MOST_PODS:,} nodes at most")
        each = Template(
            gpu=given.get("gres/gpu", sum(typed, Fraction(0))),  # a site may track only the types
            cpu=totals["cpu"],
            memory=given.get("mem", Fraction(0)),
        ).divided(own.pods if self._text("pods") else int(nodes))
        if self._text("gpu"):
            each = each._replace(gpu=own.gpu, odd_gpus=0)
        types = (e.removeprefix(_TYPED_GPU) for e in asked if e.startswith(_TYPED_GPU) and asked[e])
        return own._replace(
            pods=each.pods,
            gpu=each.gpu,
            odd_gpus=each.odd_gpus,
            gpu_types=tuple(sorted(types)),
            cpu=own.cpu or each.cpu,
            memory=own.memory or each.memory,
        )

    def _tres_column(self) -> str:
        return next((each for each in ("given", "asked") if each in self._header.columns), "")

    def _has(self, column: str) -> bool:
        return self._text(column).lower() not in _NO_VALUE


def _count(text: str, unit: str = "") -> Fraction:
    """Slurm shortens counts as it does bytes, so 2,048 nodes are `2K`."""
    if not (found := _AMOUNT.fullmatch(text.upper())):
        raise ValueError("a count such as 8 or 2K")
    amount = Fraction(found[1]) * 1024 ** " KMGTP".index(found[2] or unit or " ")
    if amount >= 2**62:
        raise ValueError("a smaller count")
    return Fraction(round(amount))


def _tres(text: str) -> dict[str, Fraction]:
    """The totals that we use, of a list such as `billing=8,cpu=8,gres/gpu=2,mem=64G,node=1`."""
    try:
        return {
            key: _count(amount, "M" if key == "mem" else "")
            for key, amount in (each.split("=") for each in text.lower().split(","))
            if key in ("cpu", "mem", "node", "gres/gpu") or key.startswith(_TYPED_GPU)
        }
    except ValueError:
        raise ValueError("a list such as cpu=8,gres/gpu=2,mem=64G,node=1") from None
