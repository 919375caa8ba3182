"""The output of `status`."""

from msgspec import UnsetType

from policysched._engine import DuePod
from policysched._output.base import Output
from policysched._output.validate import Diagnostic


class Leader(Output):
    identity: str
    acquire_time: str | None
    renew_time: str | None


class Heartbeat(Output):
    identity: str
    time: str
    stopped: bool


class ClusterCheck(Output):
    time: str
    count: int
    warnings: list[Diagnostic]


class Due(Output):
    count: int
    pods: list[DuePod]


class Revision(Output):
    hash: str
    since: str | None
    files: list[str] | None  # None if the stored bundle is damaged


class StatusOutput(Output):
    leader: Leader | None
    leader_error: str | None
    bundle: str | None
    accepted: bool | None
    message: str
    diagnostics: list[Diagnostic]
    unavailable_kinds: dict[str, str]
    missing_load: dict[str, str]
    without_election: Heartbeat | None
    overdue: bool
    cluster_check: ClusterCheck | None
    due: Due | UnsetType
    history: list[Revision] | UnsetType
    history_error: str | UnsetType | None
