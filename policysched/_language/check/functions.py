"""Whether a call suits its function, built in or defined by `let`."""

from policysched._language.check.fields import UnresolvedError
from policysched._language.check.loops import DOMAIN_FORMS, LOOPS
from policysched._language.check.scope import Scope
from policysched._language.check.types import FUNCTIONS
from policysched._language.diagnostics import ErrorCode, did_you_mean, either, quote
from policysched._language.syntax import tree as syntax
from policysched._language.syntax.errors import LOOP_FORMS

_ONLY_LOOPS = tuple(name for name in LOOPS if name not in FUNCTIONS)


def pod_named(argument: syntax.Node, scope: Scope) -> str | None:
    """If an argument is a pod: `pod`, or `p` for that of a loop."""
    if not isinstance(argument, syntax.Name):
        return None
    binding = scope.find(argument.text)
    return binding.pod if binding else "pod" if argument.text == "pod" else None


def check_builtin(function: syntax.Name, call: syntax.Call, scope: Scope, defining: str) -> None:
    name = function.text
    if name in _ONLY_LOOPS:
        message = f"`{name}` needs a set of pods to go through"
        raise UnresolvedError(call.span, ErrorCode.WRONG_ARGUMENTS, message, LOOP_FORMS)
    if name == "domain":
        message = "`domain(...)` needs a field after a dot"
        raise UnresolvedError(call.span, ErrorCode.NOT_A_VALUE, message, DOMAIN_FORMS)
    if name in FUNCTIONS:
        return _check_count(name, FUNCTIONS[name].usage, call)
    if name == defining:
        message = f"{quote(name)} is defined in terms of itself"
        raise UnresolvedError(function.span, ErrorCode.RECURSION, message, "there is no recursion")
    own = [e for e in scope.names() if (found := scope.find(e)) and found.parameters is not None]
    known = [*FUNCTIONS, *_ONLY_LOOPS]
    advice = did_you_mean(name, [*known, *own[-200:]]) or f"choose from {either(map(quote, known))}"
    if scope.find(name):
        advice = f"{quote(name)} is a value; a function is defined as `let {name}(x) = ...`"
    message = f"unknown function {quote(name)}"
    raise UnresolvedError(function.span, ErrorCode.UNKNOWN_FUNCTION, message, advice)


def check_arity(let: syntax.Let, call: syntax.Call) -> None:
    name = let.name.text
    _check_count(name, f"{name}({', '.join(each.text for each in let.parameters or ())})", call)


def _check_count(name: str, usage: str, call: syntax.Call) -> None:
    given, repeats = len(call.arguments), "..." in usage
    needed = usage.count(",") + (not repeats) - usage.endswith("()")
    if given < needed or (given > needed and not repeats):
        amount = f"at least {needed}" if repeats else str(needed)
        message = f"`{name}` takes {amount} argument{'s' * (needed != 1)}, not {given}"
        raise UnresolvedError(call.span, ErrorCode.WRONG_ARGUMENTS, message, f"write `{usage}`")
