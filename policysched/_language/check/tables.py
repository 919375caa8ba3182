"""Tables, and the two things that can be done with one."""

from collections.abc import Sequence

from policysched._language.check import types
from policysched._language.checked import Constant, Expr, ListOf, Lookup, Reads, TableOf, Type
from policysched._language.diagnostics import ErrorCode, quote
from policysched._language.source import Span


def make_table(parts: Sequence[Expr], span: Span) -> Expr:
    """`parts` are the keys, and then the values."""
    half, keys = len(parts) // 2, dict[str, None]()
    for key in parts[:half]:
        assert isinstance(key, Constant)
        if (text := str(key.value)) in keys:
            message = f"this table already has the key {quote(text)}"
            raise types.MismatchError(key, message, (), "keep only one", ErrorCode.DUPLICATE)
        keys[text] = None
    items = types.make_list(parts[half:], span, "a table")
    return TableOf(tuple(keys), items.items, type=items.type, reads=items.reads, span=span)


def look_up(table: Expr, key: Expr, span: Span) -> Expr:
    assert isinstance(table, TableOf)
    reads = types.reads_of(table, key)
    return Lookup(key, table.keys, table.items, type=table.type, reads=reads, span=span)


def membership(operator: str, operands: Sequence[Expr], span: Span) -> Expr:
    item, among = operands
    if isinstance(among, TableOf):
        types.require(item, (Type.STRING,), "a key")
        nothing, at = Reads.NOTHING, among.span
        keys = tuple(Constant(key, type=Type.STRING, reads=nothing, span=at) for key in among.keys)
        among = ListOf(keys, type=Type.STRING, reads=nothing, span=at)
    return types.apply(operator, (item, among), span)
