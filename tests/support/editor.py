"""An editor: pygls' client, talking to a real `policysched lsp` over its standard streams."""

import asyncio
import re
import sys

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 60


class Editor:
    """Blocks on each call. Positions are worked out here, with none of the server's code."""

    def __init__(self, *flags, root=None, options=None, encoding="utf-16"):
        self.diagnostics, self.texts, self.versions = {}, {}, {}
        self.logged, self.shown, self.registered = [], [], []
        self.published, self._checked = [], {}
        self._codec, self._width = ("utf-8", 1) if encoding == "utf-8" else ("utf-16-le", 2)
        self._loop, self._news = asyncio.new_event_loop(), asyncio.Event()
        self.client = LanguageClient("editor", "1")
        self._on(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, self._published)
        self._on(types.WINDOW_LOG_MESSAGE, lambda p: self.logged.append(p.message))
        self._on(types.WINDOW_SHOW_MESSAGE, lambda p: self.shown.append(p.message))
        self._on(
            types.CLIENT_REGISTER_CAPABILITY, lambda p: self.registered.extend(p.registrations)
        )
        self._run(self.client.start_io(sys.executable, "-m", "policysched", "lsp", *flags))
        self.process = self.client._server
        watching = types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True)
        capabilities = types.ClientCapabilities(
            workspace=types.WorkspaceClientCapabilities(did_change_watched_files=watching),
            general=types.GeneralClientCapabilities(position_encodings=[encoding]),
        )
        root_uri = root and root.as_uri()
        params = types.InitializeParams(
            capabilities, root_uri=root_uri, initialization_options=options
        )
        self.request(types.INITIALIZE, params)
        self.client.initialized(types.InitializedParams())

    def quit(self):
        self.request(types.SHUTDOWN, None)
        self.client.exit(None)
        code = self._run(self.process.wait())
        self._run(self.client.stop())
        self._loop.close()
        return code

    def request(self, method, params):
        async def ask():
            return await self.client.protocol.send_request_async(method, params)

        return self._run(ask())

    def wait(self, condition):
        async def watch():
            while not condition():
                self._news.clear()
                await self._news.wait()

        self._run(watch())

    def write(self, uri, text, wait=True):
        """Opens or edits a buffer, and returns its diagnostics."""
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if uri in self.texts:
            document = types.VersionedTextDocumentIdentifier(version, uri)
            changes = [types.TextDocumentContentChangeWholeDocument(text)]
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(document, changes)
            )
        else:
            item = types.TextDocumentItem(uri, "pol", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text
        self.wait(lambda: not wait or self._checked.get(uri) == version)
        return self.diagnostics.get(uri)

    def close(self, uri):
        del self.texts[uri]
        document = types.TextDocumentIdentifier(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(document))

    def at(self, uri, marked):
        """Writes the text, and gives the arguments of a request at its `|`."""
        before, after = marked.split("|")
        self.write(uri, before + after, wait=False)
        lines = re.split(r"\r\n|\r|\n", before)
        character = len(lines[-1].encode(self._codec)) // self._width
        return types.TextDocumentIdentifier(uri), types.Position(len(lines) - 1, character)

    def cut(self, text, range_):
        """The text before, in and after a range."""
        start, end = (self._offset(text, each) for each in (range_.start, range_.end))
        return text[:start], text[start:end], text[end:]

    def apply(self, text, edit):
        before, _, after = self.cut(text, edit.range)
        return before + edit.new_text + after

    def _offset(self, text, position):
        start = [0, *(each.end() for each in re.finditer(r"\r\n|\r|\n", text))][position.line]
        units = text[start:].encode(self._codec)[: position.character * self._width]
        return start + len(units.decode(self._codec))

    def _published(self, params):
        self.diagnostics[params.uri] = list(params.diagnostics)
        self.published.append(params.uri)
        self._checked[params.uri] = params.version

    def _on(self, method, record):
        @self.client.feature(method)
        def handle(params):
            record(params)
            self._news.set()

    def _run(self, awaitable):
        return self._loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE))
