"""`policysched rollback`."""

from typing import TYPE_CHECKING, Annotated

import typer

from policysched._api import parsed
from policysched._cli.inputs import call_cluster, warn
from policysched._cli.options import shared, values
from policysched._cli.render.terminal import report
from policysched._escaping import inert
from policysched._files import InputError

if TYPE_CHECKING:
    from policysched._live import Rollback, Status


def rollback(
    bundle: Annotated[
        str | None,
        typer.Argument(
            metavar="[HASH]",
            help="A bundle from `status --history`. The start of its hash is enough.",
            show_default=False,
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and write nothing.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait/--no-wait", help="Wait until the bundle is in force.")
    ] = True,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="How long to wait.")] = "30s",
    configmap: shared.ConfigMapOption = values.DEFAULT_CONFIGMAP,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
) -> None:
    """Put the previous accepted bundle, or the named one, back in the ConfigMap.

    After an edit that was refused, that is the bundle still in force. As with `kubectl rollout
    undo`, a second rollback undoes the first.
    """
    from policysched._live import FromConfigMap, plan_rollback, read_status, roll_back

    place = FromConfigMap(*parsed("--configmap", configmap, values.configmap_place))
    seconds = parsed("--timeout", timeout, values.duration)
    plan = call_cluster(kubeconfig, context, lambda at: plan_rollback(at, place, bundle))
    if not plan.changes:
        print(f"{place} already holds bundle {plan.target.hash}.", flush=True)
    elif dry_run:
        _print_plan("Would put", plan)
    else:
        call_cluster(kubeconfig, context, lambda at: roll_back(at, plan))
        _print_plan("Put", plan)
        warn(
            "if Helm, Argo CD, Flux or a pipeline applies this ConfigMap, undo the edit there too, "
            "or it may come back"
        )
    if wait and not dry_run:
        found = call_cluster(kubeconfig, context, lambda at: read_status(at, place, None, seconds))
        _print_outcome(found, plan.target.hash, timeout)


def _print_plan(verb: str, plan: "Rollback") -> None:
    same = plan.target.hash == plan.in_force
    replaced = "an edit that is not in force" if same else f"bundle {plan.in_force}"
    in_place = f"in place of {replaced}" if plan.source else "which was deleted"
    lines = [f"{verb} bundle {plan.target.hash} back in {plan.place}, {in_place}:"]
    lines += [f"  {change:<6} {inert(name)}" for name, change in plan.changes.items()]
    print("\n".join(lines), flush=True)


def _print_outcome(found: "Status", wanted: str, timeout: str) -> None:
    from policysched._cli.render.diagnostics import print_diagnostics

    if found.verdict is None:
        raise InputError(
            f"after {timeout}, {found.problem}. The bundle comes into force once a scheduler "
            "that reads this ConfigMap runs"
        )
    if not found.verdict.accepted:
        report("error", f"the scheduler refuses what the ConfigMap holds: {found.verdict.message}")
        raise typer.Exit(1)
    if found.bundle != wanted:
        raise InputError(f"the ConfigMap was edited again, and bundle {found.bundle} is in force")
    print(f"Bundle {wanted} is in force.", flush=True)
    if found.cluster_check:
        print_diagnostics(found.cluster_check.findings(), found.sources_in_force)
