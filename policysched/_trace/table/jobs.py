"""The jobs of a table, whichever form it was read from."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

from policysched._model import DEFAULT_GRACE_SECONDS

_MOST_NAMED = 3


class Template(NamedTuple):
    """What many jobs have in common. Amounts are for each pod."""

    namespace: str = "default"
    gpu: Fraction = Fraction(0)
    cpu: Fraction = Fraction(0)
    memory: Fraction = Fraction(0)
    pods: int = 1
    odd_gpus: int = 0  # so many of its pods have one more
    gpu_types: tuple[str, ...] = ()  # any of them will do
    is_divisible: bool = False  # its one pod stands for as many as its CPUs need nodes
    priority: int = 0
    grace: float = DEFAULT_GRACE_SECONDS
    checkpoint: float | None = None
    restart: float | None = None
    labels: tuple[tuple[str, str], ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()

    @property
    def is_share(self) -> bool:
        return self.gpu.denominator > 1

    def divided(self, pods: int) -> "Template":
        """Takes its amounts as a whole job's, and never rounds them up."""
        gpu, odd_gpus = divmod(int(self.gpu), pods)
        return self._replace(
            pods=pods,
            gpu=Fraction(gpu),
            odd_gpus=odd_gpus,
            cpu=Fraction(self.cpu * 1000 // pods, 1000),
            memory=Fraction(self.memory // pods),
        )


class Row(NamedTuple):
    submit: float
    position: int
    duration: float
    name: str
    template: Template
    limit: float | None = None
    urgency: int = 0

    @property
    def deadline(self) -> int | None:
        """A job that was killed a little late must not be evicted for that, and run again."""
        return math.ceil(max(self.limit, self.duration)) if self.limit else None


class Jobs(NamedTuple):
    rows: list[Row]
    warnings: list[str]
    has_dates: bool = False
    epoch: float | None = None  # if the file gives the time of its second 0


class Notes:
    """Counts the rows of which each thing is to be said, and names the first few."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._counts: Counter[str] = Counter()
        self._lines: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, note: str, line: int) -> None:
        self._counts[note] += 1
        if self._counts[note] <= _MOST_NAMED:
            self._lines[note].append(line)

    def warnings(self) -> list[str]:
        return [f"{self._file}: {note}: {self._places(note)}" for note in self._counts]

    def _places(self, note: str) -> str:
        count, lines = self._counts[note], ", ".join(map(str, self._lines[note]))
        more = ", ..." * (count > _MOST_NAMED)
        return f"1 row (line {lines})" if count == 1 else f"{count:,} rows (lines {lines}{more})"
