"""Loads what flags name, from files or a live cluster, with progress and warnings on stderr."""

from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import typer

from policysched import _api
from policysched._cli.options.values import DEFAULT_NAME, configmap_place
from policysched._cli.render.progress import Progress
from policysched._cli.render.terminal import report
from policysched._files import STDIN, InputError

if TYPE_CHECKING:
    from policysched._kube import CredentialSource
    from policysched._live import LoadSources

T = TypeVar("T")

warn = partial(report, "warning")


class ForbiddenError(InputError):
    """The user lacks a right on the cluster."""


def read_now(text: str | None) -> datetime:
    from policysched._manifests import parse_time

    if text is None:
        return datetime.now(UTC)
    if moment := parse_time(text):
        return moment
    raise InputError(f'--now: "{text}" is not a time such as 2025-01-31T09:00:00Z')


def refuse_second_stdin(*paths: str) -> None:
    if paths.count(STDIN) > 1:
        raise InputError('standard input can be read only once, but "-" is given twice')


def load_policy(paths: Sequence[str]) -> _api.CheckResult:
    """Prints the diagnostics, and ends the command if one is an error."""
    from policysched._cli.render.diagnostics import print_diagnostics

    policy = _api.check(paths)
    print_diagnostics(policy._diagnostics, policy._sources)
    if not policy.ok:
        raise typer.Exit(1)
    return policy


class Scene(NamedTuple):
    policy: _api.CheckResult
    cluster: _api.Cluster
    schedulers: frozenset[str]


def load_scene(
    *,
    files: Sequence[str],
    policy: Sequence[str],
    now: str | None,
    configmap: str,
    scheduler_names: Sequence[str],
    node_selector: str,
    config: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> Scene:
    """From the files or, with none, as the running scheduler sees it."""
    refuse_second_stdin(*files, *policy, config or "")
    moment = read_now(now)
    schedulers = _api.parsed("--scheduler-name", scheduler_names, _api.scheduler_names)
    _api.parsed("--node-selector", node_selector, _api.label_selector)  # before the slow load
    place = _api.parsed("--configmap", configmap, configmap_place)
    load = read_load_sources(config, files)
    rules = _load_policy_in_force(policy, files, place, kubeconfig, context)
    cluster = load_cluster(files, moment, kubeconfig, context, [rules])
    if load:
        load_samples(cluster, load, [rules], kubeconfig, context)
    if not files and rules._has_queues:
        schedulers = schedulers or default_scheduler(cluster)
        load_usage(cluster, place, kubeconfig, context)
    return Scene(rules, cluster, schedulers)


def _load_policy_in_force(
    paths: Sequence[str],
    files: Sequence[str],
    configmap: tuple[str, str],
    kubeconfig: str | None,
    context: str | None,
) -> _api.CheckResult:
    """The scheduler's own bundle, unless policies or files were named."""
    if files or paths:
        return load_policy(paths)
    from policysched._live import read_bundle_in_force

    live = call_cluster(kubeconfig, context, lambda at: read_bundle_in_force(at, *configmap))
    return _api.check(live.sources)


def load_usage(
    cluster: _api.Cluster, configmap: tuple[str, str], kubeconfig: str | None, context: str | None
) -> None:
    """Gives a live cluster the queues' decayed usage, if its scheduler has stored any."""
    from policysched._live import read_usage
    from policysched._simulator import PastUsage

    if stored := call_cluster(kubeconfig, context, lambda at: read_usage(at, *configmap, warn)):
        cluster._usage = PastUsage(stored.means, stored.at)


def read_load_sources(config: str | None, files: Sequence[str]) -> "LoadSources | None":
    """None with files, which hold their own samples."""
    if files and config is not None:
        raise InputError("-f takes samples of load from the files; drop it, or --config")
    if files:
        return None
    from policysched._cli.options.load import read_load_config

    return read_load_config(config)


def load_samples(
    cluster: _api.Cluster,
    load: "LoadSources",
    policies: Sequence[_api.CheckResult],
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Gives a live cluster the samples of load that the policies read."""
    from policysched._live import read_load

    bundles = [_api.bundle_of(each) for each in policies]
    if any(each.reads_usage or each.metrics_read for each in bundles):
        samples = call_cluster(kubeconfig, context, lambda at: read_load(at, load, bundles, warn))
        cluster._objects = [*cluster._objects, *samples]


def default_scheduler(cluster: _api.Cluster) -> frozenset[str]:
    """On a live cluster, other schedulers' pods must not count in the queues."""
    from policysched._model import Pod

    pods = (each for each in cluster._objects if isinstance(each, Pod))
    if not any(pod.spec.scheduler_name == DEFAULT_NAME for pod in pods):
        warn(f"no pod's schedulerName is {DEFAULT_NAME}; give any other with --scheduler-name")
    return frozenset([DEFAULT_NAME])


def load_cluster(
    files: Sequence[str],
    now: datetime,
    kubeconfig: str | None = None,
    context: str | None = None,
    policies: Sequence[_api.CheckResult] = (),
) -> _api.Cluster:
    """From the files or, if there are none, what the API server has that these policies need."""
    if not files:
        from policysched._live import read_cluster

        workloads = any(each._reads_workloads for each in policies)
        with Progress("objects read") as progress:
            objects = call_cluster(
                kubeconfig,
                context,
                lambda at: read_cluster(at, warn, progress, workloads=workloads),
            )
        return _api.Cluster(objects, now)
    if kubeconfig or context:
        raise InputError("-f reads files and no cluster; drop it, or --kubeconfig and --context")
    with Progress("objects read") as progress:
        cluster = _api.load_cluster(files, now=now, progress=progress)
    for warning in cluster.warnings:
        warn(warning)
    return cluster


def call_cluster(
    kubeconfig: str | None,
    context: str | None,
    call: "Callable[[CredentialSource], Coroutine[None, None, T]]",
) -> T:
    import asyncio

    from policysched._kube import CredentialSource, KubeError, has_status

    try:
        return asyncio.run(call(CredentialSource(kubeconfig, context)))
    except KubeError as error:
        kind = ForbiddenError if has_status(error, HTTPStatus.FORBIDDEN) else InputError
        raise kind(str(error)) from None


def context_namespace(kubeconfig: str | None, context: str | None) -> str | None:
    async def look_up(source: "CredentialSource") -> str | None:
        source.load()
        return source.namespace()

    return call_cluster(kubeconfig, context, look_up)
