"""Questions about the shape of a checked expression."""

from policysched.language._checked import Aggregate, Apply, Expr, Field, If, ListOf


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case ListOf(parts) | Apply(_, parts):
            return parts
        case Field(_, Expr() as key):
            return (key,)
        case If(condition, then, otherwise):
            return condition, then, otherwise
        case Aggregate(_, key, value, test):
            return tuple(part for part in (key, value, test) if part is not None)
    return ()


def is_list(expr: Expr) -> bool:
    while isinstance(expr, If):
        expr = expr.then
    return isinstance(expr, ListOf)
