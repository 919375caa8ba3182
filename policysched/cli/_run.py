"""`policysched run`."""

import re
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from policysched.cli._logs import log_to_stderr
from policysched.files._errors import InputError
from policysched.files._policies import read_policies

if TYPE_CHECKING:
    from policysched.live._options import FromConfigMap, FromDisk

_DEFAULT_NAME = "policysched"
_DEFAULT_CONFIGMAP = "policysched/policysched-policies"
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
# A name has at most 253 characters, and that of the copy is this one's and "-active".
_CONFIGMAP = re.compile(rf"(?=[^/]{{1,63}}/.{{1,246}}\Z)({_LABEL})/({_LABEL}(?:\.{_LABEL})*)")


def run(
    scheduler_names: Annotated[
        list[str] | None,
        typer.Option(
            "--scheduler-name",
            metavar="NAME",
            help=f"Take pods with this schedulerName. May be repeated. [default: {_DEFAULT_NAME}]",
        ),
    ] = None,
    configmap: Annotated[
        str | None,
        typer.Option(
            metavar="NS/NAME",
            help=f"The ConfigMap whose .pol keys are the policies. [default: {_DEFAULT_CONFIGMAP}]",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Follow this .pol file, folder or ConfigMap manifest instead of a ConfigMap."
            " May be repeated.",
        ),
    ] = None,
    claim_annotated: Annotated[
        bool,
        typer.Option(
            "--claim-annotated",
            help="Also take pods that name us in the annotation scheduler.alpha.kubernetes.io/name."
            " The default scheduler races for them.",
        ),
    ] = False,
    kubeconfig: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account.",
        ),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
    ] = None,
) -> None:
    """Schedule the pods of a cluster, following each edit of the policies."""
    for number in (signal.SIGTERM, signal.SIGINT):  # until there is something to finish
        signal.signal(number, lambda *_: sys.exit(0))

    names = frozenset(scheduler_names or [_DEFAULT_NAME])
    for name in sorted(names):
        if not name or re.search(r"[\s,]", name):
            raise InputError(
                f'--scheduler-name: "{name}" is not one name; repeat the flag for each'
            )
    policies = _policy_origin(configmap, policy)

    from policysched.engine._settings import Settings
    from policysched.kube._errors import KubeError
    from policysched.live._options import Options
    from policysched.live._service import serve

    settings = Settings(scheduler_names=names, claim_annotated=claim_annotated)
    log_to_stderr()
    try:
        serve(Options(settings, policies, kubeconfig, context))
    except KubeError as error:
        raise InputError(str(error)) from None


def _policy_origin(configmap: str | None, paths: list[str] | None) -> "FromConfigMap | FromDisk":
    from policysched.compiler._bundle import compile_bundle
    from policysched.live._options import FromConfigMap, FromDisk

    if paths and configmap is not None:
        raise InputError("give --configmap or --policy, not both")
    if paths:
        return FromDisk(tuple(paths), compile_bundle(read_policies(paths)))
    if match := _CONFIGMAP.fullmatch(_DEFAULT_CONFIGMAP if configmap is None else configmap):
        return FromConfigMap(*match.groups())
    raise InputError(
        f'--configmap: "{configmap}" is not NAMESPACE/NAME, as in {_DEFAULT_CONFIGMAP}'
    )
