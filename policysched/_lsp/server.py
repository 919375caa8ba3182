"""Keeps the bundles of the open files checked, and their diagnostics published."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from policysched import __version__
from policysched._files import InputError
from policysched._language import Diagnostic, Span, WarningCode
from policysched._lsp.bundles import OpenBundle, locate
from policysched._lsp.documents import Document

if TYPE_CHECKING:
    from policysched._lsp.snapshot import Snapshot

NAME = "policysched"
# After an edit, this share of the last check's time is left for further edits to arrive. Without
# it, each keystroke in a large bundle would wait for the checks of all those before it.
_PAUSE = 0.05
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
}

_ByUri = dict[str, tuple[int | None, list[types.Diagnostic]]]  # with the version of the buffer


class Publisher:
    """One bundle, checked soon after each change, or at once when a request needs it.

    The edited files are answered first. What the edit means for the others is then checked in
    steps, between which a request or a newer edit is heard.
    """

    def __init__(self, server: "Server", bundle: OpenBundle) -> None:
        self.bundle = bundle
        self.diagnostics: Sequence[Diagnostic] = ()
        self._server = server
        self._edited: set[str] = set()  # since the whole bundle was last checked
        self._answered: set[str] = set()  # by a draft of the bundle as it is now
        self._steps: Iterator[None] = iter(())
        self._due: asyncio.Handle | None = None
        self._seconds = 0.0
        self._published: _ByUri = {}

    def changed(self, *edited: str) -> None:
        if self._due:
            self._due.cancel()
        self._edited.update(edited)
        self._answered, self._steps = set(), self._check()
        self._due = asyncio.get_running_loop().call_later(self._seconds * _PAUSE, self._step)

    def catch_up(self, name: str | None = None) -> None:
        """For one file, or for the whole bundle."""
        if name not in self._answered:
            for _ in self._steps:
                if name in self._answered:
                    return

    def _step(self) -> None:
        with suppress(StopIteration):
            next(self._steps)
            self._due = asyncio.get_running_loop().call_soon(self._step)

    def _check(self) -> Iterator[None]:
        started, bundle = time.monotonic(), self.bundle
        bundle.check(self._edited)
        if is_draft := bundle.analysis.is_draft:
            self._publish_draft()
            self._seconds = time.monotonic() - started
            yield
            yield from bundle.finish()
        self._edited.clear()
        self.diagnostics = (checked := bundle.analysis.checked).diagnostics
        try:
            if self._server.snapshot:
                self.diagnostics = [*self.diagnostics, *self._server.snapshot.check(checked)]
        finally:
            self._publish(self._by_uri())
        if not is_draft:
            self._seconds = time.monotonic() - started

    def _publish_draft(self) -> None:
        bundle = self.bundle
        self._answered = names = self._edited & bundle.documents.keys()
        self.diagnostics = [e for e in bundle.analysis.checked.diagnostics if e.span.file in names]
        uris, found = (bundle.documents[name].uri for name in names), self._by_uri()
        self._publish(self._published | {uri: found[uri] for uri in uris})

    def close(self) -> None:
        if self._due:
            self._due.cancel()
        self._publish({})

    def convert(self, found: Diagnostic) -> types.Diagnostic:
        related = None
        if found.body:
            body = self.location(found.body.span)
            related = [types.DiagnosticRelatedInformation(body, "here, in the function's body")]
        return types.Diagnostic(
            self.location(found.span).range,
            f"{found.message}\nhelp: {found.help}" if found.help else found.message,
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source=NAME,
            tags=[types.DiagnosticTag.Unnecessary]
            if found.code == WarningCode.UNUSED_LET
            else None,
            related_information=related,
        )

    def location(self, span: Span) -> types.Location:
        document = self.bundle.documents[span.file]
        return types.Location(document.uri, document.range(span))

    def _by_uri(self) -> _ByUri:
        bundle = self.bundle
        by_uri: _ByUri = {each.uri: (each.version, []) for each in bundle.documents.values()}
        for found in self.diagnostics:
            by_uri[bundle.documents[found.span.file].uri][1].append(self.convert(found))
        start = types.Range(types.Position(0, 0), types.Position(0, 0))
        for uri, why in bundle.unreadable.items():
            by_uri[uri] = None, [types.Diagnostic(start, why, _SEVERITIES["error"], source=NAME)]
        return by_uri

    def _publish(self, by_uri: _ByUri) -> None:
        earlier, self._published = self._published, by_uri
        for uri in earlier | by_uri:
            version, diagnostics = now = by_uri.get(uri, (None, []))
            if now != earlier.get(uri, (None, [])):
                params = types.PublishDiagnosticsParams(uri, diagnostics, version)
                self._server.text_document_publish_diagnostics(params)


class Server(LanguageServer):
    def __init__(self, snapshot_paths: Sequence[str]) -> None:
        # pygls applies a partial change by Python's line breaks, of which there are more than the
        # protocol's. A whole text is also little: a bundle is at most 1 MiB.
        super().__init__(NAME, __version__, types.TextDocumentSyncKind.Full)
        self.snapshot_paths = snapshot_paths
        self.snapshot: Snapshot | None = None
        self.was_shut_down = False
        self._publishers: dict[Path | str, Publisher] = {}

    def edited(self, uri: str, *, is_new: bool = False) -> None:
        (folder, name), codec = locate(uri), self.workspace.position_codec
        if (publisher := self._publishers.get(folder or uri)) is None:
            publisher = self._publishers[folder or uri] = Publisher(self, OpenBundle(folder, codec))
        buffer = self.workspace.get_text_document(uri)
        publisher.bundle.buffers[name] = Document(uri, buffer.source, codec, buffer.version)
        if is_new:
            publisher.bundle.disk_changed()
        publisher.changed(name)

    def closed(self, uri: str) -> None:
        folder, name = locate(uri)
        if publisher := self._publishers.get(folder or uri):
            publisher.bundle.buffers.pop(name, None)
            if not publisher.bundle.buffers:
                self._publishers.pop(folder or uri).close()
        self.disk_changed()

    def disk_changed(self) -> None:
        """Few bundles are open, and links make it hard to tell which of them a path is in."""
        for publisher in self._publishers.values():
            publisher.bundle.disk_changed()
            publisher.changed()

    def find(self, uri: str) -> tuple[Publisher, str] | None:
        """The checked bundle of an open file, and the file's name in it."""
        folder, name = locate(uri)
        if (publisher := self._publishers.get(folder or uri)) is None:
            return None
        publisher.catch_up(name)
        return (publisher, name) if name in publisher.bundle.analysis.files else None

    async def load_snapshot(self) -> None:
        def load() -> "Snapshot":
            from policysched._lsp.snapshot import Snapshot  # it loads NumPy and the engine

            return Snapshot(self.snapshot_paths)

        try:
            self.snapshot = await asyncio.to_thread(load)
        except InputError as error:
            self.complain(f"going on without a snapshot: {error}")
            return
        for line in (*self.snapshot.warnings, f"the snapshot has {self.snapshot.nodes:,} nodes"):
            self.window_log_message(types.LogMessageParams(types.MessageType.Info, line))
        for publisher in self._publishers.values():
            publisher.changed()

    def complain(self, message: str) -> None:
        params = types.ShowMessageParams(types.MessageType.Error, f"{NAME}: {message}")
        self.window_show_message(params)
