"""`policysched diff`."""

from typing import Annotated

import typer

from policysched._cli.commands.explain import Format
from policysched._cli.options import cluster, inputs
from policysched._cli.options import values as _values
from policysched._cli.render.progress import Progress

_BUNDLE = "a .pol file, a folder, a ConfigMap manifest, or -."


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"The present bundle: {_BUNDLE}")],
    new: Annotated[str, typer.Argument(metavar="NEW", help=f"The proposed one: {_BUNDLE}")],
    files: cluster.FilesOption = None,
    now: inputs.NowOption = None,
    output: Annotated[Format, typer.Option("--format", help="JSON has every pod.")] = Format.TEXT,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this scheduler's pods. May be repeated."),
    ] = None,
    node_selector: cluster.NodeSelectorOption = "",
    kubeconfig: cluster.KubeconfigOption = None,
    context: cluster.ContextOption = None,
) -> None:
    """Show what a change of policy would move, let in, keep out, or refuse where it runs.

    Exits 1 if there is any difference.
    """
    from policysched._cli.render.diff import print_json, print_text
    from policysched._engine import Settings
    from policysched._simulator import compare

    inputs.refuse_second_stdin(old, new, *(files or ()))
    moment = inputs.read_now(now)
    names = cluster.parsed(
        "--scheduler-name", lambda: _values.scheduler_names(scheduler_name or [])
    )
    selector = cluster.parsed("--node-selector", lambda: _values.label_selector(node_selector))
    settings = Settings(scheduler_names=names or None, node_selector=selector)
    before, after = inputs.load_bundle([old]), inputs.load_bundle([new])
    objects = cluster.read_objects(files or (), moment, kubeconfig, context)
    with Progress("pods compared") as progress:
        difference = compare(before, after, objects, settings, moment.timestamp(), progress)
    (print_json if output is Format.JSON else print_text)(difference)
    if difference:
        raise typer.Exit(1)
