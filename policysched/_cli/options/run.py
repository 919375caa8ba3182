"""The settings of `run`."""

import math
from dataclasses import replace

from policysched._api import driver_names, label_selector, scheduler_names
from policysched._cli.options import values
from policysched._cli.options.given import GivenSettings
from policysched._cli.options.load import load_sources
from policysched._compiler import compile_bundle
from policysched._engine import Settings
from policysched._files import InputError, read_policies
from policysched._kube import Timeouts
from policysched._live import Election, FromConfigMap, FromDisk, Listen, Options

_SHORTEST_WATCH_SILENCE = 2.0  # a watch's own timeout is shorter, and in whole seconds


def run_options(given: GivenSettings) -> Options:
    settings = Settings(
        scheduler_names=given.get(
            "schedulerNames", scheduler_names, frozenset([values.DEFAULT_NAME])
        ),
        claim_annotated=given.get("claimAnnotated", bool, False),
        node_selector=given.get("nodeSelector", label_selector, None),
        gpu_drivers=given.get("gpuDrivers", driver_names, frozenset()),
        hold_after=given.get("holdAfter", values.duration, Settings().hold_after),
        release_after=given.get("releaseAfter", values.duration, Settings().release_after),
        expel_share=given.get("expelShare", values.percentage, Settings().expel_share),
        expel_count=given.get("expelCount", values.positive_count, Settings().expel_count),
        max_grace=math.ceil(
            given.get("maxGrace", values.positive_duration, float(Settings().max_grace))
        ),
    )
    policies = _policies(given)
    election = _election(given, policies)
    dry_run = given.get("dryRun", bool, False)
    elects = given.get("leaderElection.leaderElect", bool, False) and not dry_run
    return Options(
        settings,
        policies,
        _listen(given),
        kubeconfig=given.path("clientConnection.kubeconfig"),
        context=given.get("clientConnection.context", str, None),
        timeouts=_timeouts(given),
        election=election if elects else None,
        dry_run=dry_run,
        load=load_sources(given),
    )


def _policies(given: GivenSettings) -> FromConfigMap | FromDisk:
    place = given.get("configMap", values.configmap_place, None)
    listed: list[str] = given.get("policies", list, [])
    paths = tuple(given.resolve("policies", path) for path in listed)
    if place and paths:
        match given.is_flagged("configMap"), given.is_flagged("policies"):
            case True, True:
                raise InputError("give --configmap or --policy, not both")
            case False, False:
                raise given.error("policies", "give configMap or policies, not both")
            case True, False:
                paths = ()
    if paths:
        return FromDisk(paths, compile_bundle(read_policies(paths)))
    return FromConfigMap(*(place or values.configmap_place(values.DEFAULT_CONFIGMAP)))


def _election(given: GivenSettings, policies: FromConfigMap | FromDisk) -> Election:
    namespace = policies.namespace if isinstance(policies, FromConfigMap) else values.DEFAULT_NAME
    defaults = Election(
        given.get("leaderElection.resourceNamespace", values.namespace_name, namespace),
        given.get("leaderElection.resourceName", values.object_name, values.DEFAULT_NAME),
    )

    def seconds(name: str, default: float) -> float:
        return given.get(f"leaderElection.{name}", values.positive_duration, default)

    lease = seconds("leaseDuration", defaults.lease_duration)
    renew = seconds("renewDeadline", defaults.renew_deadline)
    retry = seconds("retryPeriod", defaults.retry_period)
    if renew >= lease:
        message = f"{renew:g}s must be shorter than leaseDuration, {lease:g}s"
        raise given.error("leaderElection.renewDeadline", message)
    if 2 * retry > renew:
        message = f"{retry:g}s must be at most half of renewDeadline, {renew:g}s"
        raise given.error("leaderElection.retryPeriod", message)
    return replace(defaults, lease_duration=lease, renew_deadline=renew, retry_period=retry)


def _listen(given: GivenSettings) -> Listen:
    host, port = given.get("listen", values.address, ("127.0.0.1", 10259))
    certificate, key = given.path("tlsCertFile"), given.path("tlsPrivateKeyFile")
    if certificate is not None and key is not None:
        return Listen(host, port, (certificate, key))
    if certificate is not None:
        raise given.error("tlsCertFile", "give its key too, with --tls-private-key-file")
    if key is not None:
        raise given.error("tlsPrivateKeyFile", "give its certificate too, with --tls-cert-file")
    return Listen(host, port)


def _timeouts(given: GivenSettings) -> Timeouts:
    def seconds(name: str, default: float) -> float:
        return given.get(f"clientConnection.{name}Timeout", values.positive_duration, default)

    defaults = Timeouts()
    timeouts = Timeouts(
        connect=seconds("connect", defaults.connect),
        request=seconds("request", defaults.request),
        watch_silence=seconds("watchSilence", defaults.watch_silence),
        credentials=seconds("credentials", defaults.credentials),
    )
    if timeouts.watch_silence < _SHORTEST_WATCH_SILENCE:
        message = f"it must be at least {_SHORTEST_WATCH_SILENCE:g}s"
        raise given.error("clientConnection.watchSilenceTimeout", message)
    return timeouts
