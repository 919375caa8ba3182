"""The API server's audit log as a stopwatch: exact, and the same small cost for any scheduler."""

import json
from datetime import datetime

import yaml

_WATCHED = [
    {"group": "", "resources": ["pods", "pods/binding", "bindings", "events"]},
    {"group": "events.k8s.io", "resources": ["events"]},
]
CREATIONS = {"verbs": ["create"], "resources": _WATCHED}
EVERY_WRITE = {"verbs": ["create", "update", "patch", "delete"], "users": ["admin"]}


class Audit:
    def __init__(self, folder, rule=CREATIONS):
        self._path = folder / "audit.log"
        self._path.write_bytes(b"")
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", **rule}],
        }
        (folder / "audit.yaml").write_text(yaml.safe_dump(policy))
        self.flags = [
            f"--audit-policy-file={folder / 'audit.yaml'}",
            f"--audit-log-path={self._path}",
            "--audit-log-maxsize=100000",  # in MB, so that it is never rotated
        ]
        self._read = 0
        self._counts = {"binds": 0, "events": 0}

    def count(self, what):
        """The successful writes so far. It parses nothing, so as to leave the cores alone."""
        for line in self._new_lines():
            if b'"code":201' in line:
                self._counts["binds"] += b'"subresource":"binding"' in line
                self._counts["events"] += b'"resource":"events"' in line
        return self._counts[what]

    def new_entries(self):
        """Those that neither this nor `count` has read yet."""
        return map(json.loads, self._new_lines())

    def times(self):
        """When each pod's creation arrived, each bind was done, and each event was written."""
        created, bound, events = {}, {}, []
        for entry in map(json.loads, self._path.read_text().splitlines()):
            target = entry["objectRef"]
            if entry["responseStatus"]["code"] != 201:
                continue
            if target["resource"] == "events":
                events.append(seconds(entry["stageTimestamp"]))
            elif target.get("subresource") == "binding":
                bound[target["name"]] = seconds(entry["stageTimestamp"])
            else:
                created[target["name"]] = seconds(entry["requestReceivedTimestamp"])
        return created, bound, events

    def _new_lines(self):
        with self._path.open("rb") as log:
            log.seek(self._read)
            text = log.read()
        text = text[: text.rfind(b"\n") + 1]
        self._read += len(text)
        return text.splitlines()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()
