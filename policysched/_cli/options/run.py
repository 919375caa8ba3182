"""Each setting of `run` comes from its flag, or else the config file, or else the default."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from policysched._api import driver_names, label_selector, scheduler_names
from policysched._cli.options import values
from policysched._compiler import compile_bundle
from policysched._engine import Settings
from policysched._files import Config, InputError, read_policies
from policysched._kube import Timeouts
from policysched._live import Election, FromConfigMap, FromDisk, Listen, Options

_T = TypeVar("_T")
_SHORTEST_WATCH_SILENCE = 2.0  # a watch's own timeout is shorter, and in whole seconds
_RELEASE_AFTER = 300.0
_FLAGS = {
    "schedulerNames": "--scheduler-name",
    "claimAnnotated": "--claim-annotated",
    "configMap": "--configmap",
    "policies": "--policy",
    "nodeSelector": "--node-selector",
    "gpuDrivers": "--gpu-driver",
    "holdAfter": "--hold-after",
    "releaseAfter": "--release-after",
    "dryRun": "--dry-run",
    "listen": "--listen",
    "tlsCertFile": "--tls-cert-file",
    "tlsPrivateKeyFile": "--tls-private-key-file",
    "logFormat": "--log-format",
    "logLevel": "--log-level",
    "leaderElection.leaderElect": "--leader-elect",
    "leaderElection.resourceName": "--lock-object-name",
    "leaderElection.resourceNamespace": "--lock-object-namespace",
    "clientConnection.kubeconfig": "--kubeconfig",
    "clientConnection.context": "--context",
}


class GivenSettings:
    """Looks settings up by their field in the config file. A flag that was not given is None."""

    def __init__(self, flags: Mapping[str, Any], config: Config | None) -> None:
        self._flags = flags
        self._config = config

    def is_flagged(self, field: str) -> bool:
        return self._flags.get(_FLAGS.get(field, "")) is not None

    def get(self, field: str, parse: Callable[[Any], _T], default: _T) -> _T:
        if self.is_flagged(field):
            value = self._flags[_FLAGS[field]]
        else:
            value = self._config.get(field.split(".")) if self._config else None
        try:
            return default if value is None else parse(value)
        except ValueError as error:
            raise self.error(field, str(error)) from None

    def path(self, field: str) -> str | None:
        return self.get(field, lambda path: self.resolve(field, path), None)

    def resolve(self, field: str, path: str) -> str:
        if self._config is None or self.is_flagged(field) or path == "-":
            return path
        return str(self._config.folder / path)

    def error(self, field: str, message: str) -> InputError:
        if self._config is None or self.is_flagged(field):
            return InputError(f"{_FLAGS[field]}: {message}")
        return self._config.error(message, field.split("."))


def run_options(given: GivenSettings) -> Options:
    settings = Settings(
        scheduler_names=given.get(
            "schedulerNames", scheduler_names, frozenset([values.DEFAULT_NAME])
        ),
        claim_annotated=given.get("claimAnnotated", bool, False),
        node_selector=given.get("nodeSelector", label_selector, None),
        gpu_drivers=given.get("gpuDrivers", driver_names, frozenset()),
        hold_after=given.get("holdAfter", values.duration, Settings().hold_after),
        release_after=given.get("releaseAfter", values.duration, _RELEASE_AFTER),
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
