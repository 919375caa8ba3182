"""`policysched queues`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson
from policysched._cli.render.terminal import print_json
from policysched._files import InputError


def queues(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="QUEUE",
            help="Only these and those beneath them, with more jobs.",
        ),
    ] = None,
    files: shared.FilesOption = None,
    policy: shared.PolicyInForceOption = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NS",
            help="Only what the scheduler has published in this namespace. Without rights on the "
            "whole cluster, it is the context's.",
        ),
    ] = None,
    now: shared.NowOption = None,
    output: Annotated[
        TextOrJson, typer.Option("--format", help="JSON has every queue and job.")
    ] = TextOrJson.TEXT,
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    scheduler_name: shared.QueuedSchedulersOption = None,
    node_selector: shared.NodeSelectorOption = "",
    gpu_drivers: shared.GpuDriversOption = None,
    config: shared.ConfigOption = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Show the tree of queues: each one's guarantee, use and share, and what its jobs wait for."""
    from policysched._cli.render.queues.text import print_text

    def show_team(home: str) -> None:
        from policysched._cli.render.queues.team import print_team
        from policysched._cli.team import team_queues

        try:
            found = team_queues(home, names or (), scheduler_name or (), kubeconfig, context)
        except inputs.ForbiddenError as error:
            raise inputs.ForbiddenError(
                f"{error}. Name your namespace with --namespace. If you may read only its pods, "
                "`policysched explain POD` says why one waits"
            ) from None
        if output is TextOrJson.JSON:
            print_json(found.to_dict())
        else:
            print_team(found, datetime.now(UTC))

    if namespace is not None:
        if files or policy or now:
            raise InputError(
                "--namespace shows what the running scheduler has published; "
                "drop it, or -f, --policy and --now"
            )
        show_team(namespace)
        return
    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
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
    except inputs.ForbiddenError:
        if policy:  # what was published says nothing about that policy
            raise
        show_team(inputs.context_namespace(kubeconfig, context) or "default")
        return
    result = _api.queues(
        cluster,
        *(names or ()),
        policy=rules,
        scheduler_names=schedulers,
        gpu_drivers=drivers,
        node_selector=node_selector,
    )
    if not rules._has_queues:
        inputs.warn("the bundle has no `queue by` rule, so no pod has a queue")
    if output is TextOrJson.JSON:
        print_json(result.to_dict())
    else:
        print_text(result._report, result._chosen, result._pools, named=names or ())
