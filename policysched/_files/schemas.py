"""Our own file formats, each held to a JSON Schema that ships with the package."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policysched._files.documents.document import Document, format_path
from policysched._files.documents.objects import read_documents
from policysched._files.text import MAX_SMALL_FILE_MEBIBYTES, InputError, read_source

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "object": "a mapping",
    "string": "a string",
}
_PACKAGE = Path(__file__).resolve().parent.parent
_NUMBER_OR_BOOL = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?|true|false")


def load_schema(name: str) -> dict[str, Any]:
    """`NAME.schema.json`: inside the package in a wheel, and beside it in a checkout."""
    folder = _PACKAGE / "schema" if (_PACKAGE / "schema").is_dir() else _PACKAGE.parent / "schema"
    schema: dict[str, Any] = json.loads((folder / f"{name}.schema.json").read_bytes())
    return schema


@dataclass(frozen=True, slots=True)
class FileFormat:
    name: str  # its schema is `NAME.schema.json`
    parts: str  # what a message says that an empty file lacks
    before_fields: str = "choose from"  # what a message says before it lists the known fields
    text_keys: Collection[str] = ()


def read_checked(path: str, form: FileFormat) -> Document:
    from jsonschema import Draft202012Validator

    source, noun = read_source(path, MAX_SMALL_FILE_MEBIBYTES), f"a {form.name} file"
    documents = list(read_documents(source, form.text_keys))
    if not documents:
        raise InputError(f"{source.name}: it is empty; {noun} has {form.parts}")
    if len(documents) > 1:
        raise documents[1].error(f"{noun} holds one document; merge this one into the first")
    errors = Draft202012Validator(load_schema(form.name)).iter_errors(documents[0].value)
    if (error := min(errors, key=_rank, default=None)) is not None:
        raise _explain(error, documents[0], noun, form.before_fields)
    return documents[0]


def advice(name: str, known: Iterable[str], before_list: str = "choose from") -> str:
    """What to say after a name that is not one of `known`."""
    names = list(known)
    if close := get_close_matches(name, names, n=1):
        return f'did you mean "{close[0]}"?'
    return f"{before_list} {', '.join(names[:30])}" if names else "there are none"


def _rank(error: "ValidationError") -> tuple[bool, bool]:
    """Another format or version explains every other fault, and a misspelt key a missing one."""
    schema: Any = error.schema
    if error.validator == "required":
        names_format = "kind" in schema["required"] and not error.absolute_path
    else:
        names_format = list(error.absolute_path) in (["apiVersion"], ["kind"], ["version"])
    return not names_format, error.validator != "additionalProperties" and not names_format


def _explain(
    error: "ValidationError", document: Document, noun: str, before_fields: str
) -> InputError:
    field = list(error.absolute_path)
    schema: Any = error.schema
    found: Any = error.instance
    match error.validator:
        case "additionalProperties":
            key = next(key for key in found if key not in schema["properties"])
            problem = f'has no field "{key}"; {advice(key, schema["properties"], before_fields)}'
            return document.error(f"{format_path(field) or noun} {problem}", [*field, key])
        case "required" if "kind" in schema["required"] and not field:
            needed = (f"{key}: {schema['properties'][key]['const']}" for key in schema["required"])
            problem = f"needs {' and '.join(needed)}"
        case "required":
            key = next(key for key in schema["required"] if key not in found)
            problem = 'needs "version: 1"' if key == "version" else f'needs "{key}"'
        case "dependentRequired":
            needs = schema["dependentRequired"]
            key = next(key for key in found if key in needs and needs[key][0] not in found)
            problem = f'has "{key}", so it needs "{needs[key][0]}"'
        case "minLength" if "title" not in schema:
            problem = "must not be empty"
        case _:
            problem = f"must be {_wanted(schema)}{_quoting_advice(error)}"
    return document.error(f"{format_path(field) or noun} {problem}", field)


def _wanted(schema: dict[str, Any]) -> str:
    if "title" in schema and "$schema" not in schema:
        return str(schema["title"])
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return " or ".join(choices) or _TYPE_WORDS[schema["type"]]


def _quoting_advice(error: "ValidationError") -> str:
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
