"""`policysched validate`: checks a bundle. It runs on every save, so it imports little."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from policysched._cli.options.inputs import load_objects, read_now, refuse_second_stdin
from policysched._cli.render.figures import count
from policysched._files import read_policies

if TYPE_CHECKING:
    from policysched._language import Diagnostic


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
) -> None:
    """Check policies, as one bundle, and report every error and warning."""
    from policysched._cli.render.diagnostics import print_annotations, print_diagnostics, print_json
    from policysched._language import check_bundle

    refuse_second_stdin(*paths, *(files or ()))
    sources = read_policies(paths)
    bundle = check_bundle(sources)
    if files and bundle.ok:
        bundle = bundle.with_warnings(_cluster_warnings(sources, files))
    errors = sum(diagnostic.severity == "error" for diagnostic in bundle.diagnostics)
    warnings = len(bundle.diagnostics) - errors
    if output is Format.JSON:
        print_json(bundle.diagnostics)
    elif output is Format.GITHUB:
        print_annotations(bundle.diagnostics)
    else:
        print_diagnostics(bundle.diagnostics, sources, err=False)
        findings = f"{count(errors, 'error')}, {count(warnings, 'warning')}"
        typer.echo(f"Checked {count(len(sources), 'file')}: {findings}.")
    if errors or (strict and warnings):
        raise typer.Exit(1)


def _cluster_warnings(sources: Mapping[str, str], files: list[str]) -> "list[Diagnostic]":
    from policysched._compiler import compile_bundle
    from policysched._simulator import cluster_warnings

    now = read_now(None)
    return cluster_warnings(compile_bundle(sources), load_objects(files, now), now.timestamp())
