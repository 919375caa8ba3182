"""The options that the offline commands share, and loading what they name."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from policysched.cli._progress import Progress
from policysched.cli._terminal import report
from policysched.files._errors import InputError
from policysched.files._policies import read_policies
from policysched.files._text import STDIN

if TYPE_CHECKING:
    from policysched.compiler._bundle import Bundle
    from policysched.model._kinds import Object

PolicyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="PATH",
        help="A .pol file, a folder, a ConfigMap manifest, or -. May be repeated. "
        "Without it, nodes are ranked as kube-scheduler ranks them.",
    ),
]
FilesOption = Annotated[
    list[str],
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="Manifests in YAML or JSON: files, folders, or -. May be repeated.",
    ),
]
NowOption = Annotated[
    str | None,
    typer.Option(
        "--now",
        metavar="TIME",
        help="The time to decide at, such as 2025-01-31T09:00:00Z. UTC unless it names a zone.",
    ),
]


def read_now(text: str | None) -> datetime:
    from policysched.offline._conform import parse_time

    if text is None:
        return datetime.now(UTC)
    if moment := parse_time(text):
        return moment
    raise InputError(f'--now: "{text}" is not a time such as 2025-01-31T09:00:00Z')


def refuse_second_stdin(*paths: str) -> None:
    if paths.count(STDIN) > 1:
        raise InputError('standard input can be read only once, but "-" is given twice')


def load_bundle(paths: Sequence[str]) -> "Bundle":
    from policysched.cli._diagnostics import print_diagnostics
    from policysched.compiler._bundle import compile_bundle

    bundle = compile_bundle(read_policies(paths))
    if bundle.warnings:
        print_diagnostics(bundle.warnings, bundle.sources)
    return bundle


def load_objects(paths: Sequence[str], now: datetime) -> "list[Object]":
    from policysched.offline._load import load_cluster

    with Progress("objects read") as progress:
        loaded = load_cluster(paths, now, progress)
    for warning in loaded.warnings:
        report("warning", warning)
    return loaded.objects
