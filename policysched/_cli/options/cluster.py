"""The options of the commands that read a cluster either from files or live."""

from collections.abc import Callable, Coroutine, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from policysched._cli.options.inputs import load_objects
from policysched._cli.render.progress import Progress
from policysched._cli.render.terminal import report
from policysched._files import InputError

if TYPE_CHECKING:
    from policysched._kube import CredentialSource
    from policysched._model import Object

T = TypeVar("T")

FilesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="Manifests or a snapshot: a file, a folder, or -. May be repeated. "
        "Without it, the live cluster.",
    ),
]
KubeconfigOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account.",
    ),
]
ContextOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
]
NodeSelectorOption = Annotated[
    str, typer.Option(metavar="SELECTOR", help="As given to `run`.", show_default=False)
]

warn = partial(report, "warning")


def parsed(flag: str, parse: Callable[[], T]) -> T:
    try:
        return parse()
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def ask(
    kubeconfig: str | None,
    context: str | None,
    call: "Callable[[CredentialSource], Coroutine[None, None, T]]",
) -> T:
    import asyncio

    from policysched._kube import CredentialSource, KubeError

    try:
        return asyncio.run(call(CredentialSource(kubeconfig, context)))
    except KubeError as error:
        raise InputError(str(error)) from None


def context_namespace(kubeconfig: str | None, context: str | None) -> str | None:
    async def look_up(source: "CredentialSource") -> str | None:
        source.load()
        return source.namespace()

    return ask(kubeconfig, context, look_up)


def read_objects(
    files: Sequence[str], now: datetime, kubeconfig: str | None, context: str | None
) -> "list[Object]":
    if files:
        if kubeconfig or context:
            raise InputError(
                "-f reads files and no cluster; drop it, or --kubeconfig and --context"
            )
        return load_objects(files, now)
    from policysched._live import read_cluster

    with Progress("objects read") as progress:
        return ask(kubeconfig, context, lambda source: read_cluster(source, warn, progress))
