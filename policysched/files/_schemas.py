"""The JSON Schemas that ship with the package."""

import json
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parent.parent


def load_schema(name: str) -> dict[str, Any]:
    """`NAME.schema.json`: inside the package in a wheel, and beside it in a checkout."""
    folder = _PACKAGE / "schema" if (_PACKAGE / "schema").is_dir() else _PACKAGE.parent / "schema"
    schema: dict[str, Any] = json.loads((folder / f"{name}.schema.json").read_bytes())
    return schema
