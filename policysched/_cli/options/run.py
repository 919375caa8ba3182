"""Each setting of `run` comes from its flag, or else the config file, or else the default."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from policysched._api import label_selector, scheduler_names
from policysched._cli.options import values
from policysched._compiler import compile_bundle
from policysched._engine import Settings
from policysched._files import Config, InputError, read_policies
from policysched._kube import Timeouts
from policysched._live import Election, FromConfigMap, FromDisk, Listen, Options

_T = TypeVar("_T")
_SHORTEST_WATCH_SILENCE = 2.0  # the server is asked to hang up sooner, in whole seconds
_FLAGS = {
    "schedulerNames": "--scheduler-name",
    "claimAnnotated": "--claim-annotated",
    "configMap": "--configmap",
    "policies": "--policy",
    "nodeSelector": "--node-selector",
    "holdAfter": "--hold-after",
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


class Choices:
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


def settle(choices: Choices) -> Options:
    settings = Settings(
        scheduler_names=choices.get(
            "schedulerNames", scheduler_names, frozenset([values.DEFAULT_NAME])
        ),
        claim_annotated=choices.get("claimAnnotated", bool, False),
        node_selector=choices.get("nodeSelector", label_selector, None),
        hold_after=choices.get("holdAfter", values.duration, Settings().hold_after),
    )
    policies = _policies(choices)
    election = _election(choices, policies)
    dry_run = choices.get("dryRun", bool, False)
    elects = choices.get("leaderElection.leaderElect", bool, False) and not dry_run
    return Options(
        settings,
        policies,
        _listen(choices),
        kubeconfig=choices.path("clientConnection.kubeconfig"),
        context=choices.get("clientConnection.context", str, None),
        timeouts=_timeouts(choices),
        election=election if elects else None,
        dry_run=dry_run,
    )


def _policies(choices: Choices) -> FromConfigMap | FromDisk:
    place = choices.get("configMap", values.configmap_place, None)
    given: list[str] = choices.get("policies", list, [])
    paths = tuple(choices.resolve("policies", path) for path in given)
    if place and paths:
        match choices.is_flagged("configMap"), choices.is_flagged("policies"):
            case True, True:
                raise InputError("give --configmap or --policy, not both")
            case False, False:
                raise choices.error("policies", "give configMap or policies, not both")
            case True, False:
                paths = ()
    if paths:
        return FromDisk(paths, compile_bundle(read_policies(paths)))
    return FromConfigMap(*(place or values.configmap_place(values.DEFAULT_CONFIGMAP)))


def _election(choices: Choices, policies: FromConfigMap | FromDisk) -> Election:
    home = policies.namespace if isinstance(policies, FromConfigMap) else values.DEFAULT_NAME
    usual = Election(
        choices.get("leaderElection.resourceNamespace", values.namespace_name, home),
        choices.get("leaderElection.resourceName", values.object_name, values.DEFAULT_NAME),
    )

    def seconds(name: str, default: float) -> float:
        return choices.get(f"leaderElection.{name}", values.positive_duration, default)

    lease = seconds("leaseDuration", usual.lease_duration)
    renew = seconds("renewDeadline", usual.renew_deadline)
    retry = seconds("retryPeriod", usual.retry_period)
    if renew >= lease:
        message = f"{renew:g}s must be shorter than leaseDuration, {lease:g}s"
        raise choices.error("leaderElection.renewDeadline", message)
    if 2 * retry > renew:
        message = f"{retry:g}s must be at most half of renewDeadline, {renew:g}s"
        raise choices.error("leaderElection.retryPeriod", message)
    return replace(usual, lease_duration=lease, renew_deadline=renew, retry_period=retry)


def _listen(choices: Choices) -> Listen:
    host, port = choices.get("listen", values.address, ("127.0.0.1", 10259))
    certificate, key = choices.path("tlsCertFile"), choices.path("tlsPrivateKeyFile")
    if certificate is not None and key is not None:
        return Listen(host, port, (certificate, key))
    if certificate is not None:
        raise choices.error("tlsCertFile", "give its key too, with --tls-private-key-file")
    if key is not None:
        raise choices.error("tlsPrivateKeyFile", "give its certificate too, with --tls-cert-file")
    return Listen(host, port)


def _timeouts(choices: Choices) -> Timeouts:
    def seconds(name: str, default: float) -> float:
        return choices.get(f"clientConnection.{name}Timeout", values.positive_duration, default)

    usual = Timeouts()
    timeouts = Timeouts(
        connect=seconds("connect", usual.connect),
        request=seconds("request", usual.request),
        watch_silence=seconds("watchSilence", usual.watch_silence),
        credentials=seconds("credentials", usual.credentials),
    )
    if timeouts.watch_silence < _SHORTEST_WATCH_SILENCE:
        message = f"it must be at least {_SHORTEST_WATCH_SILENCE:g}s"
        raise choices.error("clientConnection.watchSilenceTimeout", message)
    return timeouts
