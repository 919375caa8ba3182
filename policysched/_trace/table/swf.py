"""Reads the Standard Workload Format, version 2.2, of the Parallel Workloads Archive."""

import re
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from policysched._files import InputError, Source
from policysched._trace.events import MOST_JOBS
from policysched._trace.table import cells
from policysched._trace.table.jobs import Jobs, Notes, Row, Template

_NUMBERS = re.compile(r"[-+.0-9eE]+(?:\s+[-+.0-9eE]+){4}")
_START = re.compile(r"\s*;\s*UnixStartTime:\s*([0-9]{1,10})\b")
_PARTIAL_RUNS = (2, 3, 4)
_LARGEST = 32e9


class _Fields(NamedTuple):
    """A negative one is unknown. Times are in seconds, and memory in kilobytes a processor."""

    number: float
    submit: float
    wait: float
    run_time: float
    processors: float
    cpu_time: float
    used_memory: float
    asked_processors: float
    asked_time: float
    asked_memory: float
    status: float
    user: float
    group: float
    executable: float
    queue: float
    partition: float
    preceding_job: float
    think_time: float


def is_swf(source: Source) -> bool:
    """A table begins with a header, and this with a job."""
    data = (line.partition(";")[0].strip() for line in source.lines())
    return bool(_NUMBERS.match(next(filter(None, data), "")))


def read_swf(source: Source) -> Jobs:
    notes, epoch, template_of = Notes(source.name), None, cache(_template)
    rows: list[Row] = []
    parts: dict[str, Row] = {}
    for line, text in enumerate(source.lines(), 1):
        if start := _START.match(text):
            epoch = float(start[1]) or None
        if not (words := text.partition(";")[0].split()):
            continue
        job = _fields(words, f"{source.name}:{line}")
        cpus = job.processors if job.processors > 0 else job.asked_processors
        name = f"{job.number:.0f}"
        if why := _why_no_job(
            job, cpus, is_continued=job.status in _PARTIAL_RUNS and name in parts
        ):
            notes.add(f"left out, as {why}", line)
            continue
        if len(rows) + len(parts) == MOST_JOBS:
            raise InputError(f"{source.name}:{line}: a trace may have {MOST_JOBS:,} jobs at most")
        template = template_of(
            cpus, job.asked_memory, job.group, job.user, job.queue, job.partition
        )
        row = Row(job.submit, line, job.run_time, name, template, max(job.asked_time, 0))
        if job.status not in _PARTIAL_RUNS:
            rows.append(row)
        elif earlier := parts.get(name):
            parts[name] = earlier._replace(duration=earlier.duration + row.duration)
        else:
            parts[name] = row
    # Beside its parts, a job may have a line that sums them up.
    whole = {row.name for row in rows if row.name in parts}
    rows += [row for name, row in parts.items() if name not in whole]
    if not rows:
        raise InputError("\n".join([f"{source.name}: it has no job that ran", *notes.warnings()]))
    return Jobs(rows, notes.warnings(), epoch=epoch)


def _fields(words: list[str], place: str) -> _Fields:
    if len(words) != len(_Fields._fields):
        raise InputError(
            f"{place}: this line has {len(words)} fields, and the Standard Workload Format has 18"
        )
    numbers = []
    for index, word in enumerate(words, 1):
        if not (cells.is_number(word.removeprefix("-")) and abs(float(word)) < _LARGEST):
            raise InputError(
                f"{place}: field {index} is {cells.quote(word)}, and must be a number below "
                f"{_LARGEST:,.0f} such as 90 or 1.5, or -1 if it is unknown"
            )
        numbers.append(float(word))
    return _Fields._make(numbers)


def _why_no_job(job: _Fields, cpus: float, *, is_continued: bool) -> str:
    if job.run_time < 0:
        return "they have no run time"
    if job.submit < 0 and not is_continued:
        return "they have no submit time"
    return "" if cpus > 0 else "they have no processors"


def _template(
    cpus: float, kilobytes: float, group: float, user: float, queue: float, partition: float
) -> Template:
    named = {"user": user, "queue": queue, "partition": partition}
    return Template(
        namespace=f"group-{group:.0f}" if group >= 0 else "default",
        cpu=Fraction(cpus),
        memory=Fraction(max(kilobytes, 0) * 1024 * cpus),
        is_divisible=True,
        labels=tuple((key, f"{number:.0f}") for key, number in named.items() if number >= 0),
    )
