"""`policysched run`."""

import logging
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from policysched._cli.options.values import DEFAULT_CONFIGMAP, DEFAULT_NAME
from policysched._cli.render.logs import LogFormat, LogLevel, log_to_stderr
from policysched._files import InputError

log = logging.getLogger(__name__)

_SWITCHES = ("leader-elect", "dry-run", "claim-annotated")


class RunCommand(TyperCommand):
    """Takes `--switch=true` and `--switch=false`, as Kubernetes' own components do."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_as_switch(argument) for argument in args])


def _as_switch(argument: str) -> str:
    flag, has_value, value = argument.partition("=")
    if not (has_value and flag.startswith("--") and flag[2:] in _SWITCHES):
        return argument
    if value.lower() not in ("true", "false"):
        raise InputError(f'{flag}: "{value}" is neither true nor false')
    return flag if value.lower() == "true" else f"--no-{flag[2:]}"


def _option(flag: str, metavar: str, meaning: str, default: str = "") -> Any:
    shown = f" [default: {default}]" if default else ""
    return typer.Option(flag, metavar=metavar, help=meaning + shown, show_default=False)


def _switch(name: str, meaning: str) -> Any:
    return typer.Option(f"--{name}/--no-{name}", help=meaning, show_default=False)


def run(
    context: typer.Context,
    config: Annotated[
        str | None, _option("--config", "FILE", "Read settings from this file. Flags win.")
    ] = None,
    scheduler_names: Annotated[
        list[str] | None,
        _option(
            "--scheduler-name",
            "NAME",
            "Take pods with this schedulerName. May be repeated.",
            DEFAULT_NAME,
        ),
    ] = None,
    configmap: Annotated[
        str | None,
        _option(
            "--configmap",
            "NS/NAME",
            "The ConfigMap whose .pol keys are the policies.",
            DEFAULT_CONFIGMAP,
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        _option(
            "--policy",
            "PATH",
            "Follow this .pol file, folder or ConfigMap manifest instead of a ConfigMap."
            " May be repeated.",
        ),
    ] = None,
    claim_annotated: Annotated[
        bool | None,
        _switch(
            "claim-annotated",
            "Also take pods that name us in the annotation scheduler.alpha.kubernetes.io/name."
            " The default scheduler races for them.",
        ),
    ] = None,
    node_selector: Annotated[
        str | None,
        _option(
            "--node-selector", "SELECTOR", "Use only these nodes, as in 'pool in (a,b),!spot'."
        ),
    ] = None,
    gpu_drivers: Annotated[
        list[str] | None,
        _option(
            "--gpu-driver",
            "NAME",
            "Count this DRA driver's devices as GPUs, besides NVIDIA's and AMD's. May be repeated.",
        ),
    ] = None,
    hold_after: Annotated[
        str | None,
        _option(
            "--hold-after", "DURATION", "Hold room for a job that has waited this long.", "60s"
        ),
    ] = None,
    release_after: Annotated[
        str | None,
        _option(
            "--release-after",
            "DURATION",
            "A gang that has been below its minimum for this long gives up its nodes. 0 is never.",
            "5min",
        ),
    ] = None,
    max_grace: Annotated[
        str | None,
        _option(
            "--max-grace",
            "DURATION",
            "Give a victim in a queue at most this long to stop.",
            "10min",
        ),
    ] = None,
    expel_share: Annotated[
        str | None,
        _option(
            "--expel-share",
            "PERCENT",
            "In five minutes, expel at most this share of our running pods.",
            "10%",
        ),
    ] = None,
    expel_count: Annotated[
        str | None, _option("--expel-count", "N", "Or this many pods, if that is more.", "10")
    ] = None,
    dry_run: Annotated[
        bool | None, _switch("dry-run", "Log each decision, and write nothing to the cluster.")
    ] = None,
    leader_elect: Annotated[
        bool | None,
        _switch(
            "leader-elect", "Decide only while holding a Lease, so that replicas can stand by."
        ),
    ] = None,
    lock_object_name: Annotated[
        str | None, _option("--lock-object-name", "NAME", "The Lease's name.", DEFAULT_NAME)
    ] = None,
    lock_object_namespace: Annotated[
        str | None,
        _option("--lock-object-namespace", "NS", "The Lease's namespace.", "the ConfigMap's"),
    ] = None,
    listen: Annotated[
        str | None,
        _option("--listen", "HOST:PORT", "Serve probes and metrics here.", "127.0.0.1:10259"),
    ] = None,
    tls_cert_file: Annotated[
        str | None, _option("--tls-cert-file", "FILE", "Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_private_key_file: Annotated[
        str | None, _option("--tls-private-key-file", "FILE", "The certificate's key.")
    ] = None,
    log_format: Annotated[
        LogFormat | None, _option("--log-format", "text|json", "One line a record.", "text")
    ] = None,
    log_level: Annotated[
        LogLevel | None,
        _option("--log-level", "LEVEL", "One of debug, info, warning and error.", "info"),
    ] = None,
    kubeconfig: Annotated[
        str | None,
        _option(
            "--kubeconfig",
            "FILE",
            "Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account.",
        ),
    ] = None,
    kube_context: Annotated[
        str | None, _option("--context", "NAME", "The kubeconfig's context to use.")
    ] = None,
) -> None:
    """Schedule the pods of a cluster, following each edit of the policies."""
    for number in (signal.SIGTERM, signal.SIGINT):  # `serve` installs its own handlers later
        signal.signal(number, lambda *_: sys.exit(0))

    from policysched._cli.options.given import GivenSettings
    from policysched._cli.options.run import run_options
    from policysched._files import read_config
    from policysched._kube import KubeError
    from policysched._live import serve

    params = {
        option.opts[0]: context.params[option.name or ""] for option in context.command.params
    }
    flags = {flag: value for flag, value in params.items() if value not in ((), [])}
    given = GivenSettings(flags, None if config is None else read_config(config))
    options = run_options(given)
    log_format = given.get("logFormat", LogFormat, LogFormat.TEXT)
    log_to_stderr(log_format, given.get("logLevel", LogLevel, LogLevel.INFO))
    try:
        serve(options)
    except (KubeError, InputError) as error:
        if log_format is LogFormat.TEXT:
            raise InputError(str(error)) from None
        log.error("%s", error)
        raise typer.Exit(2) from None
