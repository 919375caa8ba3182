"""A snapshot is a Kubernetes List. Its first item gives the format, so it is checked first."""

from datetime import datetime

from policysched._files.document import Document

_GROUP = "policysched.io"
_API_VERSION = f"{_GROUP}/v1"
_KIND = "Snapshot"


def snapshot_header(now: datetime) -> dict[str, str]:
    return {"apiVersion": _API_VERSION, "kind": _KIND, "takenAt": f"{now:%Y-%m-%dT%H:%M:%SZ}"}


def refuse_unknown_snapshot(document: Document) -> None:
    version = str(document.value.get("apiVersion"))
    ours = document.value["kind"] == _KIND and version.startswith(f"{_GROUP}/")
    if ours and version != _API_VERSION:
        raise document.error(
            f"this snapshot's format is {version}, and this policysched reads {_API_VERSION}; "
            "upgrade policysched, or take the snapshot again with this one"
        )
