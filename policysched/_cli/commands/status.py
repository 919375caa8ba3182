"""`policysched status`."""

from typing import TYPE_CHECKING, Annotated

import typer

from policysched._api import parsed
from policysched._cli.inputs import call_cluster, warn
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextOrJson
from policysched._cli.render.terminal import print_json, some, table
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
        print_json(_as_json(found) | (_history_as_json(found) if history else {}))
    else:
        _print_text(found, str(election))
        if history:
            _print_history(found)
    if found.verdict is None:
        raise InputError(f"after {timeout}, {found.problem}" if wait else found.problem)
    raise typer.Exit(0 if found.verdict.accepted else 1)


def _as_json(found: "Status") -> dict[str, object]:
    lease, verdict = found.lease, found.verdict
    beat, check = found.without_election, found.cluster_check
    leader = lease and {
        "identity": lease.holder_identity,
        "acquireTime": lease.acquire_time,
        "renewTime": lease.renew_time,
    }
    return {
        "leader": leader,
        "leaderError": found.lease_problem or None,
        "bundle": found.bundle,
        "accepted": verdict.accepted if verdict else None,
        "message": verdict.message if verdict else found.problem,
        "diagnostics": [each.as_json() for each in verdict.findings()] if verdict else [],
        "unavailableKinds": found.unavailable_kinds,
        "missingLoad": found.missing_load,
        "withoutElection": beat
        and {"identity": beat.identity, "time": beat.time, "stopped": beat.stopped},
        "overdue": found.is_overdue(),
        "clusterCheck": check
        and {
            "time": check.time,
            "count": check.count,
            "warnings": [each.as_json() for each in check.findings()],
        },
    }


def _history_as_json(found: "Status") -> dict[str, object]:
    revisions, problem = found.history()
    history = [
        {"hash": each.hash, "since": each.since, "files": (files := each.files()) and sorted(files)}
        for each in revisions
    ]
    return {"history": history, "historyError": problem or None}


def _print_history(found: "Status") -> None:
    revisions, problem = found.history()
    rows = [
        (
            each.hash,
            each.since or "unknown",
            "yes" if each.hash == found.bundle else "no",
            some(sorted(files)) if (files := each.files()) else "(damaged)",
        )
        for each in revisions
    ]
    listed = table(("BUNDLE", "CAME INTO FORCE", "IN FORCE", "FILES"), rows)
    print(f"\n{listed or 'There is no history.'}", flush=True)
    if problem:
        warn(f"the earlier bundles cannot be read: {problem}")


def _describe_leader(found: "Status", lock: str) -> str:
    beat, lease = found.without_election, found.lease
    if beat and beat.stopped:
        return f"none: {beat.identity} ran without election, and stopped at {beat.time}"
    if beat and found.is_overdue():
        return f"unknown: {beat.identity} ran without election, and is silent since {beat.time}"
    if beat:
        return f"{beat.identity} (without election; last heard from {beat.time})"
    if lease:
        expired = "; the Lease has run out" if found.is_overdue() else ""
        return f"{lease.holder_identity} (last renewed {lease.renew_time}{expired})"
    if found.lease_problem:
        return f"unknown: {found.lease_problem}"
    return f"none: nobody holds {lock}"


def _print_text(found: "Status", lock: str) -> None:
    from policysched._cli.render.diagnostics import print_diagnostics

    leader, verdict = _describe_leader(found, lock), found.verdict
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
    if (check := found.cluster_check) and check.count:
        about = f"{check.count:,} about the bundle in force and this cluster, found {check.time}"
        print(f"Warnings:   {inert(about)}\n", flush=True)
        print_diagnostics(check.findings(), found.sources_in_force, err=False)
    elif found.bundle and check is None:
        print("Warnings:   unknown: the bundle has not been checked against any node")
