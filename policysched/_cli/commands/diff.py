"""`policysched diff`."""

from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson
from policysched._cli.render.progress import Progress
from policysched._cli.render.terminal import print_json

_BUNDLE = "a .pol file, a folder, a ConfigMap manifest, or -."


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=f"The present bundle: {_BUNDLE}")],
    new: Annotated[str, typer.Argument(metavar="NEW", help=f"The proposed one: {_BUNDLE}")],
    files: shared.FilesOption = None,
    now: shared.NowOption = None,
    output: Annotated[
        TextOrJson, typer.Option("--format", help="JSON has every pod.")
    ] = TextOrJson.TEXT,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this scheduler's pods. May be repeated."),
    ] = None,
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    node_selector: shared.NodeSelectorOption = "",
    gpu_drivers: shared.GpuDriversOption = None,
    config: shared.ConfigOption = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Show what a change of policy would move, let in, keep out, or refuse where it runs.

    Exits 1 if there is any difference.
    """
    from policysched._cli.render.diff import print_text

    inputs.refuse_second_stdin(old, new, *(files or ()), config or "")
    moment = inputs.read_now(now)
    names = _api.parsed("--scheduler-name", scheduler_name or [], _api.scheduler_names)
    _api.parsed("--node-selector", node_selector, _api.label_selector)  # before the slow load
    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
    place = _api.parsed("--configmap", configmap, values.configmap_place)
    load = inputs.read_load_sources(config, files or ())
    before, after = inputs.load_policy([old]), inputs.load_policy([new])
    cluster = inputs.load_cluster(files or (), moment, kubeconfig, context, [before, after])
    if load:
        inputs.load_samples(cluster, load, [before, after], kubeconfig, context)
    if not files and (before._has_queues or after._has_queues):
        names = names or inputs.default_scheduler(cluster)
        inputs.load_usage(cluster, place, kubeconfig, context)
    with Progress("pods compared") as progress:
        result = _api.diff(
            cluster,
            old=before,
            new=after,
            scheduler_names=names,
            node_selector=node_selector,
            gpu_drivers=drivers,
            progress=progress,
        )
    if output is TextOrJson.JSON:
        print_json(result.to_dict())
    else:
        print_text(result._difference)
    if result.changed:
        raise typer.Exit(1)
