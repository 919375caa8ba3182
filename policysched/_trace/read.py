"""Opens a trace of either form."""

from codecs import BOM_UTF8
from io import BufferedReader

from policysched._files import decode_source, opened
from policysched._trace.events import Trace
from policysched._trace.recorded import RecordedTrace
from policysched._trace.table.trace import TableTrace

_MOST_TABLE_MEBIBYTES = 4096


def read_trace(path: str, epoch: float | None = None) -> Trace:
    """`epoch` is the time from which a table's plain seconds count."""
    with opened(path) as (name, file):
        buffered = BufferedReader(file)  # type: ignore[type-var]
        try:
            if buffered.peek(64).removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                return RecordedTrace(name, buffered)
            return TableTrace(decode_source(name, buffered, _MOST_TABLE_MEBIBYTES), epoch)
        finally:
            buffered.detach()
