"""Finding `NAME.test.yaml` files, and checking them against their schema."""

from dataclasses import dataclass, replace
from pathlib import Path

from policysched._files import (
    MAX_SMALL_FILE_MEBIBYTES,
    POLICY_SUFFIX,
    STDIN,
    Document,
    FieldPath,
    FileFormat,
    InputError,
    has_suffix,
    is_folder,
    list_folder,
    read_checked,
    read_source,
)
from policysched._manifests import TEXT_KEYS

TEST_SUFFIXES = (".test.yaml", ".test.yml")

# With their parents, since a slice has a `pool` too, and a device's attribute may have any name.
_TEXT_KEYS = TEXT_KEYS | {
    *(f"expect.{key}" for key in ("pod", "node", "order", "evicted", "message", "queue", "pool")),
    "pods.node",
    "devices.has",
    "expect.moved",
}
_FORMAT = FileFormat("test", "a version and cases", text_keys=_TEXT_KEYS)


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
    return [file for file in tests_beside(str(policy.parent)) if _policy_name(file) == policy.stem]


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


def _policy_name(test: Path) -> str:
    return test.name.rsplit(".", 2)[0]


def read_test_file(path: Path) -> Excerpt:
    document = read_checked(str(path), _FORMAT)
    return Excerpt(document.value, document.source, document.line, document.column)


def policy_paths(path: Path, test: Excerpt) -> list[str]:
    beside = (
        file.name
        for file in list_folder(path.parent, [POLICY_SUFFIX])
        if file.stem == _policy_name(path)
    )
    own = max(beside, default=_policy_name(path) + POLICY_SUFFIX)  # .pol before .POL
    paths = [path.parent / name for name in test.value.get("policies", [own])]
    for index, each in enumerate(paths):
        if not each.exists():
            message = f'there is no {each} to test; name the right files under "policies"'
            raise test.error(message, ["policies", index])
    return [str(each) for each in paths]
