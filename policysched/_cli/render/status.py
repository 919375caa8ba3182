"""A scheduler's status, for tools and for people."""

from msgspec import UNSET

from policysched._cli.render.diagnostics import print_diagnostics
from policysched._cli.render.disruptions import due_table
from policysched._cli.render.figures import count
from policysched._cli.render.terminal import report, some, table
from policysched._escaping import inert
from policysched._live import Status
from policysched._output.status import ClusterCheck, Due, Heartbeat, Leader, Revision, StatusOutput
from policysched._output.validate import Diagnostic


def as_output(found: Status, *, with_history: bool) -> StatusOutput:
    lease, verdict = found.lease, found.verdict
    beat, check = found.without_election, found.cluster_check
    leader = Leader(lease.holder_identity, lease.acquire_time, lease.renew_time) if lease else None
    warnings = list(map(Diagnostic.of, check.findings())) if check else []
    revisions, problem = found.history() if with_history else ([], "")
    history = [
        Revision(each.hash, each.since, None if (files := each.files()) is None else sorted(files))
        for each in revisions
    ]
    return StatusOutput(
        leader=leader,
        leader_error=found.lease_problem or None,
        bundle=found.bundle,
        accepted=verdict.accepted if verdict else None,
        message=verdict.message if verdict else found.problem,
        diagnostics=list(map(Diagnostic.of, verdict.findings())) if verdict else [],
        unavailable_kinds=found.unavailable_kinds,
        missing_load=found.missing_load,
        without_election=Heartbeat(beat.identity, beat.time, beat.stopped) if beat else None,
        overdue=found.is_overdue(),
        cluster_check=ClusterCheck(check.time, check.count, warnings) if check else None,
        due=Due(check.due_count, check.due) if check and check.due else UNSET,
        history=history if with_history else UNSET,
        history_error=(problem or None) if with_history else UNSET,
    )


def print_history(found: Status) -> None:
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
        report("warning", f"the earlier bundles cannot be read: {problem}")


def _describe_leader(found: Status, lock: str) -> str:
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


def print_text(found: Status, lock: str) -> None:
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
    if check and check.due:
        print(f"Expelling:  {count(check.due_count, 'pod')} due, found {inert(check.time)}\n")
        print(due_table(check.due, check.due_count))
