"""The options that the offline commands share, and loading what they name."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from policysched._cli.render.progress import Progress
from policysched._cli.render.terminal import report
from policysched._files import STDIN, InputError, read_policies

if TYPE_CHECKING:
    from policysched._compiler import Bundle
    from policysched._model import Object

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
    from policysched._manifests import parse_time

    if text is None:
        return datetime.now(UTC)
    if moment := parse_time(text):
        return moment
    raise InputError(f'--now: "{text}" is not a time such as 2025-01-31T09:00:00Z')


def refuse_second_stdin(*paths: str) -> None:
    if paths.count(STDIN) > 1:
        raise InputError('standard input can be read only once, but "-" is given twice')


def load_bundle(paths: Sequence[str]) -> "Bundle":
    from policysched._cli.render.diagnostics import print_diagnostics
    from policysched._compiler import compile_bundle

    bundle = compile_bundle(read_policies(paths))
    if bundle.warnings:
        print_diagnostics(bundle.warnings, bundle.sources)
    return bundle


def load_objects(paths: Sequence[str], now: datetime) -> "list[Object]":
    from policysched._manifests import load_cluster

    with Progress("objects read") as progress:
        loaded = load_cluster(paths, now, progress)
    for warning in loaded.warnings:
        report("warning", warning)
    return loaded.objects
