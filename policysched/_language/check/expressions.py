"""Resolves the names in an expression and works out its type.

None stands for an expression whose error is already reported. An expression that contains it
becomes None too, without a further message, so that one mistake gives one diagnostic.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from policysched._language.check import restrictions, types
from policysched._language.check.budget import Budget, OversizedError, check_depth
from policysched._language.check.fields import (
    Resolved,
    Step,
    UnresolvedError,
    hidden_root,
    no_parts,
    resolve,
    split,
    unknown_name,
)
from policysched._language.check.literals import read_number, read_string
from policysched._language.check.restrictions import Restriction
from policysched._language.checked import NUMERIC, Aggregate, Constant, Expr, Field, Reads, Type
from policysched._language.diagnostics import ErrorCode, Report, did_you_mean, either, quote
from policysched._language.fields import (
    FIELDS,
    POD_SETS,
    RESERVED_ROOTS,
    RESOURCES,
    ROOTS,
    Shape,
    resource_type,
)
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import LOOP_FORMS

_RESERVED = (*RESERVED_ROOTS, "true", "false", "if", "not")


@dataclass(slots=True)
class Binding:
    name: syntax.Name
    value: Expr | None  # None if it has an error, which its uses do not repeat
    used: bool = False


class Scope:
    """The names that `let` and loops define in one file. None may hide another."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.visible: dict[str, Binding] = {}
        self.defined: list[Binding] = []
        self.loop_variables: list[str] = []

    def define(self, name: syntax.Name, value: Expr | None) -> None:
        if self.check_free(name):
            self.visible[name.text] = Binding(name, value)
            self.defined.append(self.visible[name.text])
        elif name.text in self.visible:
            # Later uses could mean either definition.
            self.visible[name.text].value = None

    def check_free(self, name: syntax.Name) -> bool:
        if name.text in _RESERVED:
            message = f"{quote(name.text)} is part of the language"
        elif earlier := self.visible.get(name.text):
            message = f"{quote(name.text)} is already defined on line {earlier.name.span.line}"
        else:
            return True
        self._report.error(name.span, ErrorCode.SHADOWED_NAME, message, "choose another name")
        return False

    @contextmanager
    def block(self) -> Iterator[None]:
        outer = len(self.defined)
        yield
        for binding in self.defined[outer:]:
            del self.visible[binding.name.text]

    @contextmanager
    def loop(self, variable: str) -> Iterator[None]:
        self.loop_variables.append(variable)
        try:
            yield
        finally:
            self.loop_variables.pop()


