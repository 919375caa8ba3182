"""Walking a checked expression."""

from collections.abc import Iterator

from policysched.language._checked import Aggregate, Apply, Expr, Field, If, ListOf


def children(expr: Expr) -> list[Expr]:
    parts: tuple[Expr | None, ...] = ()
    match expr:
        case Apply():
            parts = expr.arguments
        case ListOf():
            parts = expr.items
        case If():
            parts = (expr.condition, expr.then, expr.otherwise)
        case Field():
            parts = (expr.key,)
        case Aggregate():
            parts = (expr.domain_key, expr.value, expr.condition)
    return [part for part in parts if part is not None]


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


def paths(*roots: Expr | None) -> set[str]:
    return {expr.path for expr in walk(*roots) if isinstance(expr, Field)}
