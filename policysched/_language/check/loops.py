"""The forms that go through placed pods, or through the nodes of a domain."""

from dataclasses import replace
from fractions import Fraction
from typing import Literal

from policysched._language.check import types
from policysched._language.check.fields import Step, UnresolvedError
from policysched._language.checked import Aggregate, Constant, Expr, Reads, Type
from policysched._language.diagnostics import ErrorCode, did_you_mean
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import LOOP_FORMS
from policysched._language.syntax.grammar import between

# How each is written, and what it gives.
LOOPS = {
    "count": ("count(p in SET if condition)", "How many of the pods meet the condition."),
    "sum": ("sum(value for p in SET if condition)", "The total of a value over the pods."),
    "any": ("any(p in SET if condition)", "Whether any of the pods meets the condition."),
    "min": ("min(value for p in SET if condition)", "The least value among the pods."),
    "max": ("max(value for p in SET if condition)", "The greatest value among the pods."),
}
_BY_OTHER_MEANS = {"all": "not any(p in SET if not condition)"}
DOMAIN_TOTALS = ("allocatable", "requested", "free")
DOMAIN_FORMS = 'write `domain("key").free.gpu`, or go through `domain("key").pods`'


def as_call(loop: syntax.Loop) -> tuple[syntax.Name, syntax.Call] | None:
    """`any(a in b)` is an ordinary call if a `let` has taken the name."""
    if loop.value or loop.condition or not isinstance(loop.function, syntax.Name):
        return None
    test = syntax.Binary(between(loop.variable, loop.pods), "in", loop.variable, loop.pods)
    return loop.function, syntax.Call(loop.span, loop.function, (test,))


def function_of(loop: syntax.Loop) -> str:
    allowed = ("count", "any") if loop.value is None else ("sum", "min", "max")
    name = loop.function.text if isinstance(loop.function, syntax.Name) else ""
    if name in allowed:
        return name
    form = LOOPS[name][0] if name in LOOPS else _BY_OTHER_MEANS.get(name)
    names = "`count` and `any`" if loop.value is None else "`sum`, `min` and `max`"
    message = f"only {names} go through pods in this way"
    advice = f"write `{form}`" if form else LOOP_FORMS
    raise UnresolvedError(loop.span, ErrorCode.WRONG_ARGUMENTS, message, advice)


def pod_set(node: syntax.Node) -> tuple[Literal["node", "domain", "cluster"], syntax.Node | None]:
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


def build(
    function: str, bare: Aggregate, key: Expr | None, value: Expr | None, condition: Expr | None
) -> Expr:
    aggregate = replace(
        bare,
        domain_key=key,
        value=value,
        condition=condition,
        function=function if value else "sum",
        type=value.type if value else Type.NUMBER,
        reads=(bare.reads | types.reads_of(key, value, condition)) & ~Reads.OTHER_POD,
    )
    if function != "any":
        return aggregate
    zero = Constant(Fraction(0), type=Type.NUMBER, reads=Reads.NOTHING, span=bare.span)
    return types.apply(">", (aggregate, zero), bare.span)


def check_domain_total(call: syntax.Call, step: Step) -> None:
    word = step.name.text if isinstance(step, syntax.Member) else ""
    if len(call.arguments) != 1:
        message = f"`domain` takes 1 argument, not {len(call.arguments)}"
        raise UnresolvedError(call.span, ErrorCode.WRONG_ARGUMENTS, message, DOMAIN_FORMS)
    if word == "pods":
        message = "`domain(...).pods` can only be counted or summed"
        raise UnresolvedError(call.span, ErrorCode.NOT_A_VALUE, message, LOOP_FORMS)
    if word not in DOMAIN_TOTALS:
        message = "`domain(...)` has only `pods`, `allocatable`, `requested` and `free`"
        span = step.name.span if isinstance(step, syntax.Member) else step.span
        advice = did_you_mean(word, (*DOMAIN_TOTALS, "pods")) or DOMAIN_FORMS
        raise UnresolvedError(span, ErrorCode.UNKNOWN_FIELD, message, advice)
