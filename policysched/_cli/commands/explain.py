"""`policysched explain`."""

import json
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
    from policysched._cli.render.explain import print_text

    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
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
    if not files and (home := inputs.context_namespace(kubeconfig, context)):
        cluster._default_namespace = home

    result = _api.explain(
        cluster,
        *names,
        policy=rules,
        namespace=namespace,
        scheduler_names=schedulers,
        gpu_drivers=drivers,
        node_selector=node_selector,
    )
    if output is TextOrJson.TEXT:
        print_text(result._samples(), live=not files)
        return
    # Every pod lists every node, so each is printed as soon as it is ready, on a line of its own.
    print('{"pods": [', end="")
    for index, pod in enumerate(result._pods_as_json()):
        print("," * bool(index), json.dumps(pod), sep="\n", end="")
    print("\n]}")
