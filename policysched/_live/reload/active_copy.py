"""The ConfigMap `NAME-active`: the bundle in force, and what became of the latest edit.

Its data is the policy files and nothing else, so whatever fitted under the size cap in the source
fits here. The status is JSON in an annotation, which that cap does not count. The history takes
the room that is left.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import DuePod
from policysched._kube import ConfigMap, ConfigMapMetadata, shorten
from policysched._language import Diagnostic, Span
from policysched._live.reload.loading import LoadFailure, load

SUFFIX = "-active"
FORMAT_ANNOTATION = "policysched.io/format"
STATUS_ANNOTATION = "policysched.io/status"
FORMAT = "1"
_DIAGNOSTIC_BYTES = 64 * 1024
_MESSAGE_BYTES = 4 * 1024
_MOST_DUE, _REASON_BYTES = 20, 256
HEARTBEAT_SECONDS = 60.0


_Position = Annotated[int, msgspec.Meta(ge=1, le=2**31)]


class _StoredDiagnostic(msgspec.Struct, rename="camel"):
    file: str
    line: _Position
    column: _Position
    end_line: _Position
    end_column: _Position
    severity: Literal["error", "warning"]
    code: str
    message: str
    help: str | None

    def restored(self) -> Diagnostic:
        span = Span(self.file, self.line, self.column, self.end_line, self.end_column)
        return Diagnostic(span, self.severity, self.code, self.message, self.help)


class StoredCheck(msgspec.Struct, rename="camel"):
    """What holding the bundle in force against the cluster's nodes gave."""

    time: str  # of the first check that gave these warnings
    count: int  # which includes those that there is no room for
    warnings: list[_StoredDiagnostic]
    due_count: int = 0  # of the pods that an `expel` rule is true of
    due: list[DuePod] = []  # the first of them

    def findings(self) -> list[Diagnostic]:
        return [each.restored() for each in self.warnings]


class Heartbeat(msgspec.Struct, rename="camel"):
    """Stands in for the Lease, which a scheduler without election does not hold."""

    identity: str
    time: str
    stopped: bool = False


class LoadStatus(msgspec.Struct, rename="camel"):
    source_resource_version: str | None  # None if the source does not exist
    bundle: str | None  # the hash in force
    accepted: bool
    message: str
    diagnostics: list[_StoredDiagnostic]
    unavailable_kinds: dict[str, str] = {}  # with the cause of each; 0.1.0 ignores this key
    missing_load: dict[str, str] = {}  # by field, such as node.usage, with the cause
    cluster_check: StoredCheck | None = None
    without_election: Heartbeat | None = None

    def findings(self) -> list[Diagnostic]:
        return [each.restored() for each in self.diagnostics]


def stored_due(due: Sequence[DuePod]) -> list[DuePod]:
    return [replace(e, reason=shorten(e.reason, _REASON_BYTES)) for e in due[:_MOST_DUE]]


def policy_files(configmap: ConfigMap) -> dict[str, str]:
    return {name: text for name, text in configmap.data.items() if name.endswith(".pol")}


def load_configmap(configmap: ConfigMap | None) -> Bundle | LoadFailure:
    if configmap is None:
        return LoadFailure("it does not exist")
    for name in configmap.binary_data:
        if name.endswith(".pol"):
            return LoadFailure(
                f"{name} is under binaryData, and a policy must be UTF-8 text in data"
            )
    return load(policy_files(configmap))


def is_readable(copy: ConfigMap) -> bool:
    return copy.metadata.annotations.get(FORMAT_ANNOTATION) == FORMAT


def load_copy(copy: ConfigMap | None) -> Bundle | LoadFailure:
    if copy is not None and not is_readable(copy):
        found = copy.metadata.annotations.get(FORMAT_ANNOTATION)
        return LoadFailure(
            f"its {FORMAT_ANNOTATION} is {found!r}, and this version reads {FORMAT!r}"
        )
    return load_configmap(copy)


def load_status(
    source: ConfigMap | None, outcome: Bundle | LoadFailure, in_force: Bundle | None
) -> LoadStatus:
    refused = isinstance(outcome, LoadFailure)
    found = outcome.diagnostics if isinstance(outcome, LoadFailure) else outcome.warnings
    return LoadStatus(
        source_resource_version=source.metadata.resource_version if source else None,
        bundle=in_force.hash if in_force else None,
        accepted=not refused,
        message=shorten(str(outcome), _MESSAGE_BYTES) if refused else "",
        diagnostics=stored_diagnostics(found),
    )


def stored_diagnostics(found: Iterable[Diagnostic]) -> list[_StoredDiagnostic]:
    """Errors first, and only as many as an annotation has room for."""
    diagnostics, size = [], 0
    for diagnostic in sorted(found, key=lambda diagnostic: diagnostic.severity != "error"):
        entry = diagnostic.as_json()
        size += len(msgspec.json.encode(entry))
        if size > _DIAGNOSTIC_BYTES:
            break
        diagnostics.append(msgspec.convert(entry, _StoredDiagnostic))
    return diagnostics


def build_copy(
    namespace: str, name: str, files: Mapping[str, str], status: LoadStatus
) -> ConfigMap:
    annotations = {
        FORMAT_ANNOTATION: FORMAT,
        STATUS_ANNOTATION: msgspec.json.encode(status).decode(),
    }
    return ConfigMap(ConfigMapMetadata(namespace, name, annotations=annotations), dict(files))
