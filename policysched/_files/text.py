"""Files and standard input, as text."""

import codecs
import io
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

STDIN = "-"
MAX_SMALL_FILE_MEBIBYTES = 16  # for whatever is not a cluster's objects

_MEBIBYTE = 2**20
# How a file starts: with a byte-order mark, or else with the zero bytes of an ASCII character.
_ENCODINGS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-8-sig": rb"\xef\xbb\xbf",
    "utf-32-be": rb"\0\0",
    "utf-16-be": rb"\0",
    "utf-32-le": rb"[^\0]\0\0\0",
    "utf-16-le": rb"[^\0]\0",
}

CURLY_QUOTES = ("\u201c", "\u201d", "\u2018", "\u2019", "\u201e")
_LOOKALIKE = re.compile(rf"[^\S \n]|[{''.join(CURLY_QUOTES)}]")


class InputError(Exception):
    """Input that cannot be used. Its text is one message with the place and the cause."""


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # as it should appear in messages
    text: str = field(repr=False)

    def lines(self) -> Iterator[str]:
        """With their ends, and without a copy of the whole text."""
        return (each[0] for each in re.finditer(r".*\n|.+", self.text))

    def line(self, number: int) -> str:
        return next(islice(self.lines(), number - 1, None), "").rstrip("\n") if number > 0 else ""

    def lookalike_near(self, line: int) -> str:
        """What to append to a syntax error if a character only looks like a space or a quote."""
        # A parser often notices only on the line after the mistake.
        for number in (line, line - 1):
            if odd := _LOOKALIKE.search(self.line(number)):
                name = "tab" if odd[0] == "\t" else unicodedata.name(odd[0], repr(odd[0])).lower()
                return f"; line {number} has a {name}"
        return ""


def read_source(path: str, most_mebibytes: int | None = None) -> Source:
    """Read a file, or standard input for `-`. A byte-order mark and CRLF leave no trace."""
    with opened(path) as (name, file):
        return decode_source(name, file, most_mebibytes)


@contextmanager
def opened(path: str) -> Iterator[tuple[str, BinaryIO]]:
    """A file, or standard input for `-`, with its name for messages."""
    name = "<stdin>" if path == STDIN else path
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb") as file:
            yield name, file
    except OSError as error:
        raise _unreadable(name, error) from None
    except MemoryError:
        raise InputError(f"{name}: it does not fit in memory") from None


def _encoding_of(head: bytes) -> str:
    return next((name for name, start in _ENCODINGS.items() if re.match(start, head)), "utf-8")


def decode_source(name: str, file: BinaryIO, most_mebibytes: int | None = None) -> Source:
    text = ""
    try:
        pieces = iter(lambda: file.read(_MEBIBYTE), b"")
        first = next(pieces, b"")
        codec = codecs.getincrementaldecoder(_encoding_of(first))
        decoder = io.IncrementalNewlineDecoder(codec(), translate=True)
        # The text grows in place. Decoding it at once, or joining pieces, would need a copy.
        for mebibytes, piece in enumerate(chain([first], pieces)):
            if mebibytes == most_mebibytes:
                raise InputError(f"{name}: it is larger than the limit of {most_mebibytes} MiB")
            text += decoder.decode(piece)
        text += decoder.decode(b"", final=True)
        return Source(name, text)
    except UnicodeDecodeError as error:
        line = text.count("\n") + error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}:{line}: this is not {error.encoding.upper()} text; save the file as UTF-8"
        ) from None


def is_folder(path: str) -> bool:
    try:
        return path not in (STDIN, "") and Path(path).is_dir()
    except OSError as error:
        raise _unreadable(path, error) from None


def has_suffix(name: str, suffixes: Collection[str]) -> bool:
    return name.lower().endswith(tuple(suffixes))


def list_folder(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The folder's own files with one of the suffixes, by name, leaving out hidden ones."""
    return _list(folder, lambda path: has_suffix(path.name, suffixes) and not path.is_dir())


def list_subfolders(folder: Path) -> list[Path]:
    return _list(folder, Path.is_dir)


def _list(folder: Path, wanted: Callable[[Path], bool]) -> list[Path]:
    try:
        return sorted(p for p in folder.iterdir() if not p.name.startswith(".") and wanted(p))
    except OSError as error:
        raise _unreadable(str(folder), error) from None


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot read it: {error.strerror or error}")
