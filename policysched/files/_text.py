"""Files and standard input, as text."""

import io
import json
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from policysched.files._errors import InputError

STDIN = "-"


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # as it should appear in messages
    text: str = field(repr=False)


def read_source(path: str) -> Source:
    """Read a file, or standard input for `-`. A byte-order mark and CRLF leave no trace."""
    name = "<stdin>" if path == STDIN else path
    try:
        data = sys.stdin.buffer.read() if path == STDIN else Path(path).read_bytes()
    except OSError as error:
        raise unreadable(name, error) from None
    try:
        return Source(name, io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read())
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None


def is_folder(path: str) -> bool:
    try:
        return path not in (STDIN, "") and Path(path).is_dir()
    except OSError as error:
        raise unreadable(path, error) from None


def list_folder(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The folder's own files with one of the suffixes, by name, leaving out hidden ones."""
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if path.suffix in suffixes and not path.name.startswith(".") and not path.is_dir()
        )
    except OSError as error:
        raise unreadable(str(folder), error) from None


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot read it: {error.strerror or error}")
