"""`policysched validate`: checks a bundle. It runs on every save, so it imports little."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched.files._policies import read_policies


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
) -> None:
    """Check policies, as one bundle, and report every error and warning."""
    from policysched.cli._diagnostics import print_annotations, print_diagnostics, print_json
    from policysched.language._check import check_bundle

    sources = read_policies(paths)
    bundle = check_bundle(sources)
    errors = sum(diagnostic.severity == "error" for diagnostic in bundle.diagnostics)
    warnings = len(bundle.diagnostics) - errors
    if output is Format.JSON:
        print_json(bundle.diagnostics)
    elif output is Format.GITHUB:
        print_annotations(bundle.diagnostics)
    else:
        print_diagnostics(bundle.diagnostics, sources, err=False)
        findings = f"{_count(errors, 'error')}, {_count(warnings, 'warning')}"
        typer.echo(f"Checked {_count(len(sources), 'file')}: {findings}.")
    if errors or (strict and warnings):
        raise typer.Exit(1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
