"""What each filter does to the nodes for one pod, and which nodes come nearest to passing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policysched._compiler import PolicyFilter, Scope
from policysched._engine import Domain, PendingPod, WhatIf
from policysched._explain.devices import refused_devices
from policysched._explain.values import ValueDescriber
from policysched._language import Span
from policysched._model import Floats, Mask, split_pool
from policysched._plugins import Attempt, QueueLimit, limits_on, passing

WITHIN = "gang within"
_NODE_SELECTOR = "--node-selector"
_CLOSED = "other preemptors"
_MOST_MISSES = 4
_MOST_KINDS_OF_MISS = 3


class Cause(NamedTuple):
    rule: str
    detail: str


class Miss(NamedTuple):
    node: str
    causes: list[Cause]


@dataclass(frozen=True, slots=True)
class Step:
    rule: str
    span: Span | None
    builtin: bool
    rejects: Mask
    passes: int  # by itself
    left: int  # after it and those before it


@dataclass(frozen=True, slots=True)
class Filtering:
    node_count: int
    domain: str  # the label and value that `gang within` stands for here
    steps: list[Step]
    feasible: Mask
    refusals: list[Cause]  # of the pod itself, whatever the node
    misses: list[Miss]  # the nearest first

    def sole_obstacles(self) -> dict[str, int]:
        """The rules that alone keep the pod off some nodes, and off how many."""
        alone = np.sum([step.rejects for step in self.steps], axis=0) == 1
        counts = {step.rule: int((step.rejects & alone).sum()) for step in self.steps}
        return {rule: count for rule, count in counts.items() if count}


def why_filtered(rule: PolicyFilter, describer: ValueDescriber, attempt: Attempt, row: int) -> str:
    if rule.builtin:
        return _why_refused(rule, attempt, row)
    detail = refused_devices(rule, describer, attempt, row)
    detail = detail or describer.why_not(rule.rule.expr, Scope(attempt), row)
    reason = describer.reason(rule.rule, Scope(attempt))
    return f"{reason}: {detail}" if reason else detail


def _why_refused(rule: PolicyFilter, attempt: Attempt, row: int) -> str:
    node = attempt.nodes.items[row]
    assert node is not None
    failed = {
        test.reason.removeprefix("node(s) "): None
        for test in rule.verdicts(attempt)
        if not np.broadcast_to(test.passes, attempt.nodes.size)[row]
    }
    return "; and ".join(list(rule.plugin.describe(attempt, node, row)) or failed)


class FilterTrace:
    """`by_pool` has the pod as it would stand in some pools each, to judge their nodes by."""

    def __init__(
        self,
        what_if: WhatIf,
        describer: ValueDescriber,
        pending: PendingPod,
        domain: Domain,
        by_pool: Sequence[PendingPod] = (),
    ) -> None:
        self._what_if = what_if
        self._describer = describer
        self._pending = pending
        self._domain = domain
        self._nodes = what_if.nodes
        self._attempt = pending.attempt(what_if.view)
        pools = self._attempt.cluster.pools
        self._variants = [(pools.nodes_in(e.standing.pools or ()), e) for e in by_pool] or [
            (self._nodes.present, pending)
        ]

    def run(self) -> Filtering:
        what_if, present = self._what_if, self._nodes.present
        candidates, left = what_if.candidates(), present.copy()
        steps: list[Step] = []

        def add(name: str, rule: PolicyFilter | None, passes: Mask, among: Mask) -> None:
            left[~passes] = False
            span, builtin = (rule.rule.span, rule.builtin) if rule else (None, False)
            if rule and rule.plugin.is_queue_limit:
                span, builtin = self._declaration_behind(rule), False
            steps.append(
                Step(name, span, builtin, among & ~passes, int(passes.sum()), int(left.sum()))
            )

        if (candidates != present).any():
            add(_NODE_SELECTOR, None, candidates, present)
        if self._domain.description:
            add(WITHIN, None, self._domain.nodes & present, present)
        if (still_open := what_if.open_to(self._pending)) is not None:
            add(_CLOSED, None, still_open & present, present)
        refusals: list[Cause] = []
        by_node: list[tuple[Step, PolicyFilter | None]] = [(step, None) for step in steps]
        for rule in dict.fromkeys(e for _, each in self._variants for e in each.rules.filters):
            add(rule.name, rule, self._passes(rule), candidates)
            if (refusal := self._refusal(rule)) is None:
                by_node.append((steps[-1], rule))
            else:
                refusals.append(Cause(rule.name, refusal))
        misses = [] if refusals or left.any() else self._misses(by_node)
        return Filtering(self._nodes.count, self._domain.description, steps, left, refusals, misses)

    def _passes(self, rule: PolicyFilter) -> Mask:
        passes = np.zeros(self._nodes.size, np.bool_)
        for nodes, each in self._variants:
            applying = [rule] if rule in each.rules.filters else []
            passes |= nodes & self._what_if.feasible(each, filters=applying)
        return passes

    def _declaration_behind(self, rule: PolicyFilter) -> Span | None:
        """For a limit: the nearest that the job would pass, or else that of its own queue."""
        own, asked = self._pending.standing.queue, self._pending.amounts
        if own is None or not isinstance(rule.plugin, QueueLimit):
            return None
        caps = limits_on(self._attempt)
        passed = (e.queue for e in caps if e.held + asked[split_pool(e.resource)[0]] > e.most)
        return self._what_if.declaration_of(next(passed, own))

    def _refusal(self, rule: PolicyFilter) -> str | None:
        """Set if the rule refuses the pod itself, in whichever pool."""
        refusals = [self._refusal_of(each, rule) for _, each in self._variants]
        return None if None in refusals else refusals[0]

    def _refusal_of(self, pending: PendingPod, rule: PolicyFilter) -> str | None:
        attempt = pending.attempt(self._what_if.view)
        for test in rule.verdicts(attempt) if rule in pending.rules.filters else ():
            if test.passes is False:
                return (
                    test.reason if rule.builtin else why_filtered(rule, self._describer, attempt, 0)
                )
        return None

    def _misses(self, steps: list[tuple[Step, PolicyFilter | None]]) -> list[Miss]:
        """Picks the nearest node for each of a few sets of failed rules, for variety."""
        rows = np.flatnonzero(self._what_if.candidates())
        steps = [(step, rule) for step, rule in steps if step.rejects[rows].any()]
        if not steps:
            return []
        rejects = np.array([step.rejects[rows] for step, _ in steps])
        distance = (rejects * [self._distance(rule)[rows] for _, rule in steps]).sum(axis=0)
        failures = rejects.sum(axis=0)
        order = np.lexsort((self._nodes.name_ranks()[rows], distance, failures))
        _, firsts = np.unique(rejects[:, order], axis=1, return_index=True)
        varied = [at for at in sorted(firsts.tolist()) if failures[order[at]] == failures.min()]
        chosen = dict.fromkeys([*varied[:_MOST_KINDS_OF_MISS], *range(_MOST_MISSES)])
        places = sorted(at for at in list(chosen)[:_MOST_MISSES] if at < len(rows))
        return [
            Miss(
                self._nodes.names[row],
                [Cause(s.rule, self._detail(s, rule, row)) for s, rule in steps if s.rejects[row]],
            )
            for row in rows[order[places]].tolist()
        ]

    def _distance(self, rule: PolicyFilter | None) -> Floats:
        if rule is None or rule.plugin.filters_devices:
            return np.ones(self._nodes.size)
        if rule.builtin:
            return rule.plugin.distance(self._attempt)
        return self._describer.distance(rule.rule.expr, Scope(self._attempt))

    def _detail(self, step: Step, rule: PolicyFilter | None, row: int) -> str:
        if step.rule == _CLOSED:
            return "it is being cleared for a preemptor whose filters read the node's pods"
        if rule is None:
            return f"it is not within {self._domain.description}"
        pending = next(each for nodes, each in self._variants if nodes[row])
        attempt = pending.attempt(self._what_if.view)
        if not passing(attempt, [rule])[row]:
            return why_filtered(rule, self._describer, attempt, row)
        attempt = attempt.seeing(self._what_if.with_nominees(pending))
        detail = why_filtered(rule, self._describer, attempt, row)
        return f"{detail}, counting the pods nominated to it"
