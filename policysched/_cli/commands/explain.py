"""`policysched explain`."""

from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson


def explain(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="[NS/]POD...", help="Pods, or the workloads or gangs that own them."
        ),
    ],
    files: shared.FilesOption = None,
    policy: shared.PolicyInForceOption = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NS",
            help="The namespace of bare names. Without it: the context's, or else any.",
        ),
    ] = None,
    now: shared.NowOption = None,
    output: Annotated[
        TextOrJson, typer.Option("--format", help="JSON has every node.")
    ] = TextOrJson.TEXT,
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    scheduler_name: shared.QueuedSchedulersOption = None,
    node_selector: shared.NodeSelectorOption = "",
    gpu_drivers: shared.GpuDriversOption = None,
    config: shared.ConfigOption = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Say why a pod waits, or why it gets the node that it gets, rule by rule."""
    from policysched._cli.records import Records
    from policysched._cli.render.explain import print_json, print_records, print_text
    from policysched._explain import Record, find_pods

    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
    records = Records(kubeconfig, context, is_live=not files)
    try:
        rules, cluster, schedulers = inputs.load_scene(
            files=files or (),
            policy=policy or (),
            now=now,
            configmap=configmap,
            scheduler_names=scheduler_name or (),
            node_selector=node_selector,
            config=config,
            kubeconfig=kubeconfig,
            context=context,
        )
    except inputs.ForbiddenError as error:
        if policy:  # a record says nothing about that policy
            raise
        home = namespace or inputs.context_namespace(kubeconfig, context) or "default"
        named, evictions = records.find(names, home, home, records.own_pods)
        if output is TextOrJson.JSON:
            print_json((), [*evictions, *(map(Record.of, pods) for pods in named)])
        else:
            print_records(evictions, named, str(error))
        return
    if not files and (own := inputs.context_namespace(kubeconfig, context)):
        cluster._default_namespace = own
    engine = _api.engine_to_explain(cluster, rules, schedulers, node_selector, drivers)
    home = cluster._default_namespace
    named, evictions = records.find(
        names, namespace, home, lambda name, where: find_pods(engine, name, where or None, home)
    )
    result = _api.ExplainResult._of(engine, named)
    if output is TextOrJson.JSON:
        print_json(result._outputs(), evictions)
    else:
        print_text(result._samples(), evictions, live=not files)
