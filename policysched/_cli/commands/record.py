"""`policysched record`."""

from pathlib import Path
from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared, values
from policysched._cli.render.logs import LogFormat, LogLevel, log_to_stderr
from policysched._files import InputError


def record(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="A new file for the trace.")
    ],
    length: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="Stop after this long, such as 168h."),
    ] = None,
    annotations: shared.AnnotationOption = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Follow a live cluster until Ctrl-C, and write its workload as a trace for `replay`.

    It only reads, and leaves out what `snapshot` leaves out.
    """
    from policysched._live import record

    seconds = None if length is None else _api.parsed("--for", length, values.positive_duration)
    path = Path("/dev/stdout" if output == "-" else output)
    log_to_stderr(LogFormat.TEXT, LogLevel.INFO)
    try:
        if path.is_file() and path.stat().st_size:
            raise InputError(f"{output}: it already holds something; remove it, or name a new file")
        with path.open("wb") as file:

            def write(line: bytes) -> None:
                file.write(line)
                file.flush()

            inputs.call_cluster(
                kubeconfig,
                context,
                lambda source: record(source, write, seconds, annotations or ()),
            )
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}") from None
