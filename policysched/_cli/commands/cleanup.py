"""`policysched cleanup`."""

from typing import Annotated

import typer

from policysched import _api
from policysched._cli.inputs import call_cluster, warn
from policysched._cli.options import shared, values
from policysched._cli.render.figures import count


def cleanup(
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A name that it had. May be repeated. Without it: policysched."
        ),
    ] = None,
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """After an uninstall, remove the scheduler's annotations from nodes, and the teams' views.

    The stored pace of expulsions goes too.
    Your policies stay, and so does any annotation that somebody else has set.
    """
    from policysched._live import FromConfigMap, clean_up

    place = FromConfigMap(*_api.parsed("--configmap", configmap, values.configmap_place))
    given = scheduler_name or [values.DEFAULT_NAME]
    names = _api.parsed("--scheduler-name", given, _api.scheduler_names)
    nodes, views = call_cluster(kubeconfig, context, lambda at: clean_up(at, place, names, warn))
    print(f"Unmarked {count(nodes, 'node')}, and deleted {count(views, 'view')} of queues.")
