"""A handler for each message of the protocol. pygls answers one that raises with an error."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lsprotocol import types

from policysched._language import (
    CompletionKind,
    Cursor,
    Help,
    Symbol,
    SymbolKind,
    UnparsableError,
    complete,
    definition,
    describe,
    filter_at,
    format_policy,
    outline,
    quote,
)
from policysched._lsp.documents import Document
from policysched._lsp.server import Publisher, Server

_COMPLETION_KINDS = {
    CompletionKind.KEYWORD: types.CompletionItemKind.Keyword,
    CompletionKind.FIELD: types.CompletionItemKind.Field,
    CompletionKind.FUNCTION: types.CompletionItemKind.Function,
    CompletionKind.VARIABLE: types.CompletionItemKind.Variable,
    CompletionKind.STRING: types.CompletionItemKind.Value,
}
_SYMBOL_KINDS = {
    SymbolKind.POLICY: types.SymbolKind.Module,
    SymbolKind.QUEUE: types.SymbolKind.Struct,
    SymbolKind.POOL: types.SymbolKind.Enum,
    SymbolKind.RULE: types.SymbolKind.Property,
    SymbolKind.VALUE: types.SymbolKind.Variable,
    SymbolKind.FUNCTION: types.SymbolKind.Function,
}


def serve(snapshot_paths: Sequence[str]) -> int:
    """Until the editor leaves. Returns the exit code that the protocol asks for."""
    server = Server(snapshot_paths)
    for method, handler in _HANDLERS.items():
        server.feature(method, _OPTIONS.get(method))(handler)
    # pygls closes the stream that it is given, and the command still flushes `sys.stdout`.
    server.start_io(stdout=os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
    return 0 if server.was_shut_down else 1


# pygls gives the server to a handler whose first parameter is called `ls`.
def _initialize(ls: Server, params: types.InitializeParams) -> None:
    options = params.initialization_options
    given = options.get("snapshot") if isinstance(options, dict) else None
    paths: list[Any] = given if isinstance(given, list) else [given]
    if given and all(isinstance(each, str) for each in paths):
        root = Path(ls.workspace.root_path or "")
        ls.snapshot_paths = [str(root / Path(each).expanduser()) for each in paths]
    elif given:
        ls.complain("the option `snapshot` takes a path, or a list of paths")


async def _initialized(ls: Server, _: types.InitializedParams) -> None:
    workspace = ls.client_capabilities.workspace
    watching = workspace.did_change_watched_files if workspace else None
    if watching and watching.dynamic_registration:
        method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
        watchers = [types.FileSystemWatcher("**/*.pol")]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registration = types.Registration(method, method, options)
        ls.client_register_capability(types.RegistrationParams([registration]))
    if ls.snapshot_paths:
        await ls.load_snapshot()


def _shutdown(ls: Server, _: None) -> None:
    ls.was_shut_down = True


def _opened(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    ls.edited(params.text_document.uri, is_new=True)


def _changed(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.edited(params.text_document.uri)


def _closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.closed(params.text_document.uri)


def _saved(ls: Server, _: types.DidSaveTextDocumentParams) -> None:
    ls.disk_changed()


def _files_changed(ls: Server, _: types.DidChangeWatchedFilesParams) -> None:
    ls.disk_changed()


def _complete(ls: Server, params: types.CompletionParams) -> list[types.CompletionItem] | None:
    if not (found := _cursor(ls, params)):
        return None
    publisher, cursor = found
    span, completions = complete(cursor, ls.snapshot.labels if ls.snapshot else {})
    replaced = publisher.location(span).range
    return [
        types.CompletionItem(
            text,
            kind=_COMPLETION_KINDS[kind],
            detail=about.signature if about else None,
            documentation=_markdown(about.doc) if about and about.doc else None,
            text_edit=types.TextEdit(replaced, text),
        )
        for text, kind, about in completions
    ]


def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    if not (found := _cursor(ls, params)):
        return None
    publisher, cursor = found
    parts = [_shown(about)] if (about := describe(cursor)) else []
    if ls.snapshot and (rule := filter_at(cursor)):
        publisher.catch_up()
        parts.append(ls.snapshot.who_passes(publisher.bundle.analysis.checked, rule))
    word = publisher.location(cursor.token.span).range if cursor.token else None
    return types.Hover(_markdown("\n\n---\n\n".join(parts)), word) if parts else None


def _definition(ls: Server, params: types.DefinitionParams) -> types.Location | None:
    if not (found := _cursor(ls, params)):
        return None
    publisher, cursor = found
    return publisher.location(span) if (span := definition(cursor)) else None


def _symbols(ls: Server, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol] | None:
    if not (found := ls.find(params.text_document.uri)):
        return None
    bundle, name = found[0].bundle, found[1]
    return [_symbol(each, bundle.documents[name]) for each in outline(bundle.analysis, name)]


def _format(ls: Server, params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    if not (found := ls.find(params.text_document.uri)):
        return None
    publisher, name = found
    document = publisher.bundle.documents[name]
    try:
        text = format_policy(name, document.text)
    except UnparsableError:  # the diagnostics already say why
        return None
    return [] if text == document.text else [types.TextEdit(document.whole(), text)]


def _quick_fixes(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction] | None:
    if not (found := ls.find(params.text_document.uri)):
        return None
    (publisher, name), asked, actions = found, params.range, []
    for each in publisher.diagnostics:
        if each.span.file != name or not each.fixes:
            continue
        diagnostic = publisher.convert(each)
        if diagnostic.range.end < asked.start or asked.end < diagnostic.range.start:
            continue
        for fix in each.fixes:
            place = publisher.location(fix.span)
            is_here = (fix.span.file, fix.span.line) == (name, each.span.line)
            where = "" if is_here else f" at {fix.span.file}:{fix.span.line}"
            actions.append(
                types.CodeAction(
                    f"Change to {quote(fix.text)}{where}",
                    kind=types.CodeActionKind.QuickFix,
                    diagnostics=[diagnostic],
                    is_preferred=is_here and len(each.fixes) == 1,
                    edit=types.WorkspaceEdit({place.uri: [types.TextEdit(place.range, fix.text)]}),
                )
            )
    return actions


def _cursor(
    ls: Server, params: types.CompletionParams | types.HoverParams | types.DefinitionParams
) -> tuple[Publisher, Cursor] | None:
    if not (found := ls.find(params.text_document.uri)):
        return None
    publisher, name = found
    place = publisher.bundle.documents[name].place(params.position)
    return publisher, Cursor(publisher.bundle.analysis, name, *place)


def _symbol(symbol: Symbol, document: Document) -> types.DocumentSymbol:
    return types.DocumentSymbol(
        symbol.name,
        _SYMBOL_KINDS[symbol.kind],
        document.range(symbol.span),
        document.range(symbol.name_span),
        detail=symbol.keyword,
        children=[_symbol(each, document) for each in symbol.children],
    )


def _shown(about: Help) -> str:
    return f"```pol\n{about.signature}\n```\n\n{about.doc}".rstrip()


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


_HANDLERS: dict[str, Callable[..., Any]] = {
    types.INITIALIZE: _initialize,
    types.INITIALIZED: _initialized,
    types.SHUTDOWN: _shutdown,
    types.TEXT_DOCUMENT_DID_OPEN: _opened,
    types.TEXT_DOCUMENT_DID_CHANGE: _changed,
    types.TEXT_DOCUMENT_DID_CLOSE: _closed,
    types.TEXT_DOCUMENT_DID_SAVE: _saved,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: _files_changed,
    types.TEXT_DOCUMENT_COMPLETION: _complete,
    types.TEXT_DOCUMENT_HOVER: _hover,
    types.TEXT_DOCUMENT_DEFINITION: _definition,
    types.TEXT_DOCUMENT_DOCUMENT_SYMBOL: _symbols,
    types.TEXT_DOCUMENT_FORMATTING: _format,
    types.TEXT_DOCUMENT_CODE_ACTION: _quick_fixes,
}
_OPTIONS = {
    types.TEXT_DOCUMENT_COMPLETION: types.CompletionOptions(trigger_characters=[".", '"']),
    types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions([types.CodeActionKind.QuickFix]),
}
