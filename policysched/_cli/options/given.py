"""A setting comes from its flag, or else the config file, or else the default."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from policysched._files import Config, InputError

_T = TypeVar("_T")
_FLAGS = {
    "schedulerNames": "--scheduler-name",
    "claimAnnotated": "--claim-annotated",
    "configMap": "--configmap",
    "policies": "--policy",
    "nodeSelector": "--node-selector",
    "gpuDrivers": "--gpu-driver",
    "holdAfter": "--hold-after",
    "releaseAfter": "--release-after",
    "maxGrace": "--max-grace",
    "expelShare": "--expel-share",
    "expelCount": "--expel-count",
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
