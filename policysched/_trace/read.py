"""Opens a trace of any form."""

from codecs import BOM_UTF8
from io import BufferedReader

from policysched._files import InputError, Source, decode_source, opened
from policysched._trace.events import Trace
from policysched._trace.recorded import RecordedTrace
from policysched._trace.table.jobs import Jobs
from policysched._trace.table.rows import Table
from policysched._trace.table.sacct import Sacct, is_sacct
from policysched._trace.table.swf import is_swf, read_swf
from policysched._trace.table.trace import TableTrace

_MOST_TABLE_MEBIBYTES = 4096
_OTHER_FORMS = {
    b"\x1f\x8b": "it is compressed; unpack it, as in `zcat FILE | policysched replay --trace -`",
    b"PK\x03\x04": "it is a workbook or a zip archive; export the table as CSV",
    b"PAR1\x15": "it is a Parquet file; export the table as CSV",
}


def read_trace(path: str, epoch: float | None = None) -> Trace:
    """`epoch` is the time from which a table's plain seconds count."""
    with opened(path) as (name, file):
        buffered = BufferedReader(file)  # type: ignore[type-var]
        try:
            start = buffered.peek(64)
            for signature, advice in _OTHER_FORMS.items():
                if start.startswith(signature):
                    raise InputError(f"{name}: {advice}")
            if start.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                return RecordedTrace(name, buffered)
            return TableTrace(_jobs_in(decode_source(name, buffered, _MOST_TABLE_MEBIBYTES)), epoch)
        finally:
            buffered.detach()


def _jobs_in(source: Source) -> Jobs:
    if is_swf(source):
        return read_swf(source)
    return (Sacct if is_sacct(source) else Table)(source).jobs()
