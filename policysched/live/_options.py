"""Everything that the operator chooses about a live scheduler."""

from dataclasses import dataclass, field

from policysched.compiler._bundle import Bundle
from policysched.engine._settings import Settings
from policysched.kube._client import Timeouts


@dataclass(frozen=True, slots=True)
class FromConfigMap:
    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class FromDisk:
    paths: tuple[str, ...]
    bundle: Bundle  # what the paths held at start


@dataclass(frozen=True, slots=True)
class Options:
    settings: Settings
    policies: FromConfigMap | FromDisk
    kubeconfig: str | None = None
    context: str | None = None
    timeouts: Timeouts = field(default_factory=Timeouts)
