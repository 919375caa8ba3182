"""A policy's expressions on one node, in words: their values, and why a filter is false."""

import math
import re

import numpy as np

from policysched._compiler import (
    BY_OFFER,
    MILLI,
    Bundle,
    Scope,
    Value,
    by_offer,
    compile_reason,
    is_missing,
)
from policysched._language import (
    NUMERIC,
    Aggregate,
    Apply,
    Expr,
    Field,
    If,
    Reads,
    Rule,
    SourceText,
    Span,
    Type,
    children,
    walk,
)
from policysched._model import Coded, Floats
from policysched._plugins import show_amount, show_apart

_LONGEST_PHRASE = 56
_MOST_ITEMS = 5
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![.\w])[A-Za-z_]\w*')  # or a whole string
_DEMANDS = {
    "==": "",
    "!=": "anything but ",
    "<": "less than ",
    "<=": "at most ",
    ">": "more than ",
    ">=": "at least ",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class ValueDescriber:
    """Every value comes from the compiler, so these words cannot disagree with a decision.

    A row is a node's, or with offers in the scope one of theirs.
    """

    def __init__(self, bundle: Bundle) -> None:
        sources = bundle.sources
        self._lines = {name: SourceText(text).text.split("\n") for name, text in sources.items()}
        self._compiler = bundle.new_compiler()
        self._phrases: dict[Expr, str] = {}

    def show(self, expr: Expr, scope: Scope, row: int) -> str:
        value = self._at(expr, scope, row)
        if is_missing(value):
            return "missing"
        if expr.type in NUMERIC:
            return show_amount(value / MILLI, expr.type, 3 if expr.type is Type.NUMBER else 2)
        if expr.type is Type.VERSION:
            return ".".join(map(str, value)) or "0"
        return f'"{_shortened(value)}"' if expr.type is Type.STRING else str(bool(value)).lower()

    def holds(self, expr: Expr, scope: Scope, row: int) -> bool:
        return bool(self._at(expr, scope, row))

    def why_not(self, expr: Expr, scope: Scope, row: int, wanted: bool = True) -> str:
        """Why a bool is not as wanted on one node."""
        match expr:
            case Apply("not", (inner,)):
                return self.why_not(inner, scope, row, not wanted)
            case Apply("and" | "or" as name, _):
                culprits = [e for e in _joined(expr, name) if self._at(e, scope, row) != wanted]
                reasons = [self.why_not(e, scope, row, wanted) for e in culprits[:_MOST_ITEMS]]
                one_would_do = (name == "or") == wanted
                return ("; or " if one_would_do else "; and ").join(reasons)
            case If(condition, then, otherwise):
                taken = then if self._at(condition, scope, row) else otherwise
                if taken.reads:
                    return self.why_not(taken, scope, row, wanted)
                return self.why_not(condition, scope, row, taken is otherwise)
            case Apply(">", (Aggregate(value=None) as count, _)) if count.span == expr.span:
                return f"{self._phrase(expr)} is {self.show(expr, scope, row)}"
            case Apply(name, (left, right)) if name in _DEMANDS:
                return self._comparison(name if wanted else _NEGATED[name], left, right, scope, row)
            case Apply("in" | "not in" as name, (needle, items)):
                demand = "one" if (name == "in") == wanted else "none"
                listed = self._listed(items, scope, row)
                return f"{self._fact(needle, scope, row)}, needs {demand} of {listed}"
            case Apply("has", (value,)):
                return self._fact(value, scope, row) + ("" if wanted else ", needs to be missing")
            case Apply("matches", (text, pattern)):
                demand = "needs to match" if wanted else "must not match"
                return f"{self._fact(text, scope, row)}, {demand} {self.show(pattern, scope, row)}"
        return self._fact(expr, scope, row) if expr.reads else "it is always false"

    def distance(self, expr: Expr, scope: Scope) -> Floats:
        """How far each node is from making a bool true: 0 if it does, 1 if there is no telling."""
        far: Value = 1.0
        match expr:
            case Apply("and", (left, right)):
                far = self.distance(left, scope) + self.distance(right, scope)
            case Apply("or", (left, right)):
                far = np.minimum(self.distance(left, scope), self.distance(right, scope))
            case Apply(name, (left, right)) if name in _DEMANDS and left.type in NUMERIC:
                one, other = self._column(left, scope), self._column(right, scope)
                with np.errstate(all="ignore"):
                    far = np.fmin(np.abs(one - other) / (np.abs(one) + np.abs(other) + 1), 1)
        return np.where(self._column(expr, scope), np.zeros(scope.attempt.nodes.size), far)

    def _comparison(self, name: str, left: Expr, right: Expr, scope: Scope, row: int) -> str:
        if _prominence(right) > _prominence(left):
            name, left, right = _MIRRORED.get(name, name), right, left
        have, need = self.show(left, scope, row), self.show(right, scope, row)
        if need == "missing":
            return f"{self._phrase(left)} is {have}, and {self._phrase(right)} is missing"
        if left.type in NUMERIC and have == need:
            amounts = [self._at(side, scope, row) / MILLI for side in (left, right)]
            have, need = show_apart(amounts[0], amounts[1], left.type)
        origin = f" ({self._phrase(right)})" if right.reads else ""
        return f"{self._phrase(left)} is {have}, needs {_DEMANDS[name]}{need}{origin}"

    def _listed(self, items: Expr, scope: Scope, row: int) -> str:
        while isinstance(items, If):
            items = items.then if self._at(items.condition, scope, row) else items.otherwise
        shown = [self.show(item, scope, row) for item in children(items)[:_MOST_ITEMS]]
        return f"[{', '.join(shown)}{', ...' * (len(children(items)) > _MOST_ITEMS)}]"

    def _fact(self, expr: Expr, scope: Scope, row: int) -> str:
        return f"{self._phrase(expr)} is {self.show(expr, scope, row)}"

    def _column(self, expr: Expr, scope: Scope) -> Value:
        evaluate = self._compiler.compile(expr).evaluate
        offers = scope.offered and (scope.offered.alternative, scope.offered.rows.tobytes())
        if offers and Reads.NODE in expr.reads and not expr.reads & BY_OFFER:
            evaluate = by_offer(evaluate)
        return scope.attempt.once((expr, scope.among is None, offers), lambda: evaluate(scope))

    def _at(self, expr: Expr, scope: Scope, row: int) -> Value:
        value = self._column(expr, scope)
        if isinstance(value, Coded):
            return value.dictionary.values[value.codes[row]]
        value = value[row].item() if isinstance(value, np.ndarray) else value
        return math.nan if value is None and expr.type in NUMERIC else value

    def _phrase(self, expr: Expr) -> str:
        if expr not in self._phrases:
            text = self._source(expr.span)
            for part in walk(expr):
                if len(text) > _LONGEST_PHRASE and isinstance(part, Aggregate):
                    brief = self._source(part.span).partition("(")[0] + "(...)"
                    text = text.replace(self._source(part.span), brief)
            text = _WORD.sub(lambda word: self._argument(word[0], expr), text)
            of_the_node = isinstance(expr, Field) and expr.key is not None
            self._phrases[expr] = _shortened(text.removeprefix("node.") if of_the_node else text)
        return self._phrases[expr]

    def _argument(self, word: str, within: Expr) -> str:
        """In a function's body, a parameter is shown as what the call gave for it."""
        given = (within.given or {}).get(word, word)
        if isinstance(given, str):
            return given
        is_compound = isinstance(given, If) or (
            isinstance(given, Apply) and not self._phrase(given).endswith(")")
        )
        return f"({self._phrase(given)})" if is_compound else self._phrase(given)

    def reason(self, rule: Rule, scope: Scope) -> str:
        return compile_reason(rule, self._compiler)(scope.attempt)

    def _source(self, span: Span) -> str:
        lines = self._lines[span.file][span.line - 1 : span.end_line]
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        return " ".join(line.strip() for line in lines)


def _joined(expr: Expr, operator: str) -> list[Expr]:
    if isinstance(expr, Apply) and expr.name == operator:
        return [part for side in expr.arguments for part in _joined(side, operator)]
    return [expr]


def _prominence(expr: Expr) -> tuple[bool, ...]:
    """A sentence is about the device or the node if it can be, and never about a constant."""
    reads = expr.reads
    return bool(reads & BY_OFFER), Reads.NODE in reads, Reads.PLACED_PODS in reads, bool(reads)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_PHRASE else text[: _LONGEST_PHRASE - 3] + "..."
