"""A bundle as the editor has it: the open buffers, over the other files of their folder."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from pygls import uris
from pygls.workspace import PositionCodec

from policysched._files import (
    MAX_SMALL_FILE_MEBIBYTES,
    POLICY_SUFFIX,
    InputError,
    has_suffix,
    list_folder,
    read_source,
)
from policysched._language import Analysis, BundleChecker
from policysched._lsp.documents import Document

_DISK_SECONDS = 2  # how long a reading is trusted, since not every editor reports changes on disk


def locate(uri: str) -> tuple[Path | None, str]:
    """The folder that is the file's bundle, if it has one, and its name there."""
    path = uris.to_fs_path(uri)
    name = Path(path or uri).name
    is_member = has_suffix(name, [POLICY_SUFFIX]) and not name.startswith(".")
    return Path(path).parent if path and is_member else None, name


class OpenBundle:
    def __init__(self, folder: Path | None, codec: PositionCodec) -> None:
        self.buffers: dict[str, Document] = {}
        self.documents: dict[str, Document] = {}  # what `analysis` is of
        self.unreadable: dict[str, str] = {}  # why, by URI
        self.analysis = Analysis()
        self._folder, self._codec = folder, codec
        self._checker = BundleChecker()
        self._on_disk: dict[str, Document] = {}
        self._trusted_until = 0.0

    def disk_changed(self) -> None:
        self._trusted_until = 0.0

    def check(self, edited: Collection[str]) -> None:
        """If that leaves `analysis` a draft, `finish` does the rest."""
        if self._folder and time.monotonic() >= self._trusted_until:
            self._read(self._folder)
            self._trusted_until = time.monotonic() + _DISK_SECONDS
        self.documents = self._on_disk | self.buffers
        self.analysis = self._checker.check(self._texts(), edited)

    def finish(self) -> Iterator[None]:
        """In short steps."""
        for analysis in self._checker.steps(self._texts()):  # noqa: B007
            yield
        self.analysis = analysis

    def _texts(self) -> dict[str, str]:
        return {name: each.text for name, each in self.documents.items()}

    def _read(self, folder: Path) -> None:
        self._on_disk, self.unreadable = {}, {}
        try:
            paths = list_folder(folder, [POLICY_SUFFIX])
        except InputError:  # a new file's folder may not exist until it is saved
            return
        for path in paths:
            if path.name not in self.buffers:
                uri = path.as_uri()
                try:
                    text = read_source(str(path), MAX_SMALL_FILE_MEBIBYTES).text
                except InputError as error:
                    self.unreadable[uri] = str(error)
                else:
                    self._on_disk[path.name] = Document(uri, text, self._codec)
