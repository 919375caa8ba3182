"""Which rules the tests depend on: a rule is covered if some case fails once it is taken out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from policysched._compiler import Bundle, compile_checked
from policysched._language import (
    CheckedBundle,
    Constant,
    GangRule,
    Policy,
    Queue,
    Reads,
    Rule,
    Span,
    Type,
)
from policysched._policytest.exports import compile_with_exports
from policysched._policytest.runner import Case


@dataclass(slots=True)
class RuleCoverage:
    name: str
    file: str
    line: int
    covered: bool = False


class Coverage:
    def __init__(self) -> None:
        self._rules: dict[tuple[Path, int, int, str], RuleCoverage] = {}
        self._files: set[Path] = set()

    def rules(self) -> list[RuleCoverage]:
        return [self._rules[key] for key in sorted(self._rules)]

    def measure(self, bundle: Bundle, passing: Sequence[Case]) -> None:
        for name, span, left in _reductions(bundle.checked):
            key = (Path(span.file).resolve(), span.line, span.column, name)
            self._files.add(key[0])
            found = self._rules.setdefault(key, RuleCoverage(name, span.file, span.line))
            if passing and not found.covered:
                reduced = compile_checked(left, bundle.sources)
                found.covered = not all(case.passes(reduced) for case in passing)

    def include(self, policy_file: Path) -> None:
        """Counts the rules of a file even if no test names it."""
        if policy_file.resolve() not in self._files:
            self.measure(compile_with_exports([str(policy_file)], policy_file.parent), ())


def _reductions(bundle: CheckedBundle) -> Iterator[tuple[str, Span, CheckedBundle]]:
    """The name and place of each rule or setting, and what is left of the bundle without it."""
    for name, rule in _named_rules(bundle.policies):
        policies = tuple(_without(rule, policy) for policy in bundle.policies)
        yield name, rule.span, replace(bundle, policies=policies)
    for queue in bundle.queues:
        others = tuple(each for each in bundle.queues if each is not queue)
        settings = dict(_without_each_setting(queue))
        for setting, lesser in settings.items():
            name = f"the {setting} of queue {queue.name}"
            yield name, queue.span, replace(bundle, queues=(*others, lesser))
        if not settings and all(each.parent != queue.name for each in others):
            yield f"queue {queue.name}", queue.span, replace(bundle, queues=others)
    for pool in bundle.pools:  # amounts may name it, so it stays and takes no node
        never = Constant(False, type=Type.BOOL, reads=Reads.NOTHING, span=pool.span)
        pools = tuple(replace(each, when=never) if each is pool else each for each in bundle.pools)
        yield f"pool {pool.name}", pool.span, replace(bundle, pools=pools)
    if bundle.reclaim:
        yield "reclaim fairShare", bundle.reclaim, replace(bundle, reclaim=None)


def _without_each_setting(queue: Queue) -> Iterator[tuple[str, Queue]]:
    """A test's clock stands still, so none can depend on `halfLife`."""
    if queue.guarantee:
        yield "guarantee", replace(queue, guarantee={}, keep={})
    if queue.keep:
        yield "keep", replace(queue, keep={})
    if queue.limit:
        yield "limit", replace(queue, limit={})
    if queue.parent is not None:
        yield "parent", replace(queue, parent=None)
    if queue.priority:
        yield "priority", replace(queue, priority=None)
    if queue.weight not in (None, 1):
        yield "weight", replace(queue, weight=None)


def _named_rules(policies: Sequence[Policy]) -> Iterator[tuple[str, Rule | GangRule]]:
    for policy in policies:
        yield from ((rule.name, rule) for rule in policy.rules)
        for word in ("gang", "subgroup", "role"):
            rules = (each for each in policy.gangs if each.kind == word)
            yield from ((f"{policy.name}/{word}#{n}", rule) for n, rule in enumerate(rules, 1))


def _without(rule: Rule | GangRule, policy: Policy) -> Policy:
    return replace(
        policy,
        rules=tuple(each for each in policy.rules if each is not rule),
        gangs=tuple(each for each in policy.gangs if each is not rule),
    )
