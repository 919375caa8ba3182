"""`policysched fmt`: rewrites policies in the canonical style."""

import difflib
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from policysched._cli.render.terminal import report
from policysched._escaping import inert
from policysched._files import (
    MAX_SMALL_FILE_MEBIBYTES,
    POLICY_SUFFIX,
    STDIN,
    InputError,
    is_folder,
    is_manifest,
    list_folder,
    read_source,
)


def fmt(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="A .pol file, a folder, or - for standard input."),
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; list what would change, and exit 1.")
    ] = False,
    diff: Annotated[
        bool, typer.Option("--diff", help="Write nothing; show what would change, and exit 1.")
    ] = False,
) -> None:
    """Rewrite policies in the canonical style, keeping their comments and meaning."""
    status = 0
    for path in dict.fromkeys(file for each in paths for file in _files(each)):
        try:
            status = max(status, int(not _format_file(path, check, diff)))
        except InputError as error:
            report("error", str(error))
            status = 2
    raise typer.Exit(status)


def _files(path: str) -> list[str]:
    if not is_folder(path):
        return [path]
    if files := list_folder(Path(path), [POLICY_SUFFIX]):
        return [str(file) for file in files]
    raise InputError(f"{path}: this folder has no .pol file (subfolders are not read)")


def _format_file(path: str, check: bool, diff: bool) -> bool:
    """False if the file does not parse, or if `check` or `diff` finds that it would change."""
    from policysched._cli.render.diagnostics import print_diagnostics
    from policysched._language import UnparsableError, format_policy

    source = read_source(path, MAX_SMALL_FILE_MEBIBYTES)
    if is_manifest(path, source):
        raise InputError(
            f"{source.name}: fmt rewrites policy text, not manifests; "
            "format the .pol files, then make the ConfigMap with `policysched configmap`"
        )
    try:
        text = format_policy(source.name, source.text)
    except UnparsableError as error:
        print_diagnostics(error.diagnostics, {source.name: source.text})
        return False
    data = text.encode()
    is_stored = path != STDIN and Path(path).is_file()  # a pipe can be read only once
    is_clean = data == Path(path).read_bytes() if is_stored else text == source.text
    if path == STDIN and not (check or diff):
        sys.stdout.buffer.write(data)
    elif not is_clean and diff:
        sys.stdout.buffer.write("".join(_diff(source.name, source.text, text)).encode())
    elif not is_clean:
        if not check:
            _replace(path, data)
        print(inert(source.name))
    return is_clean or not (check or diff)


def _diff(name: str, old: str, new: str) -> Iterator[str]:
    if old == new:
        yield f"{inert(name)}: only the encoding or the line ends would change\n"
    before, after = io.StringIO(old).readlines(), io.StringIO(new).readlines()
    for line in difflib.unified_diff(before, after, inert(name), inert(name)):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _replace(path: str, data: bytes) -> None:
    """Renames a finished copy into place, so that no reader ever sees half a file."""
    target = Path(path).resolve()
    if not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"{path}: cannot write it: it is read-only, or not a regular file")
    try:
        with tempfile.TemporaryDirectory(prefix=".fmt-", dir=target.parent) as folder:
            draft, old = Path(folder, "draft"), target.stat()
            with draft.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            with suppress(PermissionError, AttributeError):  # not root, or no chown on Windows
                os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(old.st_mode)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None
