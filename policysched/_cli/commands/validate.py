"""`policysched validate`: checks a bundle. It runs on every save, so it imports little."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.render.figures import count
from policysched._cli.render.terminal import print_json


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def validate(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="A .pol file, a folder, a ConfigMap manifest, or - for standard input.",
        ),
    ],
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on warnings too.")] = False,
    output: Annotated[
        Format, typer.Option("--format", help="github writes annotations for GitHub Actions.")
    ] = Format.TEXT,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Also hold the rules against this cluster's nodes. May be repeated.",
        ),
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(
            "--config", metavar="FILE", help="Also look up node.metrics in this config file."
        ),
    ] = None,
) -> None:
    """Check policies, as one bundle, and report every error and warning."""
    from policysched._cli.render.diagnostics import print_annotations, print_diagnostics

    inputs.refuse_second_stdin(*paths, *(files or ()), config or "")
    result = _api.check(paths)
    cluster = inputs.load_cluster(files, inputs.read_now(None)) if files and result.ok else None
    result = _api.check(result, cluster=cluster, config=config)
    errors = sum(diagnostic.severity == "error" for diagnostic in result.diagnostics)
    warnings = len(result.diagnostics) - errors
    if output is Format.JSON:
        print_json(result.to_dict())
    elif output is Format.GITHUB:
        print_annotations(result._diagnostics)
    else:
        print_diagnostics(result._diagnostics, result._sources, err=False)
        findings = f"{count(errors, 'error')}, {count(warnings, 'warning')}"
        typer.echo(f"Checked {count(len(result._sources), 'file')}: {findings}.")
    if errors or (strict and warnings):
        raise typer.Exit(1)
