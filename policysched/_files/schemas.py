"""The JSON Schemas that ship with the package, and advice on what they refuse."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

_PACKAGE = Path(__file__).resolve().parent.parent
_NUMBER_OR_BOOL = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?|true|false")


def load_schema(name: str) -> dict[str, Any]:
    """`NAME.schema.json`: inside the package in a wheel, and beside it in a checkout."""
    folder = _PACKAGE / "schema" if (_PACKAGE / "schema").is_dir() else _PACKAGE.parent / "schema"
    schema: dict[str, Any] = json.loads((folder / f"{name}.schema.json").read_bytes())
    return schema


def quoting_advice(error: "ValidationError") -> str:
    """What to append to "must be ..." if the value is right but for its quotes."""
    found = error.instance
    if isinstance(found, str) and _NUMBER_OR_BOOL.fullmatch(found):
        other, advice = json.loads(found), f"; write {found} without quotes"
    elif isinstance(found, int | float):
        other = json.dumps(found)
        advice = "; put it in quotes"
    else:
        return ""
    if error.validator not in ("type", "const", "enum"):
        return ""
    from jsonschema import Draft202012Validator

    schema: Any = error.schema
    return advice if Draft202012Validator(schema).is_valid(other) else ""
