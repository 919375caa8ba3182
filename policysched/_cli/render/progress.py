"""Progress on stderr, shown only once a run has proved to be long."""

import sys
from time import monotonic
from types import TracebackType
from typing import Self

_QUIET_SECONDS = 2.0
_TERMINAL_INTERVAL = 0.2
_LOG_INTERVAL = 5.0
_BAR = 30
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """Call it with a count. A terminal gets one changing line; a log, a line now and then."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label, self._total = label, total
        self._of_total = "" if total is None else f" of {total:,}"
        self._due = monotonic() + _QUIET_SECONDS
        self._drawn = False

    def __call__(self, count: int) -> None:
        if (now := monotonic()) < self._due:
            return
        line = f"{self._label}: {count:,}{self._of_total}"
        self._drawn = sys.stderr.isatty()
        if self._drawn and self._total:
            line += f" [{'#' * (_BAR * min(count, self._total) // self._total):{_BAR}}]"
        self._due = now + (_TERMINAL_INTERVAL if self._drawn else _LOG_INTERVAL)
        sys.stderr.write(_CLEAR_LINE + line if self._drawn else line + "\n")
        sys.stderr.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._drawn:
            sys.stderr.write(_CLEAR_LINE)
            sys.stderr.flush()
