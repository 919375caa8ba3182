"""Walking a checked expression."""

from collections.abc import Hashable, Iterator
from dataclasses import fields

from policysched._language import (
    FIELDS,
    Definition,
    Expr,
    Field,
    children,
)


def walk(*roots: Expr | None) -> Iterator[Expr]:
    """Every part once, however many times a `let` brings it in."""
    stack = [root for root in roots if root is not None]
    seen = set(stack)
    while stack:
        expr = stack.pop()
        yield expr
        for child in children(expr):
            if child not in seen:
                seen.add(child)
                stack.append(child)


def definitions(*roots: Expr | None) -> list[Definition]:
    """Of the fields that the expressions read."""
    return [FIELDS[expr.path] for expr in walk(*roots) if isinstance(expr, Field)]


def structure(part: object) -> Hashable:
    """Equal for expressions that differ only in where they were written."""
    if isinstance(part, Expr):
        values = (getattr(part, each.name) for each in fields(part) if each.name != "span")
        return (type(part), *map(structure, values))
    return tuple(map(structure, part)) if isinstance(part, tuple) else part
