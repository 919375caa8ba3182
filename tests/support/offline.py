"""Running the command, and loading manifests, as the offline tests do."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
NOW = datetime(2025, 1, 31, 9, tzinfo=UTC)
COMMAND = [sys.executable, "-m", "policysched"]


def run_command(*arguments, stdin=""):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", cwd=ROOT, check=False
    )


def as_text(*manifests):
    """Each manifest is YAML text or a dict."""
    return "\n---\n".join(
        each if isinstance(each, str) else yaml.safe_dump(json.loads(json.dumps(each)))
        for each in manifests
    )


def write(folder, *manifests):
    path = folder / "cluster.yaml"
    path.write_text(as_text(*manifests), encoding="utf-8")
    return str(path)