class ExpressionChecker:
    """Checks the expressions of one file."""

    def __init__(self, text: str, scope: Scope, budget: Budget, report: Report) -> None:
        self._lines = text.split("\n")
        self._scope = scope
        self._budget = budget
        self._report = report
        self._restrictions: list[Restriction] = []
        self._depth = 0

    def check(self, node: syntax.Node) -> Expr | None:
        """A whole expression of any type, such as the value of a `let`."""
        try:
            return self._visit(node)
        except OversizedError as error:
            self._report.error(node.span, ErrorCode.LIMIT_EXCEEDED, error.message, error.advice)
            return None

    def check_as(
        self, node: syntax.Node, wanted: Collection[Type], user: str, *rules: Restriction
    ) -> Expr | None:
        with self._restricted(*rules):
            return self._require(self.check(node), node, wanted, user)

    def _visit(self, node: syntax.Node) -> Expr | None:
        self._depth += 1
        try:
            check_depth(self._depth)
            expr = self._dispatch(node)
        except UnresolvedError as error:
            self._report.error(error.span, error.code, error.message, error.advice)
            return None
        finally:
            self._depth -= 1
        if expr is not None:
            self._budget.admit(expr)
        return expr

    def _dispatch(self, node: syntax.Node) -> Expr | None:
        match node:
            case syntax.Number():
                return read_number(node, self._report)
            case syntax.String():
                return read_string(node, self._report)
            case syntax.Parenthesised(_, inner):
                return self._visit(inner)
            case syntax.ListLiteral(_, items):
                return self._combine(types.make_list, node, items)
            case syntax.Conditional(_, condition, then, otherwise):
                return self._combine(types.make_if, node, (condition, then, otherwise))
            case syntax.Unary(_, operator, operand):
                return self._combine(partial(types.apply, operator), node, (operand,))
            case syntax.Binary(_, operator, left, right):
                return self._combine(partial(types.apply, operator), node, (left, right))
            case syntax.Loop():
                return self._loop(node)
            case syntax.Call(_, syntax.Name() as function, arguments):
                self._check_call(function, node)
                return self._combine(partial(types.apply, function.text), node, arguments)
        return self._reference(node)

    def _combine(
        self,
        build: Callable[[Sequence[Expr], Span], Expr],
        whole: syntax.Node,
        parts: Sequence[syntax.Node],
    ) -> Expr | None:
        operands = [operand for operand in map(self._visit, parts) if operand is not None]
        if len(operands) < len(parts):
            return None
        try:
            return build(operands, whole.span)
        except types.MismatchError as error:
            culprit = parts[operands.index(error.culprit)] if error.culprit in operands else whole
            self._mismatch(error, culprit)
            return None

    def _check_call(self, function: syntax.Name, call: syntax.Call) -> None:
        name, given = function.text, len(call.arguments)
        if name in ("count", "sum"):
            message = f"`{name}` needs a set of pods to go through"
            raise UnresolvedError(call.span, ErrorCode.WRONG_ARGUMENTS, message, LOOP_FORMS)
        if name == "domain":
            message = "`domain(...).pods` can only be counted or summed"
            raise UnresolvedError(call.span, ErrorCode.NOT_A_VALUE, message, LOOP_FORMS)
        if name not in types.FUNCTIONS:
            known = [*types.FUNCTIONS, "count", "sum"]
            advice = did_you_mean(name, known) or f"choose from {either(map(quote, known))}"
            message = f"unknown function {quote(name)}"
            raise UnresolvedError(function.span, ErrorCode.UNKNOWN_FUNCTION, message, advice)
        usage = types.FUNCTIONS[name].usage
        repeats = "..." in usage
        needed = usage.count(",") + (not repeats)
        if given < needed or (given > needed and not repeats):
            amount = f"at least {needed}" if repeats else str(needed)
            message = f"`{name}` takes {amount} argument{'s' * (needed > 1)}, not {given}"
            raise UnresolvedError(call.span, ErrorCode.WRONG_ARGUMENTS, message, f"write `{usage}`")

    def _reference(self, node: syntax.Node) -> Expr | None:
        start, steps = split(node)
        if not isinstance(start, syntax.Name):
            return self._without_steps(self._visit(start), steps)
        if steps and isinstance(steps[0], syntax.Call):
            return self._without_steps(self._visit(steps[0]), steps[1:])
        if start.text in self._scope.loop_variables:
            return self._field(resolve("p", start, steps), node.span)
        if start.text in ROOTS and start.text not in self._scope.visible:
            return self._field(resolve(start.text, start, steps), node.span)
        if start.text in ("true", "false"):
            value = start.text == "true"
            constant = Constant(value, type=Type.BOOL, reads=Reads.NOTHING, span=start.span)
            return self._without_steps(constant, steps)
        binding = self._scope.visible.get(start.text)
        if binding is None:
            raise unknown_name(start, steps, [*self._scope.loop_variables, *self._scope.visible])
        binding.used = True
        if binding.value is None:
            return None
        if start.text in ROOTS and steps:
            raise hidden_root(binding.name, steps[0])
        self._budget.charge_reuse(binding.value, start.span)
        self._check_allowed(binding.value, start.span, through=start.text)
        return self._without_steps(binding.value, steps)

    def _without_steps(self, expr: Expr | None, steps: Sequence[Step]) -> Expr | None:
        if expr is not None and steps:
            raise no_parts(steps[0])
        return expr

    def _field(self, resolved: Resolved, span: Span) -> Expr | None:
        definition = FIELDS[resolved.path]
        self._check_allowed(
            Field(resolved.path, type=definition.type, reads=definition.reads, span=span), span
        )
        key, type_ = None, definition.type
        if resolved.key is not None and (key := self._key(resolved.key)) is None:
            return None
        if definition.shape is Shape.RESOURCES:
            if resolved.resource is not None:
                name = resolved.resource.text
            elif isinstance(key, Constant):
                name = str(key.value)
            else:
                message = "a resource's name must be a literal string"
                advice = "the name decides the type, so it cannot be computed"
                raise UnresolvedError(span, ErrorCode.TYPE_MISMATCH, message, advice)
            name = RESOURCES.get(name, name)
            key = Constant(name, type=Type.STRING, reads=Reads.NOTHING, span=span)
            of_a_device = Reads.DEVICE in definition.reads  # its capacities may have a domain
            type_ = resource_type(name.rpartition("/")[2] if of_a_device else name)
        reads = definition.reads | types.reads_of(key)
        return Field(resolved.path, key, type=type_, reads=reads, span=span)

    def _key(self, node: syntax.Node) -> Expr | None:
        with self._restricted(restrictions.KEY):
            return self._require(self._visit(node), node, (Type.STRING,), "a key")

    def _loop(self, loop: syntax.Loop) -> Expr | None:
        function = "count" if loop.value is None else "sum"
        if not isinstance(loop.function, syntax.Name) or loop.function.text != function:
            message = f"only `{function}` goes through pods in this way"
            raise UnresolvedError(loop.span, ErrorCode.WRONG_ARGUMENTS, message, LOOP_FORMS)
        over, key_node = _pod_set(loop.pods)
        bare = Aggregate(
            over, None, None, None, type=Type.NUMBER, reads=POD_SETS[over], span=loop.span
        )
        self._check_allowed(bare, loop.span)
        if not self._scope.check_free(loop.variable):
            return None
        key = value = condition = None
        with self._restricted(restrictions.NESTING):
            if key_node:
                key = self._key(key_node)
            with (
                self._restricted(restrictions.LOOP_DEVICE),
                self._restricted(restrictions.LOOP_USAGE),
                self._restricted(restrictions.LOOP),
                self._scope.loop(loop.variable.text),
            ):
                if loop.value:
                    value = self._visit(loop.value)
                    value = self._require(value, loop.value, NUMERIC, "`sum`")
                if loop.condition:
                    condition = self._visit(loop.condition)
                    condition = self._require(condition, loop.condition, (Type.BOOL,), "`if`")
        if (
            (key_node and not key)
            or (loop.value and not value)
            or (loop.condition and not condition)
        ):
            return None
        reads = (bare.reads | types.reads_of(key, value, condition)) & ~Reads.OTHER_POD
        type_ = value.type if value else Type.NUMBER
        return Aggregate(over, key, value, condition, type=type_, reads=reads, span=loop.span)

    @contextmanager
    def _restricted(self, *rules: Restriction) -> Iterator[None]:
        outer = self._restrictions
        self._restrictions = [*outer, *rules]
        try:
            yield
        finally:
            self._restrictions = outer

    def _check_allowed(self, expr: Expr, span: Span, through: str | None = None) -> None:
        for rule in self._restrictions:
            if name := rule.first_breach(expr):
                message = f"{rule.place} cannot read `{name}`"
                if through:
                    message += f", which {quote(through)} reads"
                raise UnresolvedError(span, rule.code, message, rule.advice)

    def _require(
        self, expr: Expr | None, node: syntax.Node, wanted: Collection[Type], user: str
    ) -> Expr | None:
        try:
            if expr is not None:
                types.require(expr, wanted, user)
        except types.MismatchError as error:
            self._mismatch(error, node)
            return None
        return expr

    def _mismatch(self, error: types.MismatchError, node: syntax.Node) -> None:
        # Advice quotes a literal from where it was written, which may be in a `let`.
        span = error.culprit.span if isinstance(error.culprit, Constant) else node.span
        line = self._lines[span.line - 1]
        text = line[span.column - 1 : span.end_column - 1] if span.line == span.end_line else "..."
        advice = error.advice or types.advise(error.culprit, text, error.wanted)
        self._report.error(node.span, error.code, error.message, advice)


def _pod_set(node: syntax.Node) -> tuple[Literal["node", "domain", "cluster"], syntax.Node | None]:
    match node:
        case syntax.Member(_, syntax.Name(text="node"), syntax.Name(text="pods")):
            return "node", None
        case syntax.Member(_, syntax.Name(text="cluster"), syntax.Name(text="pods")):
            return "cluster", None
        case syntax.Member(
            _, syntax.Call(_, syntax.Name(text="domain"), (key,)), syntax.Name(text="pods")
        ):
            return "domain", key
    advice = 'write `node.pods`, `domain("key").pods` or `cluster.pods`'
    raise UnresolvedError(node.span, ErrorCode.WRONG_ARGUMENTS, "this is not a set of pods", advice)
