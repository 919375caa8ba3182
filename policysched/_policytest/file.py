"""Finding `NAME.test.yaml` files, and holding them to their schema."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from policysched._files import (
    MAX_SMALL_FILE_MEBIBYTES,
    POLICY_SUFFIX,
    STDIN,
    Document,
    FieldPath,
    InputError,
    format_path,
    has_suffix,
    is_folder,
    list_folder,
    load_schema,
    quoting_advice,
    read_only_document,
    read_source,
)
from policysched._manifests import TEXT_KEYS

TEST_SUFFIXES = (".test.yaml", ".test.yml")

_TEXT_KEYS = TEXT_KEYS | {"pod", "node", "order", "evicted", "message"}


@dataclass(frozen=True, slots=True)
class Excerpt(Document):
    """A part of a document, which reports errors at its own lines."""

    within: FieldPath = ()

    def place(self, path: FieldPath = ()) -> str:
        return Document.place(self, [*self.within, *path])

    def entries(self, key: str) -> list["Excerpt"]:
        return [
            replace(self, value=value, within=(*self.within, key, index))
            for index, value in enumerate(self.value.get(key, ()))
        ]


def tests_beside(path: str) -> list[Path]:
    """A folder's own test files, or those of a .pol file."""
    if is_folder(path):
        return list_folder(Path(path), TEST_SUFFIXES)
    if not has_suffix(path, [POLICY_SUFFIX]):
        return []
    policy = Path(path)
    return [file for file in tests_beside(str(policy.parent)) if _subject(file) == policy.stem]


def find_tests(path: str) -> list[Path]:
    if is_folder(path):
        return tests_beside(path)
    if has_suffix(path, TEST_SUFFIXES):
        return [Path(path)]
    if path != STDIN:
        read_source(path, MAX_SMALL_FILE_MEBIBYTES)  # a misspelt path is not a policy without tests
    if has_suffix(path, [POLICY_SUFFIX]):
        return tests_beside(path)
    raise InputError(f"{path}: expected a folder, a .pol file or a NAME.test.yaml file")


def _subject(test: Path) -> str:
    return test.name.rsplit(".", 2)[0]


def read_test_file(path: Path) -> Excerpt:
    document = read_only_document(str(path), "test file", "a version and cases", _TEXT_KEYS)
    errors = Draft202012Validator(load_schema("test")).iter_errors(document.value)
    if (error := min(errors, key=_urgency, default=None)) is not None:
        raise _explain(error, document)
    return Excerpt(document.value, document.source, document.line, document.column)


def policy_paths(path: Path, test: Excerpt) -> list[str]:
    beside = (
        file.name
        for file in list_folder(path.parent, [POLICY_SUFFIX])
        if file.stem == _subject(path)
    )
    own = max(beside, default=_subject(path) + POLICY_SUFFIX)  # .pol before .POL
    paths = [path.parent / name for name in test.value.get("policies", [own])]
    for index, each in enumerate(paths):
        if not each.exists():
            message = f'there is no {each} to test; name the right files under "policies"'
            raise test.error(message, ["policies", index])
    return [str(each) for each in paths]


def advice(name: str, known: Iterable[str]) -> str:
    """What to say after a name that is not one of `known`."""
    names = list(known)
    if close := get_close_matches(name, names, n=1):
        return f'did you mean "{close[0]}"?'
    return f"choose from {', '.join(names[:30])}" if names else "there are none"


def _urgency(error: ValidationError) -> tuple[bool, bool]:
    """Another version explains every other fault, and a misspelt key explains a missing one."""
    return list(error.absolute_path) != ["version"], error.validator != "additionalProperties"


def _explain(error: ValidationError, document: Document) -> InputError:
    field = list(error.absolute_path)
    schema: Any = error.schema
    found: Any = error.instance
    subject = format_path(field) or "a test file"
    if error.validator == "additionalProperties":
        key = next(key for key in found if key not in schema["properties"])
        message = f'{subject} has no field "{key}"; {advice(key, schema["properties"])}'
        return document.error(message, [*field, key])
    if error.validator == "required":
        key = next(key for key in schema["required"] if key not in found)
        wanted = "version: 1" if key == "version" else key
        return document.error(f'{subject} needs "{wanted}"', field)
    if error.validator == "dependentRequired":
        needs = schema["dependentRequired"]
        key = next(key for key in found if key in needs and needs[key][0] not in found)
        return document.error(f'{subject} has "{key}", so it needs "{needs[key][0]}"', field)
    return document.error(f"{subject} must be {schema['title']}{quoting_advice(error)}", field)
