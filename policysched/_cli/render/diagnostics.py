"""Prints a bundle's diagnostics as text or as GitHub Actions annotations."""

import os
from collections.abc import Iterable, Mapping

import typer

from policysched._cli.program import as_typed
from policysched._escaping import inert
from policysched._language import Diagnostic, render

_COLOURS = {"error": "red", "warning": "yellow"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def print_diagnostics(
    diagnostics: Iterable[Diagnostic], sources: Mapping[str, str], *, err: bool = True
) -> None:
    """As text, in colour on a terminal."""
    for diagnostic in diagnostics:
        text = render(diagnostic, sources.get(diagnostic.span.file, ""))
        headline, source, underline, *advice = text.split("\n")
        gutter, bar, carets = underline.partition("|")
        colour = _COLOURS[diagnostic.severity]
        lines = [
            typer.style(headline, fg=colour, bold=True),
            source,
            gutter + bar + typer.style(carets, fg=colour),
            *(typer.style(as_typed(line), fg="cyan") for line in advice),
        ]
        typer.echo("\n".join(lines) + "\n", err=err, color=False if os.getenv("NO_COLOR") else None)


def print_annotations(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        span = diagnostic.span
        properties = {"file": span.file, "line": span.line, "endLine": span.end_line}
        if span.line == span.end_line:  # GitHub takes columns only within one line
            properties |= {"col": span.column, "endColumn": span.end_column - 1}
        properties["title"] = diagnostic.code
        listed = ",".join(
            f"{name}={inert(str(value)).translate(_PROPERTY_ESCAPES)}"
            for name, value in properties.items()
        )
        message = "\n".join(inert(part) for part in (diagnostic.message, diagnostic.help) if part)
        typer.echo(f"::{diagnostic.severity} {listed}::{message.translate(_MESSAGE_ESCAPES)}")
