"""Policy PATHs: a .pol file, a folder, a ConfigMap manifest, or `-`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from policysched._files.documents.objects import read_objects
from policysched._files.text import (
    CURLY_QUOTES,
    MAX_SMALL_FILE_MEBIBYTES,
    STDIN,
    InputError,
    Source,
    is_folder,
    list_folder,
    read_source,
)

POLICY_SUFFIX = ".pol"
MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")

_STDIN_NAME = "stdin.pol"
_MANIFEST_KEY = re.compile(r'^[ \t{\[-]*"?apiVersion"?[ \t]*:|\A\s*\{', re.MULTILINE)


def read_policies(paths: Sequence[str]) -> dict[str, str]:
    """The bundle's texts, by the names that messages should use."""
    by_base_name: dict[str, Source] = {}
    for path in dict.fromkeys(paths):
        for source in _read_folder(path) if is_folder(path) else _read_file(path):
            base_name = PurePath(source.name).name
            if (first := by_base_name.setdefault(base_name, source)) != source:
                raise InputError(
                    f"{source.name}: the bundle already has a file named {base_name} "
                    f"({first.name}); names must differ, as they become the keys of one ConfigMap"
                )
    return {source.name: source.text for source in by_base_name.values()}


def is_manifest(path: str, source: Source) -> bool:
    suffix = PurePath(path).suffix.lower()
    return suffix in MANIFEST_SUFFIXES or (
        suffix != POLICY_SUFFIX and _MANIFEST_KEY.search(source.text) is not None
    )


def _read_folder(path: str) -> Iterator[Source]:
    folder = Path(path)
    # The kubelet updates a mounted ConfigMap by swapping this link. Following it once keeps
    # the files of two versions from being mixed.
    data_link = folder / "..data"
    current = data_link.resolve() if is_folder(str(data_link)) else folder
    files = list_folder(current, [POLICY_SUFFIX])
    if not files:
        raise InputError(f"{path}: this folder has no .pol file (subfolders are not read)")
    for file in files:
        yield Source(str(folder / file.name), read_source(str(file), MAX_SMALL_FILE_MEBIBYTES).text)


def _read_file(path: str) -> Iterator[Source]:
    source = read_source(path, MAX_SMALL_FILE_MEBIBYTES)
    if is_manifest(path, source):
        yield from _read_configmap(source)
    elif path != STDIN:
        yield Source(str(Path(path)), source.text)
    elif source.text.strip():
        yield Source(_STDIN_NAME, source.text)
    else:
        raise InputError(f"{source.name}: there is no policy in it; did the command before fail?")


def _read_configmap(source: Source) -> Iterator[Source]:
    holders = [
        document
        for document in read_objects(source, text_keys=["data"])
        if document.value["kind"] == "ConfigMap"
        and isinstance(data := document.value.get("data"), dict)
        and any(key.endswith(POLICY_SUFFIX) for key in data)
    ]
    if not holders:
        raise InputError(f"{source.name}: found no ConfigMap with a data key that ends in .pol")
    if len(holders) > 1:
        raise holders[1].error(
            f"a bundle is one ConfigMap, and the one on line {holders[0].line} holds policies too"
        )
    for key, text in holders[0].value["data"].items():
        if key.endswith(CURLY_QUOTES):
            problem = f"{key} has curly quotes; replace them with straight ones"
            raise holders[0].error(problem, ["data", key])
        if not key.endswith(POLICY_SUFFIX):
            continue
        if not isinstance(text, str | None):
            raise holders[0].error(f'{key} must be text: write "{key}: |"', ["data", key])
        yield Source(f"{source.name}/{key}", text or "")
