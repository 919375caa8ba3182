"""Finds policies that are valid but do not do what they seem to."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from policysched._language.check.missing_load import gives_without_load
from policysched._language.checked import (
    NUMERIC,
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    If,
    ListOf,
    Lookup,
    Policy,
    Queue,
    Reads,
    Rule,
    Type,
    children,
    walk,
)
from policysched._language.diagnostics import (
    Diagnostic,
    Report,
    WarningCode,
    did_you_mean,
    either,
    place,
    quote,
)
from policysched._language.fields import FIELDS
from policysched._language.source import Span
from policysched._language.values import (
    parse_bytes,
    parse_duration,
    parse_instant,
    parse_number,
    parse_version,
)

_CONVERSIONS = {
    "number": parse_number,
    "bytes": parse_bytes,
    "duration": parse_duration,
    "version": parse_version,
    "age": parse_instant,
}
_TIME_FORMS = {"duration": '`"90min"`, `"1h30m"` or `"7d"`', "age": '`"2026-01-05T12:00:00Z"`'}
_OUTAGES = {
    "filter": ("this filter refuses every node", "(node.usage.cpu ?? 0) < 6"),
    "expel": ("this rule expels pods from every node", '(node.metrics["errors"] ?? 0) != 0'),
}
_STATUSES = ("True", "False", "Unknown")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# The fields that cannot be missing here, because an earlier `has` tested them.
_Present = frozenset[tuple[str, object]]


def warn(policies: Sequence[Policy], report: Report) -> None:
    for policy in policies:
        present: _Present = frozenset()
        if policy.when:
            _inspect(policy.when, present, None, report)
            present = _shown_present(policy.when, holds=True)
        for gang in policy.gangs:
            for expr in filter(None, (gang.by, gang.min_available, *gang.within)):
                _inspect(expr, present, None, report)
        for rule in policy.rules:
            _inspect(rule.expr, present, None, report)
            if rule.kind == "score" and Reads.NODE not in rule.expr.reads:
                report.warn(
                    rule.span,
                    WarningCode.CONSTANT_SCORE,
                    "this `score` reads no node, so every node gets the same",
                    "to rank waiting pods, use `order`",
                )
            if rule.kind == "filter" and not rule.waits:
                _warn_of_compared_priorities(rule, report)
            if rule.kind in _OUTAGES and gives_without_load(rule.expr, rule.kind == "expel"):
                effect, example = _OUTAGES[rule.kind]
                report.warn(
                    rule.expr.span,
                    WarningCode.MISSING_LOAD,
                    f"when samples of load are missing, as in an outage of their source, {effect}",
                    f"give the load a fallback with `??`, as in `{example}`",
                )
        _warn_after_numeric_prefer(policy.rules, report)


def warn_of_test(expr: Expr, report: Report) -> None:
    _inspect(expr, frozenset(), None, report)


def warn_across_policies(policies: Sequence[Policy], report: Report) -> None:
    unconditional = [rule for policy in policies if not policy.when for rule in policy.rules]
    _warn_after_numeric_prefer(unconditional, report)


def warn_of_idle_queue_rules(
    policies: Sequence[Policy], queues: Sequence[Queue], report: Report
) -> None:
    rules = [rule for policy in policies for rule in policy.rules if rule.kind == "queue"]
    if queues and not rules:
        report.warn(
            queues[0].span,
            WarningCode.UNUSED_QUEUES,
            "the bundle has no `queue by`, so no pod is in any queue",
            "add a rule such as `queue by pod.namespace` to a policy",
        )
    if rules and not queues:
        report.warn(
            rules[0].span,
            WarningCode.NO_QUEUES,
            "the bundle declares no queue, so every pod that this rule gives one will wait",
            'declare each with `queue NAME { ... }`, or all at once with `queue "*" {}`',
        )


def warn_of_unknown_pools(
    policies: Sequence[Policy], pools: Collection[str], report: Report
) -> None:
    for expr in walk(*(rule.expr for policy in policies for rule in policy.rules)):
        for name in _compared_with_pool(expr):
            if isinstance(name, Constant) and (text := str(name.value)) not in pools:
                guess = did_you_mean(text, pools, in_quotes=True)
                advice = guess or "declare it with `pool NAME when ...`, in any file of the bundle"
                message = f"there is no pool named {quote(text)}, so no node is in it"
                report.warn(name.span, WarningCode.UNKNOWN_POOL, message, advice)


def _compared_with_pool(expr: Expr) -> Sequence[Expr]:
    match expr:
        case Apply("==" | "!=", (Field("node.pool"), other) | (other, Field("node.pool"))):
            return (other,)
        case Apply("in" | "not in", (Field("node.pool"), ListOf(items))):
            return items
    return ()


def unknown_metrics(policies: Sequence[Policy], queries: Collection[str]) -> list[Diagnostic]:
    """`queries` are the names that the config file gives."""
    report = Report()
    for expr in walk(*(rule.expr for policy in policies for rule in policy.rules)):
        match expr:
            case Field("node.metrics", Constant(str(name)) as key) if name not in queries:
                report.warn(
                    key.span,
                    WarningCode.UNKNOWN_METRIC,
                    f"the config file has no query named {quote(name)}, so it is always missing",
                    did_you_mean(name, queries) or "add a query of that name to the config file",
                )
    return report.warnings


def _warn_of_compared_priorities(rule: Rule, report: Report) -> None:
    for expr in walk(rule.expr):
        if isinstance(expr, Apply) and expr.name in _COMPARISONS and Reads.OTHER_POD in expr.reads:
            paths = {part.path for part in walk(expr) if isinstance(part, Field)}
            if {"p.priority", "pod.priority"} <= paths:
                report.warn(
                    expr.span,
                    WarningCode.COMPARES_PRIORITY,
                    "a filter that compares priorities spares no pod from eviction, and "
                    "preemption may evict the pods that it counts to make it pass",
                    "spare pods with `protect`, as in `protect pod.runtime < 10min`; "
                    "to keep this filter, end it with `wait`",
                )
                return


def _warn_after_numeric_prefer(rules: Sequence[Rule], report: Report) -> None:
    # Scores come after every `prefer`, wherever they are written.
    ranking = [rule for kind in ("prefer", "score") for rule in rules if rule.kind == kind]
    for rule, following in pairwise(ranking):
        if rule.kind == "prefer" and rule.expr.type in NUMERIC and not _is_tiered(rule.expr):
            report.warn(
                following.span,
                WarningCode.AFTER_NUMERIC_PREFER,
                f"this `{following.kind}` only breaks ties of the numeric `prefer` at "
                f"{place(rule.span)}, which rarely leaves any",
                "make that `prefer` a `score` with a weight, or a comparison",
            )


def _is_tiered(expr: Expr) -> bool:
    """`if a then 2 else 1` sorts nodes into a few tiers, so ties are its purpose."""
    if isinstance(expr, If):
        return _is_tiered(expr.then) and _is_tiered(expr.otherwise)
    if isinstance(expr, Lookup):
        return all(map(_is_tiered, expr.items))
    if isinstance(expr, Apply) and expr.name == "??":
        return all(map(_is_tiered, expr.arguments))
    if Reads.DEVICE in expr.reads:  # a cluster has few models
        return Reads.USAGE not in expr.reads
    return Reads.NODE not in expr.reads


def _inspect(expr: Expr, present: _Present, under: str | None, report: Report) -> None:
    _warn_of_literals(expr, report)
    match expr:
        case Field(path, type=Type.BOOL) if under and path.startswith("kube."):
            report.warn(
                expr.span,
                WarningCode.KUBE_EXEMPTION,
                f"`{path}` under `{under}` exempts no pod from it",
                "Kubernetes' own filters always apply; a policy can only narrow the choice",
            )
        case Apply("==", sides) if all(_can_be_missing(side, present) for side in sides):
            report.warn(
                expr.span,
                WarningCode.BOTH_MISSING,
                "both sides of this `==` can be missing, and then it is false",
                'give them a fallback, as in `(x ?? "none")`, or test one with `has(x)` first',
            )
        case Apply(("and" | "or") as name, (left, right)):
            under = "or" if name == "or" else under
            _inspect(left, present, under, report)
            _inspect(right, present | _shown_present(left, holds=name == "and"), under, report)
            return
        case If(condition, then, otherwise):
            _inspect(condition, present, under, report)
            _inspect(then, present | _shown_present(condition, holds=True), under, report)
            _inspect(otherwise, present | _shown_present(condition, holds=False), under, report)
            return
        case Apply("not"):
            under = "not"
    for child in children(expr):
        _inspect(child, present, under, report)


def _warn_of_literals(expr: Expr, report: Report) -> None:
    match expr:
        case Apply(name, (text,)) if name in _TIME_FORMS:
            for value, span in _literals(text):
                if value and _CONVERSIONS[name](value) is None:
                    message = f"`{name}` cannot read {quote(value)}, so its value is missing"
                    advice = f"write it as in {_TIME_FORMS[name]}"
                    report.warn(span, WarningCode.UNREADABLE_TIME, message, advice)
        case Apply("==" | "!=" | "in" | "not in", (left, right)):
            other = right if _is_status(left) else left if _is_status(right) else None
            fallbacks = {
                value for side in (left, right) if side is not other for value, _ in _literals(side)
            }
            for value, span in _literals(other):
                if value not in (*_STATUSES, *fallbacks):
                    message = f"no condition has the status {quote(value)}"
                    guess = did_you_mean(value, _STATUSES, in_quotes=True)
                    choices = f"choose from {either(map(quote, _STATUSES))}"
                    report.warn(span, WarningCode.UNKNOWN_STATUS, message, guess or choices)


def _is_status(expr: Expr) -> bool:
    if isinstance(expr, Apply) and expr.name == "??":
        return _is_status(expr.arguments[0])
    return isinstance(expr, Field) and expr.path == "node.conditions"


def _literals(expr: Expr | None) -> Iterator[tuple[str, Span]]:
    """The strings that it is, lists, or falls back on."""
    match expr:
        case Constant(str(value)):
            yield value, expr.span
        case ListOf(parts) | Apply("??", parts):
            for each in parts:
                yield from _literals(each)


def _shown_present(test: Expr, holds: bool) -> _Present:
    match test:
        case Apply("has", (Field() as field,)) if holds:
            return frozenset({_identity(field)})
        case Apply("not", (operand,)):
            return _shown_present(operand, not holds)
        case Apply(name, (left, right)) if name == ("and" if holds else "or"):
            return _shown_present(left, holds) | _shown_present(right, holds)
    return frozenset()


def _identity(field: Field) -> tuple[str, object]:
    return field.path, field.key.value if isinstance(field.key, Constant) else field.key


def _can_be_missing(expr: Expr, present: _Present) -> bool:
    match expr:
        case Expr(type=Type.BOOL):
            return False
        case Field(path):
            return FIELDS[path].optional and _identity(expr) not in present
        case Aggregate(over):
            return over == "domain" or expr.function != "sum"
        case Lookup(Constant(key), keys, items) if key in keys:
            return _can_be_missing(items[keys.index(key)], present)
        case Lookup() | Apply("domain"):
            return True
        case Apply("??", (value, fallback)):
            return _can_be_missing(value, present) and _can_be_missing(fallback, present)
        case Apply(name, (Constant(str(text)),)) if name in _CONVERSIONS:
            return _CONVERSIONS[name](text) is None
        case Apply(name) if name in _CONVERSIONS:
            return True
        case Apply("/" | "%", (_, divisor)) if not (
            isinstance(divisor, Constant) and divisor.value
        ):
            return True
    return any(_can_be_missing(child, present) for child in children(expr))
