"""`policysched import`: another scheduler's configuration or queues as a policy file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from policysched._cli.render.terminal import report
from policysched._files import (
    MANIFEST_SUFFIXES,
    MAX_SMALL_FILE_MEBIBYTES,
    InputError,
    is_folder,
    list_folder,
    read_source,
)


def import_(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="Files, folders, or - for stdin. They may hold a KubeSchedulerConfiguration, "
            "the queues and settings of Kueue, Volcano or KAI, and ElasticQuotas.",
        ),
    ],
) -> None:
    """Print another scheduler's profiles or queues as policies, and name what is lost."""
    from policysched._importer import import_configuration

    files = [file for path in paths for file in _files(path)]
    imported = import_configuration(*(read_source(e, MAX_SMALL_FILE_MEBIBYTES) for e in files))
    for loss in imported.losses:
        report("warning", f"{loss.place}: {loss.message}")
    for caution in imported.cautions:
        report("warning", caution)
    sys.stdout.buffer.write(imported.text.encode())


def _files(path: str) -> list[str]:
    if not is_folder(path):
        return [path]
    if files := list_folder(Path(path), MANIFEST_SUFFIXES):
        return [str(each) for each in files]
    raise InputError(f"{path}: this folder has no .yaml, .yml or .json file of its own")
