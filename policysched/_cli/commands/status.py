"""`policysched status`."""

from typing import Annotated

import typer

from policysched._api import parsed
from policysched._cli.inputs import call_cluster
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson
from policysched._cli.render.terminal import print_json
from policysched._files import InputError


def status(
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until the ConfigMap as it is now has been judged.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long --wait waits.")
    ] = "60s",
    history: Annotated[
        bool, typer.Option("--history", help="Also list the last bundles that were in force.")
    ] = False,
    output: Annotated[
        TextOrJson, typer.Option("--format", help="JSON is for tools.")
    ] = TextOrJson.TEXT,
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    lock_object_name: Annotated[
        str, typer.Option(metavar="NAME", help="The scheduler's Lease.")
    ] = values.DEFAULT_NAME,
    lock_object_namespace: Annotated[
        str | None,
        typer.Option(metavar="NS", help="The Lease's namespace. [default: the ConfigMap's]"),
    ] = None,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Show the leader, the bundle in force, and whether the last edit was accepted.

    Exits 1 if the edit was refused, and 2 if that cannot be told.
    """
    from policysched._cli.render.status import as_output, print_history, print_text
    from policysched._live import Election, FromConfigMap, read_status

    place = FromConfigMap(*parsed("--configmap", configmap, values.configmap_place))
    namespace = lock_object_namespace or place.namespace
    election = Election(
        parsed("--lock-object-namespace", namespace, values.namespace_name),
        parsed("--lock-object-name", lock_object_name, values.object_name),
    )
    seconds = parsed("--timeout", timeout, values.duration)
    found = call_cluster(
        kubeconfig, context, lambda at: read_status(at, place, election, seconds if wait else 0.0)
    )

    if output is TextOrJson.JSON:
        print_json(as_output(found, with_history=history).to_dict())
    else:
        print_text(found, str(election))
        if history:
            print_history(found)
    if found.verdict is None:
        raise InputError(f"after {timeout}, {found.problem}" if wait else found.problem)
    raise typer.Exit(0 if found.verdict.accepted else 1)
