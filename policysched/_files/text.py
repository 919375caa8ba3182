"""Files and standard input, as text."""

import codecs
import io
import json
import sys
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from policysched._files.errors import InputError

STDIN = "-"
MAX_SMALL_FILE_MEBIBYTES = 16  # for whatever is not a cluster's objects

_MEBIBYTE = 2**20


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # as it should appear in messages
    text: str = field(repr=False)


def read_source(path: str, most_mebibytes: int | None = None) -> Source:
    """Read a file, or standard input for `-`. A byte-order mark and CRLF leave no trace."""
    name = "<stdin>" if path == STDIN else path
    text = ""
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb") as file:
            # Piece by piece, since a dump's bytes beside its text would double the peak memory.
            for pieces, piece in enumerate(_decode(file), start=1):
                if piece and most_mebibytes is not None and pieces > most_mebibytes:
                    raise InputError(f"{name}: it is larger than the limit of {most_mebibytes} MiB")
                text += piece
    except OSError as error:
        raise unreadable(name, error) from None
    except MemoryError:
        raise InputError(f"{name}: it does not fit in memory") from None
    except UnicodeDecodeError as error:
        line = text.count("\n") + error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None
    return Source(name, text)


def _decode(file: BinaryIO) -> Iterator[str]:
    data = file.read(_MEBIBYTE)
    characters = codecs.getincrementaldecoder(json.detect_encoding(data))()
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    while data:
        yield decoder.decode(data)
        data = file.read(_MEBIBYTE)
    yield decoder.decode(b"", final=True)


def is_folder(path: str) -> bool:
    try:
        return path not in (STDIN, "") and Path(path).is_dir()
    except OSError as error:
        raise unreadable(path, error) from None


def has_suffix(name: str, suffixes: Collection[str]) -> bool:
    return name.lower().endswith(tuple(suffixes))


def list_folder(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The folder's own files with one of the suffixes, by name, leaving out hidden ones."""
    try:
        return sorted(
            path
            for path in folder.iterdir()
            if has_suffix(path.name, suffixes)
            and not path.name.startswith(".")
            and not path.is_dir()
        )
    except OSError as error:
        raise unreadable(str(folder), error) from None


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot read it: {error.strerror or error}")
