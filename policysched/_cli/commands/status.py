"""`policysched status`."""

from typing import TYPE_CHECKING, Annotated

import typer

from policysched._api import parsed
from policysched._cli.inputs import call_cluster
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson
from policysched._cli.render.terminal import print_json
from policysched._escaping import inert
from policysched._files import InputError

if TYPE_CHECKING:
    from policysched._live import Status


def status(
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until the ConfigMap as it is now has been judged.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long --wait waits.")
    ] = "60s",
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
        _print_json(found)
    else:
        _print_text(found, str(election))
    if found.verdict is None:
        raise InputError(f"after {timeout}, {found.problem}" if wait else found.problem)
    raise typer.Exit(0 if found.verdict.accepted else 1)


def _print_json(found: "Status") -> None:
    lease, verdict = found.lease, found.verdict
    leader = lease and {
        "identity": lease.holder_identity,
        "acquireTime": lease.acquire_time,
        "renewTime": lease.renew_time,
    }
    document = {
        "leader": leader,
        "leaderError": found.lease_problem or None,
        "bundle": found.bundle,
        "accepted": verdict.accepted if verdict else None,
        "message": verdict.message if verdict else found.problem,
        "diagnostics": [each.as_json() for each in verdict.findings()] if verdict else [],
        "unavailableKinds": found.unavailable_kinds,
        "missingLoad": found.missing_load,
    }
    print_json(document)


def _print_text(found: "Status", lock: str) -> None:
    from policysched._cli.render.diagnostics import print_diagnostics

    lease, verdict = found.lease, found.verdict
    if lease:
        leader = f"{lease.holder_identity} (last renewed {lease.renew_time})"
    elif found.lease_problem:
        leader = f"unknown: {found.lease_problem}"
    else:
        leader = f"none: nobody holds {lock}"
    findings = verdict.findings() if verdict else []
    if verdict is None:
        edit = "not judged"
    elif verdict.accepted:
        edit = "accepted"
    else:
        edit = "refused" if findings else f"refused: {verdict.message}"
    print(f"Leader:     {inert(leader)}")
    print(f"Bundle:     {inert(found.bundle or 'none')}")
    for kind, cause in sorted(found.unavailable_kinds.items()):
        print(f"Cannot see: {inert(kind)}: {inert(cause)}")
    for field, cause in sorted(found.missing_load.items()):
        print(f"Missing:    {inert(field)}: {inert(cause)}")
    print(f"Last edit:  {inert(edit)}", end="\n\n" if findings else "\n", flush=True)
    print_diagnostics(findings, found.sources, err=False)
