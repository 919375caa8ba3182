"""`policysched import`: a KubeSchedulerConfiguration as a policy file."""

import sys
from typing import Annotated

import typer

from policysched._cli.render.terminal import report
from policysched._files import MAX_SMALL_FILE_MEBIBYTES, read_source


def import_(
    path: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A KubeSchedulerConfiguration, a ConfigMap that holds one, or - for stdin.",
        ),
    ],
) -> None:
    """Print a KubeSchedulerConfiguration as policies, and name what they cannot carry over."""
    from policysched._importer import import_configuration

    imported = import_configuration(read_source(path, MAX_SMALL_FILE_MEBIBYTES))
    for loss in imported.losses:
        report("warning", f"{loss.place}: {loss.message}")
    sys.stdout.buffer.write(imported.text.encode())
