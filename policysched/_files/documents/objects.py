"""The documents and the Kubernetes objects in a YAML or JSON file."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from policysched._files.documents.document import Document
from policysched._files.documents.json import read_json
from policysched._files.documents.yaml import read_yaml
from policysched._files.text import Source

_OPENS_AS_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*["\u201c]')


def read_objects(source: Source, text_keys: Collection[str] = ()) -> Iterator[Document]:
    """Each Kubernetes object, with lists unwrapped. Every value is a mapping with a `kind`.

    A YAML scalar at or directly under one of `text_keys` stays as written: 1.10 is "1.10". A key
    given as `PARENT.KEY` counts only in a mapping, or a list of them, under that parent.
    """
    # The items of a PodList have no kind, and the list's own may be written after them.
    held: list[Document] = []
    for document in read_documents(source, text_keys, split=True):
        if document.wrapper is None:
            yield from _unwrap(document, held)
            held = []
        elif not held and isinstance(document.value, dict) and _names_its_items(document.wrapper):
            yield from _unwrap(replace(document, value=document.wrapper), [document])
        elif held or not (isinstance(document.value, dict) and "kind" in document.value):
            held.append(document)
        else:
            yield from _unwrap(document, [])
    for item in held:
        yield from _unwrap(item, [])


def _names_its_items(wrapper: dict[str, object]) -> bool:
    return "apiVersion" in wrapper and str(wrapper.get("kind")).endswith("List")


def read_documents(
    source: Source, text_keys: Collection[str] = (), split: bool = False
) -> Iterator[Document]:
    if _OPENS_AS_JSON.match(source.text):
        return read_json(source, split)
    return read_yaml(source, text_keys, split)


def _unwrap(document: Document, held: list[Document]) -> Iterator[Document]:
    value = document.value
    if not isinstance(value, dict):
        found = document.source.line(document.line)[document.column :][:20]
        raise document.error(
            f"expected a Kubernetes object, with apiVersion, kind and metadata, at {found!r}"
            + document.source.lookalike_near(document.line)
        )
    if not isinstance(kind := value.get("kind"), str) or not kind:
        if "items" not in value:
            raise document.error('this object has no "kind"')
        kind = "List"
    if not (kind.endswith("List") and "items" in value):
        if held and "items" not in value:
            raise held[0].error('this object has no "kind"')
        yield document
        return
    if not isinstance(nested := value["items"] or [], list):
        raise document.error("items must be a list", ["items"])
    implied = {"kind": kind.removesuffix("List"), "apiVersion": value.get("apiVersion")}
    for item in [*held, *(replace(document, value=entry) for entry in nested)]:
        if isinstance(item.value, dict):
            item = replace(item, value=implied | item.value)
        if item.value is not None:
            yield from _unwrap(item, [])
