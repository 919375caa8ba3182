"""`policysched lsp`: the language server. No other command imports pygls."""

from typing import Annotated

import typer


def lsp(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="A snapshot or manifests, whose labels and nodes the editor then knows. "
            "May be repeated.",
        ),
    ] = None,
    _stdio: Annotated[
        bool, typer.Option("--stdio", help="Changes nothing. Some editors always pass it.")
    ] = False,
) -> None:
    """Serve an editor: a language server on standard input and output."""
    from policysched._lsp import serve

    raise typer.Exit(serve(files or []))
