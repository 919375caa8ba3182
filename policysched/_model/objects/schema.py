"""What the types that decode an object also say about manifests and snapshots.

A field of such a type is decoded from the watch, checked in a manifest and kept in a snapshot, so
adding it there is the only edit. `Annotated` refines the last two, and costs decoding nothing:

- a shape, or another type, is what a manifest must hold in place of the decoded type;
- an `InSnapshot` keeps more or less than the decoded fields.

A type's `undecoded` lists the API's other fields in that place, so that a misspelt one is noticed.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import Meta, Raw, Struct, structs


class Leaf(Enum):
    TEXT = "text"
    PROSE = "free text"  # may open with a curly quote
    INTEGER = "a whole number"
    COUNT = "a whole number, 0 or more"
    BOOL = "true or false"
    QUANTITY = "a quantity such as 500m or 4Gi"
    TIME = "a time such as 2025-01-31T09:00:00Z"
    ANY = "anything"  # left for the decoder to judge
    UNREAD = "unread"  # a real field that has no bearing on scheduling


@dataclass(frozen=True, slots=True)
class ListOf:
    entry: "Shape"


@dataclass(frozen=True, slots=True)
class MapOf:
    entry: "Shape"


class Fields:
    """An object's fields: the names in `unread`, and those that have a shape.

    `growing` means that Kubernetes releases add fields here, so an unknown one may be real.
    """

    def __init__(self, unread: str = "", /, *, growing: bool = False, **known: "Shape") -> None:
        self.known: dict[str, Shape] = {**dict.fromkeys(unread.split(), Leaf.UNREAD), **known}
        self.growing = growing


class InSnapshot(Enum):
    WHOLE = auto()
    LEFT_OUT = auto()


Shape = Leaf | ListOf | MapOf | Fields | tuple[str, ...]  # a tuple lists the allowed words
EVERY_KEY = "*"  # in a `Kept`, for a map whose keys the user chooses
Kept = dict[str, "Kept | None"]  # None keeps a value whole
Count = Annotated[int, Leaf.COUNT]

_LEAVES = {str: Leaf.TEXT, int: Leaf.INTEGER, bool: Leaf.BOOL, datetime: Leaf.TIME, Raw: Leaf.ANY}


def shape_of(annotation: Any) -> Shape:
    """What a manifest must hold where this type is decoded."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, Leaf | ListOf | MapOf | Fields | tuple):
        return annotation
    if origin is Annotated:
        return shape_of([each for each in arguments if not isinstance(each, InSnapshot | Meta)][-1])
    if origin in (Union, UnionType):
        (present,) = set(arguments) - {NoneType}
        return shape_of(present)
    if origin is Literal:
        return tuple(filter(None, arguments))
    if origin in (list, tuple):
        return ListOf(shape_of(arguments[0]))
    if origin is dict:
        return MapOf(shape_of(arguments[1]))
    return _LEAVES.get(annotation) or fields_of(annotation)


def fields_of(struct: type[Struct]) -> Fields:
    undecoded = getattr(struct, "undecoded", Fields())
    decoded = {each.encode_name: shape_of(each.type) for each in structs.fields(struct)}
    return Fields(growing=undecoded.growing, **undecoded.known, **decoded)


def kept_of(struct: type[Struct]) -> Kept:
    """What a snapshot keeps of an object that this type decodes."""
    return dict.fromkeys(getattr(struct, "also_kept", ())) | {
        each.encode_name: _kept_within(each.type)
        for each in structs.fields(struct)
        if InSnapshot.LEFT_OUT not in get_args(each.type)
    }


def _kept_within(annotation: Any) -> Kept | None:
    if get_origin(annotation) is dict:
        each = _kept_within(get_args(annotation)[1])
        return None if each is None else {EVERY_KEY: each}
    if arguments := get_args(annotation):  # a list, an optional or an annotated type
        return None if InSnapshot.WHOLE in arguments else _kept_within(arguments[0])
    is_struct = isinstance(annotation, type) and issubclass(annotation, Struct)
    return kept_of(annotation) if is_struct else None
