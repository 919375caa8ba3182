"""Resolves the names in an expression and works out its type.

None stands for an expression whose error is already reported. An expression that contains it
becomes None too, without a further message, so that one mistake gives one diagnostic.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from policysched._language.check import loops, restrictions, tables, types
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
from policysched._language.check.functions import check_arity, check_builtin, pod_named
from policysched._language.check.literals import read_number, read_string
from policysched._language.check.restrictions import Restriction
from policysched._language.check.scope import Binding, Scope, State
from policysched._language.checked import (
    NUMERIC,
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    Reads,
    TableOf,
    Type,
)
from policysched._language.diagnostics import (
    Advice,
    ErrorCode,
    Excerpt,
    Report,
    either,
    place,
    quote,
)
from policysched._language.fields import FIELDS, POD_SETS, RESOURCES, ROOTS, Shape, resource_type
from policysched._language.source import Span
from policysched._language.syntax import tree as syntax


@dataclass(slots=True)
class _Call:
    """The outermost call of a function whose body is being checked."""

    node: syntax.Call
    name: str
    has_error: bool = False


@dataclass(frozen=True, slots=True)
class _Context:
    scope: Scope
    restrictions: tuple[Restriction, ...] = ()
    call: _Call | None = None
    given: Mapping[str, Expr | str] | None = None  # to the innermost call
    defining: str = ""  # the `let` that this is part of


class ExpressionChecker:
    def __init__(self, lines: Mapping[str, Sequence[str]], report: Report) -> None:
        self._lines = lines
        self.used: set[syntax.Name] = set()  # as the `let`s themselves write them
        self.declared: dict[str, syntax.Name] = {}  # outside policies, in any file
        self.budget = Budget(report)
        self._report = report
        self._context = _Context(Scope({}))
        self._depth = 0

    def check_let(self, binding: Binding) -> None:
        """A function is checked here only for what does not depend on its arguments."""
        if binding.state is not State.UNCHECKED or binding.definition is None:
            return
        (let, scope), errors = binding.definition, len(self._report.errors)
        binding.state, scope = State.CHECKING, scope.block()
        with self._within(_Context(scope)):
            for name in let.parameters or ():
                if self._is_free(name, scope):
                    scope = scope.plus(Binding(name, State.BROKEN))
        with self._within(_Context(scope, defining=let.name.text)):
            binding.value = self._whole(let.value) if let.value else None
        is_function = let.parameters is not None and len(self._report.errors) == errors
        binding.state = State.SOUND if binding.value or is_function else State.BROKEN

    def check_as(
        self,
        node: syntax.Node,
        scope: Scope,
        wanted: Collection[Type],
        user: str,
        *rules: Restriction,
    ) -> Expr | None:
        with self._within(_Context(scope, rules)):
            return self._require(self._whole(node), node, wanted, user)

    def _whole(self, node: syntax.Node) -> Expr | None:
        self.budget.begin_expression()
        try:
            return self._visit(node)
        except OversizedError as error:
            self._report.error(node.span, ErrorCode.LIMIT_EXCEEDED, error.message, error.advice)
            return None

    def _visit(self, node: syntax.Node) -> Expr | None:
        self._depth += 1
        try:
            check_depth(self._depth)
            if call := self._context.call:
                self.budget.charge_body(call.node.span)
            expr = self._dispatch(node)
        except UnresolvedError as error:
            advice = self._out_of_sight(error, node) or error.advice
            self._error(error.span, error.code, error.message, advice)
            return None
        finally:
            self._depth -= 1
        if expr is not None:
            if self._context.given and expr.span is node.span:
                expr = replace(expr, given=self._context.given)
            self.budget.admit(expr)
        return expr

    def _out_of_sight(self, error: UnresolvedError, node: syntax.Node) -> str | None:
        """Advice on an unknown name that a `let` has, later in its file or in another."""
        start, _ = split(node)
        is_unknown = error.code in (ErrorCode.UNKNOWN_NAME, ErrorCode.UNKNOWN_FUNCTION)
        if not (is_unknown and isinstance(start, syntax.Name)):
            return None
        if not (let := self.declared.get(start.text)) or self._context.scope.find(start.text):
            return None
        if let.span.file != start.span.file:
            return f"the `let` at {place(let.span)} is only for its own file; write `export let`"
        if let.span.line > start.span.line:
            return f"its `let` comes later, on line {let.span.line}; move that before this point"
        return None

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
            case syntax.TableLiteral(_, keys, values):
                return self._combine(tables.make_table, node, (*keys, *values))
            case syntax.Conditional(_, condition, then, otherwise):
                return self._combine(types.make_if, node, (condition, then, otherwise))
            case syntax.Unary(_, operator, operand):
                return self._combine(partial(types.apply, operator), node, (operand,))
            case syntax.Binary(_, "in" | "not in" as operator, left, right):
                return self._combine(partial(tables.membership, operator), node, (left, right))
            case syntax.Binary(_, operator, left, right):
                return self._combine(partial(types.apply, operator), node, (left, right))
            case syntax.Loop():
                return self._loop(node)
            case syntax.Call(_, syntax.Name() as name, arguments):
                if function := self._function(name):
                    return self._call(function, node)
                check_builtin(name, node, self._context.scope, self._context.defining)
                expr = self._combine(partial(types.apply, name.text), node, arguments)
                return self._allowed(expr, node.span) if name.text == "age" else expr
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

    def _function(self, name: syntax.Name) -> Binding | None:
        """A `let` that is a value leaves a built-in function of its name in reach."""
        binding = self._context.scope.find(name.text)
        let = binding.definition[0] if binding and binding.definition else None
        return binding if let and (let.parameters is not None or let.value is None) else None

    def _is_usable(self, binding: Binding, name: syntax.Name) -> bool:
        self.used.add(binding.name)
        if binding.state is State.CHECKING:
            message = f"{quote(name.text)} is defined in terms of itself"
            raise UnresolvedError(name.span, ErrorCode.RECURSION, message, "there is no recursion")
        self._depth += 1  # an export may be reached before its own file is
        try:
            self.check_let(binding)
        finally:
            self._depth -= 1
        return binding.state is State.SOUND and not binding.is_ambiguous

    def _call(self, function: Binding, call: syntax.Call) -> Expr | None:
        assert isinstance(call.function, syntax.Name)
        assert function.definition is not None
        (let, scope), context = function.definition, self._context
        arguments = [pod_named(each, context.scope) or self._visit(each) for each in call.arguments]
        if not (self._is_usable(function, call.function) and let.value):
            return None
        check_arity(let, call)
        scope, given = scope.block(), dict[str, Expr | str]()
        for name, argument in zip(let.parameters or (), arguments, strict=True):
            if argument is None:
                return None
            if isinstance(argument, Expr):
                scope, given[name.text] = scope.plus(Binding(name, value=argument)), argument
            else:
                scope, given[name.text] = scope.plus(Binding(name, pod=argument)), argument
        outermost = context.call or _Call(call, let.name.text)
        self._depth += 1  # it takes more of the stack than an operator does
        try:
            with self._within(_Context(scope, context.restrictions, outermost, given)):
                expr = self._visit(let.value)
        finally:
            self._depth -= 1
        if expr is None or isinstance(expr, Constant):
            return expr
        return replace(expr, span=call.span, given=None)

    def _reference(self, node: syntax.Node) -> Expr | None:
        start, steps = split(node)
        if not isinstance(start, syntax.Name):
            return self._indexed(self._visit(start), steps)
        if steps and isinstance(call := steps[0], syntax.Call):
            if start.text == "domain" and steps[1:] and not self._function(start):
                return self._domain_total(start, call, steps[1:], node.span)
            return self._indexed(self._visit(call), steps[1:])
        scope = self._context.scope
        binding = scope.find(start.text)
        if root := (binding.pod if binding else start.text * (start.text in ROOTS)):
            return self._field(resolve(root, start, steps), node.span)
        if start.text in ("true", "false"):
            value = start.text == "true"
            constant = Constant(value, type=Type.BOOL, reads=Reads.NOTHING, span=start.span)
            return self._indexed(constant, steps)
        if binding is None:
            raise unknown_name(start, steps, list(scope.names()))
        if not self._is_usable(binding, start):
            return self._indexed(None, steps)
        if binding.parameters is not None or binding.value is None:
            usage = f"{start.text}({', '.join(each.text for each in binding.parameters or ())})"
            message = f"{quote(start.text)} is a function"
            raise UnresolvedError(start.span, ErrorCode.NOT_A_VALUE, message, f"write `{usage}`")
        if start.text in ROOTS and steps and not isinstance(binding.value, TableOf):
            raise hidden_root(binding.name, steps[0])
        self.budget.charge_reuse(binding.value, start.span)
        return self._indexed(self._allowed(binding.value, start.span, start.text), steps)

    def _indexed(self, expr: Expr | None, steps: Sequence[Step]) -> Expr | None:
        for step in steps:
            if isinstance(expr, TableOf) and isinstance(step, syntax.Member):
                message, meant = "a table takes its key in brackets", f'["{step.name.text}"]'
                advice = f"write {quote(meant)} in place of the dot and the name"
                raise UnresolvedError(step.name.span, ErrorCode.UNKNOWN_FIELD, message, advice)
            if expr is not None and not (isinstance(step, syntax.Index) and type(expr) is TableOf):
                raise no_parts(step)
            if isinstance(step, syntax.Index):
                key = self._require(self._visit(step.key), step.key, (Type.STRING,), "a key")
                expr = tables.look_up(expr, key, step.span) if expr and key else None
        return expr

    def _domain_total(
        self, start: syntax.Name, call: syntax.Call, steps: Sequence[Step], span: Span
    ) -> Expr | None:
        loops.check_domain_total(call, steps[0])
        reads = Reads.NODE | Reads.ALL_NODES
        self._allowed(Apply("domain", (), type=Type.NUMBER, reads=reads, span=span), span)
        key = self._key(call.arguments[0])
        amount = self._field(resolve("node", replace(start, text="domain(...)"), steps), span)
        if not (key and amount):
            return None
        reads |= types.reads_of(key, amount)
        return Apply("domain", (key, amount), type=amount.type, reads=reads, span=span)

    def _field(self, resolved: Resolved, span: Span) -> Expr | None:
        definition = FIELDS[resolved.path]
        self._allowed(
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
            if definition.resources and name not in definition.resources:
                message = f"`{resolved.path}` has no resource {quote(name)}"
                advice = f"choose from {either(map(quote, definition.resources))}"
                raise UnresolvedError(span, ErrorCode.UNKNOWN_FIELD, message, advice)
            key = Constant(name, type=Type.STRING, reads=Reads.NOTHING, span=span)
            of_a_device = Reads.DEVICE in definition.reads  # its capacities may have a domain
            type_ = resource_type(name.rpartition("/")[2] if of_a_device else name)
        elif definition.literal_key and not isinstance(key, Constant):
            message = f"the key of `{resolved.path}` must be a literal string"
            advice = "the name decides what the scheduler polls; choose between two with `if`"
            raise UnresolvedError(span, ErrorCode.TYPE_MISMATCH, message, advice)
        reads = definition.reads | types.reads_of(key)
        return Field(resolved.path, key, type=type_, reads=reads, span=span)

    def _key(self, node: syntax.Node) -> Expr | None:
        with self._restricted(restrictions.KEY):
            return self._require(self._visit(node), node, (Type.STRING,), "a key")

    def _loop(self, loop: syntax.Loop) -> Expr | None:
        if (call := loops.as_call(loop)) and self._function(call[0]):
            return self._visit(call[1])
        function = loops.function_of(loop)
        over, key_node = loops.pod_set(loop.pods)
        bare = Aggregate(
            over, None, None, None, type=Type.NUMBER, reads=POD_SETS[over], span=loop.span
        )
        self._allowed(bare, loop.span)
        if not self._is_free(loop.variable, self._context.scope):
            return None
        key = value = condition = None
        with self._restricted(restrictions.NESTING):
            if key_node:
                key = self._key(key_node)
            scope = self._context.scope.block().plus(Binding(loop.variable, pod="p"))
            with (
                self._within(replace(self._context, scope=scope)),
                self._restricted(*restrictions.IN_A_LOOP),
            ):
                if loop.value:
                    value = self._visit(loop.value)
                    value = self._require(value, loop.value, NUMERIC, quote(function))
                if loop.condition:
                    condition = self._visit(loop.condition)
                    condition = self._require(condition, loop.condition, (Type.BOOL,), "`if`")
        if (
            (key_node and not key)
            or (loop.value and not value)
            or (loop.condition and not condition)
        ):
            return None
        return loops.build(function, bare, key, value, condition)

    def _is_free(self, name: syntax.Name, scope: Scope) -> bool:
        if objection := scope.objection_to(name):
            self._error(name.span, ErrorCode.SHADOWED_NAME, objection, "choose another name")
        return not objection

    @contextmanager
    def _within(self, context: _Context) -> Iterator[None]:
        outer, self._context = self._context, context
        try:
            yield
        finally:
            self._context = outer

    def _restricted(self, *rules: Restriction) -> AbstractContextManager[None]:
        context = self._context
        return self._within(replace(context, restrictions=(*context.restrictions, *rules)))

    def _allowed(self, expr: Expr | None, span: Span, through: str | None = None) -> Expr | None:
        for rule in self._context.restrictions:
            if expr is not None and (name := rule.first_breach(expr)):
                message = f"{rule.place} cannot read `{name}`"
                if through:
                    message += f", which {quote(through)} reads"
                raise UnresolvedError(span, rule.code, message, rule.advice)
        return expr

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
        line = self._lines[span.file][span.line - 1]
        text = line[span.column - 1 : span.end_column - 1] if span.line == span.end_line else "..."
        advice = error.advice or types.advise(error.culprit, text, error.wanted)
        self._error(node.span, error.code, error.message, advice)

    def _error(self, span: Span, code: ErrorCode, message: str, advice: Advice | None) -> None:
        """Inside a function, the first error is reported at the call, and points to the body."""
        if (call := self._context.call) is None:
            self._report.error(span, code, message, advice)
        elif not call.has_error:
            call.has_error = True
            body = Excerpt(span, self._lines[span.file][span.line - 1])
            message = f"in this call of {quote(call.name)}, at {place(span)}: {message}"
            self._report.error(call.node.span, code, message, advice, body)
