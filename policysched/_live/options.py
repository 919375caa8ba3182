"""Everything that the operator chooses about a live scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from policysched._compiler import Bundle
from policysched._engine import Settings
from policysched._kube import Timeouts

_DEFAULT_NAME = "policysched"


@dataclass(frozen=True, slots=True)
class FromConfigMap:
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"ConfigMap {self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class FromDisk:
    paths: tuple[str, ...]
    bundle: Bundle  # what the paths held at start


@dataclass(frozen=True, slots=True)
class Election:
    namespace: str
    name: str
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __str__(self) -> str:
        return f"Lease {self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Listen:
    host: str
    port: int
    tls_files: tuple[str, str] | None = None  # the certificate and its key

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Prometheus:
    address: str
    queries: Mapping[str, str]  # by the name that rules use
    node_label: str = "node"
    interval: float = 30.0
    timeout: float = 10.0
    bearer_token_file: str | None = None
    basic_auth: tuple[str, str] | None = None  # the user, and the file with the password
    ca_file: str | None = None


@dataclass(frozen=True, slots=True)
class LoadSources:
    usage_interval: float = 15.0
    usage_timeout: float = 10.0
    prometheus: Prometheus | None = None


@dataclass(frozen=True, slots=True)
class Options:
    settings: Settings
    policies: FromConfigMap | FromDisk
    listen: Listen
    kubeconfig: str | None = None
    context: str | None = None
    timeouts: Timeouts = field(default_factory=Timeouts)
    election: Election | None = None
    dry_run: bool = False
    load: LoadSources = field(default_factory=LoadSources)

    @property
    def home(self) -> FromConfigMap:
        """What the ConfigMaps of state are named after: the policies' own, or else the Lease."""
        if isinstance(self.policies, FromConfigMap):
            return self.policies
        lease = self.election or Election(_DEFAULT_NAME, _DEFAULT_NAME)
        return FromConfigMap(lease.namespace, f"{lease.name}-policies")
