"""The file that `run --config` names."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policysched._files.document import Document, FieldPath, format_path
from policysched._files.errors import InputError
from policysched._files.objects import read_only_document
from policysched._files.schemas import load_schema, quoting_advice

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_WORDS = {"boolean": "true or false", "object": "a mapping", "string": "a string"}


@dataclass(frozen=True, slots=True)
class Config:
    document: Document
    folder: Path

    def get(self, field: FieldPath) -> Any:
        """None if the file does not set it."""
        value = self.document.value
        for step in field:
            value = None if value is None else value.get(step)
        return value

    def error(self, message: str, field: FieldPath) -> InputError:
        return self.document.error(f"{format_path(field)}: {message}", field)


def read_config(path: str) -> Config:
    document = read_only_document(path, "config file", "an apiVersion and a kind")
    from jsonschema import Draft202012Validator

    errors = Draft202012Validator(load_schema("config")).iter_errors(document.value)
    # Some other kind of file is best told so, before any of its fields is faulted.
    error = min(errors, key=lambda each: each.validator not in ("const", "required"), default=None)
    if error is not None:
        raise _explain(error, document)
    return Config(document, Path(path).parent)


def _explain(error: "ValidationError", document: Document) -> InputError:
    field = list(error.absolute_path)
    schema: Any = error.schema
    found: Any = error.instance
    subject = format_path(field) or "a config file"
    if error.validator == "additionalProperties":
        name = next(str(key) for key in found if key not in schema["properties"])
        close = get_close_matches(name, schema["properties"], n=1)
        advice = (
            f'did you mean "{close[0]}"?' if close else f"it has {', '.join(schema['properties'])}"
        )
        return document.error(f'{subject} has no field "{name}"; {advice}', [*field, name])
    if error.validator == "required":
        needed = (f"{key}: {schema['properties'][key]['const']}" for key in schema["required"])
        return document.error(f"{subject} needs {' and '.join(needed)}", field)
    if error.validator == "minLength":
        return document.error(f"{subject} must not be empty", field)
    choices = [schema["const"]] if "const" in schema else schema.get("enum", [])
    wanted = schema.get("title") if field else None
    wanted = " or ".join(choices) or wanted or _TYPE_WORDS[schema["type"]]
    return document.error(f"{subject} must be {wanted}{quoting_advice(error)}", field)
