"""`policysched snapshot`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Annotated

import typer

from policysched._cli import inputs
from policysched._cli.options import shared
from policysched._cli.render.progress import Progress
from policysched._files import InputError


def snapshot(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - is stdout.")
    ] = "-",
    annotations: shared.AnnotationOption = None,
    config: shared.ConfigOption = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Save what scheduling needs of a live cluster, as one JSON file for -f.

    Environment values, commands, probes and copies of whole manifests are left out.
    """
    from policysched._cli.options.load import read_load_config
    from policysched._live import write_snapshot

    load = read_load_config(config)
    now = datetime.now(UTC)
    with _opened(output) as file, Progress("objects read") as progress:
        inputs.call_cluster(
            kubeconfig,
            context,
            lambda source: write_snapshot(
                source, file.write, now, load, annotations or (), inputs.warn, progress
            ),
        )


@contextmanager
def _opened(output: str) -> Iterator[IO[bytes]]:
    """Writes to a temporary file first, so that a failure leaves an earlier snapshot intact."""
    from tempfile import TemporaryDirectory

    if output == "-":
        yield sys.stdout.buffer
        return
    path = Path(output)
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        with TemporaryDirectory(dir=path.parent, prefix=".snapshot-") as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                yield file
            if path.exists():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}") from None
