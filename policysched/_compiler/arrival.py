"""Turns an `expel` into a filter, so that no pod is placed where it would be expelled at once."""

from dataclasses import replace
from fractions import Fraction
from functools import cache, reduce
from operator import or_

from policysched._language import (
    Apply,
    Constant,
    Expr,
    Field,
    If,
    ListOf,
    Lookup,
    Reads,
    Rule,
    Type,
    children,
    fields,
    is_age,
)


def as_filter(rule: Rule) -> Rule:
    expelled = on_arrival(rule.expr)
    stays = Apply("not", (expelled,), type=Type.BOOL, reads=expelled.reads, span=expelled.span)
    return replace(rule, expr=stays, reason=rule.reason and on_arrival(rule.reason))


def on_arrival(root: Expr) -> Expr:
    """With the pod's runtime at 0. It is `root` itself if that does not read it."""

    @cache  # what a `let` shares stays shared
    def rewritten(expr: Expr) -> Expr:
        if isinstance(expr, Field) and expr.path == "pod.runtime":
            return Constant(Fraction(0), type=expr.type, reads=Reads.NOTHING, span=expr.span)
        parts = tuple(map(rewritten, children(expr)))
        return expr if parts == children(expr) else _with_parts(expr, parts)

    return rewritten(root)


def _with_parts(expr: Expr, parts: tuple[Expr, ...]) -> Expr:
    reads = reduce(or_, (each.reads for each in parts))
    match expr:
        case Field(path):
            return replace(expr, key=parts[0], reads=reads | fields.FIELDS[path].reads)
        case Apply():
            own = Reads.CLOCK if is_age(expr) else Reads.NOTHING
            return replace(expr, arguments=parts, reads=reads | own)
        case If():
            return replace(expr, condition=parts[0], then=parts[1], otherwise=parts[2], reads=reads)
        case Lookup():
            return replace(expr, key=parts[0], items=parts[1:], reads=reads)
    assert isinstance(expr, ListOf)  # a rule about a running pod has no loop
    return replace(expr, items=parts, reads=reads)
