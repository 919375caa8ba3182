"""Resolves `a.b["c"]` and `a.b("c")` against the registry of fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from policysched._language.diagnostics import (
    Advice,
    ErrorCode,
    did_you_mean,
    either,
    quote,
    suggest,
)
from policysched._language.fields import FIELDS, RESOURCES, ROOTS, Shape, members
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import LOOP_FORMS

Step = syntax.Member | syntax.Index | syntax.Call

_KEY_EXAMPLES = {Shape.MAP: '["key"]', Shape.RESOURCES: ".cpu", Shape.METHOD: '("key")'}
_SUGGESTED_LETS = 200  # comparing spellings is slow
_SYNONYMS = {"capacity": "allocatable", "available": "free", "used": "requested"}


class UnresolvedError(Exception):
    def __init__(self, span: Span, code: ErrorCode, message: str, advice: Advice | None) -> None:
        self.span, self.code, self.message, self.advice = span, code, message, advice


@dataclass(frozen=True, slots=True)
class Resolved:
    path: str
    key: syntax.Node | None = None  # still to be checked
    resource: syntax.Name | None = None  # the word after a dot, one of RESOURCES


def split(node: syntax.Node) -> tuple[syntax.Node, list[Step]]:
    """The start of a chain of `.`, `[]` and `()`, and its steps from left to right."""
    steps: list[Step] = []
    while isinstance(node, Step):
        steps.append(node)
        node = node.function if isinstance(node, syntax.Call) else node.owner
    return node, steps[::-1]


def resolve(root: str, start: syntax.Name, steps: Sequence[Step]) -> Resolved:
    """`root` is `start` as the registry spells it: `p` for any loop variable."""
    path, written, span = root, start.text, start.span
    remaining = iter(steps)
    while path not in FIELDS:
        step = next(remaining, None)
        if not isinstance(step, syntax.Member):
            message = f"{quote(written)} needs a field after a dot"
            raise UnresolvedError(span, ErrorCode.NOT_A_VALUE, message, _list_members(path))
        if step.name.text not in members(path):
            raise _unknown_member(path, written, step)
        path, written, span = f"{path}.{step.name.text}", f"{written}.{step.name.text}", step.span
    shape = FIELDS[path].shape
    resolved = Resolved(path)
    if shape is not Shape.VALUE:
        resolved = _keyed(path, written, span, next(remaining, None))
    if extra := next(remaining, None):
        raise no_parts(extra)
    return resolved


def no_parts(step: Step) -> UnresolvedError:
    if isinstance(step, syntax.Member):
        message = f"this value has no field {quote(step.name.text)}"
        advice = 'values have no fields or methods; to search a string, use `matches(s, "glob*")`'
        return UnresolvedError(step.name.span, ErrorCode.UNKNOWN_FIELD, message, advice)
    brackets = "[...]" if isinstance(step, syntax.Index) else "(...)"
    message = f"this value takes no `{brackets}`"
    return UnresolvedError(step.span, ErrorCode.WRONG_ARGUMENTS, message, f"remove `{brackets}`")


def hidden_root(let: syntax.Name, step: Step) -> UnresolvedError:
    error = no_parts(step)
    error.advice = f"the `let` on line {let.span.line} hides the built-in `{let.text}`; rename it"
    return error


def unknown_name(name: syntax.Name, steps: Sequence[Step], lets: Sequence[str]) -> UnresolvedError:
    word = name.text
    owners = [root for root in ROOTS if word in members(root)]
    advice: Advice
    if word == "p":
        advice = f"`p` exists only inside a loop that names it: {LOOP_FORMS}"
    elif word in ("null", "nil", "None", "missing"):
        advice = "test for a missing value with `has(x)`"
    elif owners:
        key, span = "", name.span
        if steps and isinstance(steps[0], syntax.Member) and _is_map(f"{owners[0]}.{word}"):
            key, span = f'["{steps[0].name.text}"]', steps[0].span
        advice = suggest(*(f"{owner}.{word}{key}" for owner in owners), span=span)
    elif guess := did_you_mean(word, [*ROOTS, "true", "false", *lets[-_SUGGESTED_LETS:]]):
        advice = guess
    elif steps:
        advice = f"a rule can read {either(map(quote, ROOTS))}"
    else:
        text = quote(f'"{word}"')
        advice = f"define it with `let` before this point, or write the string {text}"
    return UnresolvedError(name.span, ErrorCode.UNKNOWN_NAME, f"unknown name {quote(word)}", advice)


def unknown_resource(name: syntax.Name, full_name: str) -> UnresolvedError:
    advice = did_you_mean(name.text, RESOURCES) or (
        f"write {either(map(quote, RESOURCES))}, or a full name {full_name}"
    )
    message = f"unknown resource {quote(name.text)}"
    return UnresolvedError(name.span, ErrorCode.UNKNOWN_FIELD, message, advice)


def _is_map(path: str) -> bool:
    return path in FIELDS and FIELDS[path].shape is Shape.MAP


def _keyed(path: str, written: str, span: Span, step: Step | None) -> Resolved:
    shape = FIELDS[path].shape
    match shape, step:
        case ((Shape.MAP | Shape.RESOURCES), syntax.Index(key=key)):
            return Resolved(path, key)
        case Shape.METHOD, syntax.Call(arguments=(key,)):
            return Resolved(path, key)
        case Shape.RESOURCES, syntax.Member(name=name):
            if name.text in RESOURCES:
                return Resolved(path, resource=name)
            raise unknown_resource(name, f'in brackets: `{written}["example.com/fpga"]`')
        case Shape.MAP, syntax.Member(name=name) as step:
            meant = suggest(f'{written}["{name.text}"]', span=step.span)
            message = f"{quote(written)} takes its key in brackets"
            code = ErrorCode.UNKNOWN_FIELD
            raise UnresolvedError(name.span, code, message, meant)
    example = written + _KEY_EXAMPLES[shape]
    advice = f"write {quote(example)}"
    if shape is Shape.MAP:
        advice += f", or test for a key with {quote(f'has({example})')}"
    message = f"{quote(written)} needs one {'resource' if shape is Shape.RESOURCES else 'key'}"
    raise UnresolvedError(span, ErrorCode.NOT_A_VALUE, message, advice)


def _unknown_member(path: str, written: str, step: syntax.Member) -> UnresolvedError:
    word = step.name.text
    if word == "pods" and path in ("node", "cluster"):
        message = f"`{path}.pods` can only be counted or summed"
        return UnresolvedError(step.span, ErrorCode.NOT_A_VALUE, message, LOOP_FORMS)
    amounts = [
        f"{name}.{word}"
        for name in members(path)
        if (entry := FIELDS.get(f"{path}.{name}")) and entry.shape is Shape.RESOURCES
    ]
    advice: Advice
    if word in RESOURCES and amounts:
        advice = replace(suggest(*(f"{written}.{each}" for each in amounts)), meant=tuple(amounts))
    else:
        advice = did_you_mean(_SYNONYMS.get(word, word), members(path)) or _list_members(path)
    message = f"{quote(written)} has no field {quote(word)}"
    return UnresolvedError(step.name.span, ErrorCode.UNKNOWN_FIELD, message, advice)


def _list_members(path: str) -> str:
    dates = '; for a date, write `age("2026-01-05T12:00:00Z") >= 0`' if path == "now" else ""
    return f"choose from {either(map(quote, members(path)))}{dates}"
