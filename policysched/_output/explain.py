"""The output of `explain`."""

import math
from typing import Literal, Self

import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from policysched import _engine, _explain, _language
from policysched._model import NodeTable, instant
from policysched._output.base import Output
from policysched._output.parts import (
    Amounts,
    Cover,
    Device,
    Hold,
    Placement,
    PoolStanding,
    QueueSettings,
    Refusal,
    Victim,
    amounts,
    devices,
    settings,
    source,
)


class Record(Output):
    namespace: str
    name: str
    state: Literal["untried", "waiting", "placed", "evicted"]
    since: str | None
    node: str | None
    reason: str | None
    message: str | None
    bundle: str | None
    decided_by: str | None
    runner_up: str | None
    editable: list[str]

    @classmethod
    def of(cls, record: _explain.Record) -> Self:
        return cls(
            namespace=record.namespace,
            name=record.name,
            state=record.state,
            since=None if record.since is None else instant(record.since),
            node=record.node,
            reason=record.reason,
            message=record.message,
            bundle=record.bundle,
            decided_by=record.choice.by if record.choice else None,
            runner_up=record.choice.runner_up if record.choice else None,
            editable=list(record.editable),
        )


class Filter(Output):
    rule: str
    file: str | None
    line: int | None
    passes: int
    left: int


class Miss(Output):
    node: str
    causes: list[Refusal]


class Obstacle(Output):
    seated: int
    member: str
    filters: list[Filter]
    within: str | None
    refusals: list[Refusal]
    nearest_misses: list[Miss]


class IfDropped(Output):
    rule: str
    nodes: int | None


class Rule(Output):
    rule: str
    file: str
    line: int


class RuleValue(Rule):
    value: str


class Movable(Rule):
    hindrance: str | None


class BrokenGang(Output):
    missing: int
    state: _engine.BreakState
    repair_ends: str | None

    @classmethod
    def of(cls, gang: _engine.BrokenGang) -> Self:
        ends = gang.repair_ends
        return cls(gang.missing, gang.state, None if ends is None else instant(ends))


class RankedVictim(Victim):
    evict: list[RuleValue]


class Preemption(Output):
    placements: list[Placement]
    victims: list[Placement] | list[RankedVictim]


class Gang(Output):
    name: str
    size: int
    min_available: int
    placements: list[Placement]


class Criterion(Output):
    kind: str
    rule: str
    file: str | None
    line: int | None
    weight: float
    values: list[str] | None
    points: list[float | None]


class Ranking(Output):
    nodes: list[str]
    decided_by: str | None
    criteria: list[Criterion]

    @classmethod
    def of(cls, ranking: _explain.Ranking) -> Self:
        criteria = [
            Criterion(e.kind, e.rule, *source(e.span), e.weight, e.values, e.points)
            for e in ranking.criteria
        ]
        return cls(ranking.nodes, ranking.decided_by, criteria)


class Level(QueueSettings):
    name: str
    requested: Amounts

    @classmethod
    def of(cls, level: _explain.Level) -> Self:
        return cls(level.name, amounts(level.requested), **settings(level.spec, level.span))


class Queue(QueueSettings):
    name: str
    borrowing: bool
    cover: Cover | None
    may_reclaim: bool
    by_pool: list[PoolStanding] | UnsetType
    requested: Amounts
    job_requests: Amounts
    ancestors: list[Level]

    @classmethod
    def of(cls, queue: _explain.QueueStanding) -> Self:
        own, *ancestors = queue.levels
        return cls(
            borrowing=bool(queue.standing.borrowing),
            cover=Cover.of(queue.standing),
            may_reclaim=queue.may_reclaim,
            by_pool=list(map(PoolStanding.of, queue.by_pool)) or UNSET,
            job_requests=amounts(queue.asked),
            ancestors=list(map(Level.of, ancestors)),
            **asdict(Level.of(own)),
        )


class ProtectedPod(Placement):
    rule: str
    file: str
    line: int


class Protected(Output):
    count: int
    pods: list[ProtectedPod]

    @classmethod
    def of(cls, eviction: _explain.Eviction) -> Self:
        pods = [
            ProtectedPod(each.pod.namespace, each.pod.name, each.node, *_rule(rule))
            for each, rule in eviction.protected
        ]
        return cls(eviction.protected_count, pods)


class Node(Output):
    name: str
    feasible: bool
    rejected_by: list[str]
    score: float | None
    kube_score: int | None


