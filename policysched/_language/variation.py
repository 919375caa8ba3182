"""A bundle's text with another value for one of its `let`s, or for a queue's setting."""

import json
import re
from collections.abc import Mapping

from policysched._language.check.bundle import Analysis, BundleChecker
from policysched._language.check.literals import read_name
from policysched._language.check.types import describe
from policysched._language.checked import Expr, Type, is_list
from policysched._language.diagnostics import Report, did_you_mean, either, place, quote
from policysched._language.fields import RESOURCES
from policysched._language.source import SourceText, Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.file import ParsedFile
from policysched._language.syntax.grammar import tokenize

_SETTING = re.compile(r"(.+?)\.(?:(weight|priority|halfLife|parent)|(guarantee|limit|keep)\.(.+))")
_SETTINGS = "weight, priority, halfLife, parent, guarantee.RESOURCE, limit.RESOURCE, keep.RESOURCE"
_AMOUNT = re.compile(r"-?[0-9](?:[eE][+-][0-9]|[A-Za-z0-9_.])*")
_MOST_NAMED = 10


class Variation:
    """Each error is a `ValueError`. The bundle that it starts from must have none."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = {name: SourceText(text).text for name, text in sources.items()}
        self._checker = BundleChecker()
        self._original = self._checker.check(self._sources)

    def sources(self, values: Mapping[str, str]) -> dict[str, str]:
        sources, analysis = dict(self._sources), self._original
        for name, value in values.items():
            span, text = (_queue_edit if "." in name else _let_edit)(analysis, name, value)
            sources[span.file] = _spliced(sources[span.file], span, text)
            analysis = self._checker.check(sources)
            if "." not in name:
                _keeps_its_type(_value_of(self._original, name), _value_of(analysis, name), value)
        for each in analysis.checked.diagnostics:
            if each.severity == "error":
                raise ValueError(each.message + (f" ({each.help})" if each.help else ""))
        return sources


def _let_edit(analysis: Analysis, name: str, value: str) -> tuple[Span, str]:
    lets = [e for e in _statements(analysis) if isinstance(e, syntax.Let) and e.parameters is None]
    found = [each for each in lets if each.name.text == name]
    if not found:
        names = [each.name.text for each in lets]
        raise _unknown("top-level `let` without parameters", name, names)
    if found[1:]:
        places = " and at ".join(place(each.name.span) for each in found)
        raise ValueError(f"{quote(name)} is defined at {places}; rename one, or export just one")
    old = _value_of(analysis, name)
    if old and old.type is Type.STRING and not is_list(old) and not value.startswith('"'):
        value = json.dumps(value)  # a shell takes the quotes away
    text = f"let x = {value}"
    parsed = ParsedFile("", text, list(tokenize("", text)))
    if parsed.errors or parsed.tree.comments or len(parsed.tree.body) != 1:
        raise ValueError(f"{quote(value)} is not one value of the language")
    assert found[0].value is not None
    return found[0].value.span, value


def _value_of(analysis: Analysis, name: str) -> Expr | None:
    tops = set(_statements(analysis))
    own = (e for e in analysis.lets if e.name.text == name and e.definition)
    return next((e.value for e in own if e.definition and e.definition[0] in tops), None)


def _keeps_its_type(old: Expr | None, new: Expr | None, text: str) -> None:
    """A plain 0 is also a duration and a size, as it is in a rule."""
    if old and new and text != "0" and _kind(old) != _kind(new):
        raise ValueError(f"the `let` is {_kind(old)}, and {quote(text)} is {_kind(new)}")


def _kind(value: Expr) -> str:
    return "a list" if is_list(value) else describe(value.type)


def _queue_edit(analysis: Analysis, name: str, value: str) -> tuple[Span, str]:
    if not (match := _SETTING.fullmatch(name)):
        raise ValueError(f"a queue's setting is QUEUE, a dot, and one of {_SETTINGS}")
    keyword, wanted = match[2] or match[3], match[1].strip('"')
    statements = _statements(analysis)
    queues = {_name(e.head.name): e for e in statements if isinstance(e, syntax.Queue) and e.head}
    if (queue := queues.get(wanted)) is None:
        raise _unknown("declared queue", wanted, list(queues))
    if keyword == "parent":
        value = json.dumps(value.strip('"'))
    elif not _AMOUNT.fullmatch(value) or (value.startswith("-") and keyword != "priority"):
        raise ValueError(f"{quote(value)} is not an amount, such as `8`, `64Gi` or `2d`")
    if match[4]:
        pools = [_name(each.name) for each in statements if isinstance(each, syntax.Pool)]
        resource, pool = _quota(match[4], pools)
        own = (e for e in queue.body if isinstance(e, syntax.Amounts) and e.keyword == keyword)
        for amount in (each for setting in own for each in setting.amounts):
            if (_name(amount.resource), amount.pool and _name(amount.pool)) == (resource, pool):
                return amount.value.span, value
        value = f"{resource if resource.isidentifier() else json.dumps(resource)} {value}"
        value += f" in {json.dumps(pool)}" if pool else ""
    for each in () if match[4] else queue.body:
        if keyword == ("parent" if isinstance(each, syntax.Parent) else each.keyword):
            return each.span, f"{keyword} {value}"
    file, line, column = queue.span.file, queue.span.end_line, queue.span.end_column
    return Span(file, line, column - 1, line, column), f" {keyword} {value} }}"


def _quota(text: str, pools: list[str]) -> tuple[str, str | None]:
    """Of `gpu`, `gpu.h100`, `gpu in h100` or `example.com/fpga`."""
    resource, _, pool = text.partition(" in ")
    first, _, rest = text.partition(".")
    if rest and (first in RESOURCES or rest in pools):
        resource, pool = first, rest
    return resource.strip('"'), pool.strip('"') or None


def _statements(analysis: Analysis) -> list[syntax.TopLevel]:
    return [each for file in analysis.files.values() for each in file.tree.body]


def _name(node: syntax.Name | syntax.String) -> str:
    return read_name(node, Report()) or ""


def _unknown(what: str, name: str, known: list[str]) -> ValueError:
    advice = f"try {either(map(quote, known[:_MOST_NAMED]))}" if known else "the bundle has none"
    guess = did_you_mean(name, known)
    return ValueError(f"there is no {what} named {quote(name)}; {guess.text if guess else advice}")


def _spliced(text: str, span: Span, new: str) -> str:
    lines = text.split("\n")
    edited = lines[span.line - 1][: span.column - 1] + new
    edited += lines[span.end_line - 1][span.end_column - 1 :]
    return "\n".join([*lines[: span.line - 1], edited, *lines[span.end_line :]])
