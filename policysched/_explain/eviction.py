"""A pod's standing in its queue, and who would be evicted for it or is protected from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from policysched._compiler import Bundle
from policysched._engine import (
    Place,
    PoolStanding,
    Trial,
    Victim,
    WhatIf,
    may_reclaim,
    standings_by_pool,
    victims_of,
)
from policysched._language import Rule, Span, Type
from policysched._model import AssignedPod, ClusterReader, QueueSpec, Standing, in_pool
from policysched._plugins import show_amount

_MOST_PROTECTED = 20


class Level(NamedTuple):
    """A pod's queue, or one above it."""

    name: str
    spec: QueueSpec | None
    span: Span | None
    requested: Mapping[str, int]  # in and beneath it, without this pod


@dataclass(frozen=True, slots=True)
class QueueStanding:
    """Amounts are in the model's units, such as millicores."""

    levels: Sequence[Level]  # its own queue first
    standing: Standing
    may_reclaim: bool
    by_pool: Sequence[PoolStanding]  # of a pod that waits
    asked: Mapping[str, int]  # by the pod's whole job


class RankedVictim(NamedTuple):
    victim: Victim
    values: list[tuple[Rule, str]]  # of each `evict` rule that gives it one


class Protected(NamedTuple):
    assigned: AssignedPod
    rule: Rule


@dataclass(frozen=True, slots=True)
class Eviction:
    victims: list[RankedVictim]
    protected: list[Protected]  # the first few of those that it could otherwise evict
    protected_count: int


class EvictionExplainer:
    def __init__(self, bundle: Bundle, cluster: ClusterReader, what_if: WhatIf) -> None:
        self._cluster = cluster
        self._what_if = what_if
        rules = [rule for each in bundle.policies for rule in each.policy.rules]
        self._evict_rules = [rule for rule in rules if rule.kind == "evict"]
        self.applies = any(
            rule.kind in ("queue", "protect", "evict", "movable", "expel") for rule in rules
        )

    def standing(self, trial: Trial, running: AssignedPod | None) -> QueueStanding | None:
        """A pod that runs has the standing that it runs with."""
        standing = (running or trial.own).standing
        if standing.queue is None:
            return None
        return QueueStanding(
            levels=list(map(self._level, self._cluster.queues.tree.path(standing.queue))),
            standing=standing,
            may_reclaim=running is None and may_reclaim(trial.members),
            by_pool=() if running else standings_by_pool(trial.members, self._cluster.pools),
            asked=trial.own.amounts,
        )

    def _level(self, name: str) -> Level:
        queues = self._cluster.queues
        held = queues.holdings(name)
        pooled = (in_pool(e, pool) for e in queues.pooled for pool in self._cluster.pools.names)
        requested = {each: held.get(each, 0) for each in (*queues.resources, *pooled)}
        return Level(name, queues.spec(name), self._what_if.declaration_of(name), requested)

    def eviction(self, trial: Trial) -> Eviction:
        what_if = self._what_if
        if isinstance(trial.outcome, Place):
            return Eviction([], [], 0)
        victims = victims_of(trial.outcome, what_if.nodes.names)
        values = what_if.eviction_values([each.assigned for each in victims])
        protected = sorted(what_if.protected_from(trial), key=lambda each: each.pod.full_name)
        return Eviction(
            [self._ranked(*pair) for pair in zip(victims, values, strict=True)],
            [
                Protected(each, rule)
                for each in protected[:_MOST_PROTECTED]
                if (rule := what_if.protector_of(each, trial.own))
            ],
            len(protected),
        )

    def _ranked(self, victim: Victim, values: list[float]) -> RankedVictim:
        shown = [
            (rule, _show(value, rule.expr.type))
            for rule, value in zip(self._evict_rules, values, strict=True)
            if not math.isnan(value)
        ]
        return RankedVictim(victim, shown)


def _show(value: float, of: Type) -> str:
    return str(bool(value)).lower() if of is Type.BOOL else show_amount(value, of, 2)