class PodOutput(Output):
    namespace: str
    name: str
    node: str | None
    pool: str | UnsetType
    devices: list[Device] | UnsetType
    bound_to: str | None
    reason: str | None
    message: str | None
    filters: list[Filter]
    within: str | None
    refusals: list[Refusal]
    nearest_misses: list[Miss]
    if_dropped: list[IfDropped]
    preemption: Preemption | None
    gang: Gang | None
    obstacle: Obstacle | None
    ranking: Ranking | None
    # These three are set if the bundle has queues or rules about eviction.
    queue: Queue | UnsetType | None
    protected_by: Rule | UnsetType | None
    protected: Protected | UnsetType
    movable: Movable | UnsetType
    due: _engine.DuePod | UnsetType
    broken_gang: BrokenGang | UnsetType
    record: Record | UnsetType
    discrepancy: str | UnsetType
    position: int | UnsetType
    hold: Hold | UnsetType
    kept_out_by: Hold | UnsetType
    nodes: list[Node]

    @classmethod
    def of(cls, found: _explain.Explanation, nodes: NodeTable) -> Self:
        filtering, eviction, record = found.filtering, found.eviction, _explain.Record.of(found.pod)
        queue = Queue.of(found.queue) if found.queue else None
        movable = found.movable
        protected_by = Rule(*_rule(found.protected_by)) if found.protected_by else None
        return cls(
            namespace=found.pod.namespace,
            name=found.pod.name,
            node=found.node,
            pool=found.pool or UNSET,
            devices=devices(found.devices),
            bound_to=found.pod.node_name or None,
            reason=found.reason,
            message=found.message,
            filters=_filters(filtering),
            within=filtering.domain or None,
            refusals=[Refusal(*each) for each in filtering.refusals],
            nearest_misses=_misses(filtering),
            if_dropped=[IfDropped(*each) for each in found.if_dropped.items()],
            preemption=_preemption(found),
            gang=_gang(found),
            obstacle=_obstacle(found),
            ranking=Ranking.of(found.ranking) if found.ranking and found.node else None,
            queue=queue if eviction else UNSET,
            protected_by=protected_by if eviction else UNSET,
            protected=Protected.of(eviction) if eviction else UNSET,
            movable=Movable(*_rule(movable.rule), movable.hindrance) if movable else UNSET,
            due=found.due or UNSET,
            broken_gang=BrokenGang.of(found.broken) if found.broken else UNSET,
            record=Record.of(record) if record.is_telling else UNSET,
            discrepancy=found.discrepancy or UNSET,
            position=found.place.overall if found.place else UNSET,
            hold=Hold.of(found.hold) if found.hold else UNSET,
            kept_out_by=Hold.of(found.kept_out_by) if found.kept_out_by else UNSET,
            nodes=_nodes(found, nodes),
        )


class ExplainOutput(Output):
    pods: list[PodOutput]
    records: list[Record] | UnsetType = UNSET  # only the command reads these, from a live cluster


def _rule(rule: _language.Rule) -> tuple[str, str, int]:
    return rule.name, rule.span.file, rule.span.line


def _filters(filtering: _explain.Filtering) -> list[Filter]:
    return [
        Filter(step.rule, *source(None if step.builtin else step.span), step.passes, step.left)
        for step in filtering.steps
    ]


def _misses(filtering: _explain.Filtering) -> list[Miss]:
    return [Miss(node, [Refusal(*each) for each in causes]) for node, causes in filtering.misses]


def _preemption(found: _explain.Explanation) -> Preemption | None:
    if not found.nominees:
        return None
    placements = list(map(Placement.of, found.nominees))
    if not found.eviction:
        return Preemption(placements, [Placement.of(each.assigned) for each in found.victims])
    ranked = [
        RankedVictim(
            **asdict(Victim.of(victim)),
            evict=[RuleValue(*_rule(rule), value) for rule, value in values],
        )
        for victim, values in found.eviction.victims
    ]
    return Preemption(placements, ranked)


def _gang(found: _explain.Explanation) -> Gang | None:
    gang, placements = found.gang, list(map(Placement.of, found.together))
    return Gang(gang.name, gang.size, gang.min_available, placements) if gang.name else None


def _obstacle(found: _explain.Explanation) -> Obstacle | None:
    if (stop := found.obstacle) is None:
        return None
    return Obstacle(
        seated=stop.placed,
        member=stop.member.name,
        filters=_filters(stop.filtering),
        within=stop.filtering.domain or None,
        refusals=[Refusal(*each) for each in stop.filtering.refusals],
        nearest_misses=_misses(stop.filtering),
    )


def _nodes(found: _explain.Explanation, nodes: NodeTable) -> list[Node]:
    rejected_by: list[list[str]] = [[] for _ in range(nodes.size)]
    for step in found.filtering.steps:
        for row in np.flatnonzero(step.rejects).tolist():
            rejected_by[row].append(step.rule)
    unranked = np.full(nodes.size, np.nan)
    scores = found.ranking.scores if found.ranking else unranked
    kube_scores = found.ranking.kube_scores if found.ranking else unranked
    return [
        Node(
            name=nodes.names[row],
            feasible=not rejected_by[row],
            rejected_by=rejected_by[row],
            score=None if math.isnan(scores[row]) else float(scores[row]),
            kube_score=None if math.isnan(kube_scores[row]) else int(kube_scores[row]),
        )
        for row in sorted(np.flatnonzero(nodes.present).tolist(), key=nodes.names.__getitem__)
    ]
