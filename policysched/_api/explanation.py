"""`explain`. Its JSON follows schema/explain.schema.json."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from policysched._api import arguments
from policysched._api.cluster import Cluster, Json, simulated
from policysched._api.documents import (
    amounts_json,
    declaration_json,
    devices_json,
    hold_json,
    place_json,
    placement_json,
    record_json,
    victim_json,
)
from policysched._api.policy import Policy, bundle_of
from policysched._api.simulation import PodOutcome, pod_outcome

if TYPE_CHECKING:
    from policysched._engine import Engine
    from policysched._explain import (
        Eviction,
        Explainer,
        Explanation,
        Filtering,
        QueueStanding,
        Ranking,
    )
    from policysched._language import Rule
    from policysched._model import NodeTable, Pod


class ExplainResult:
    """What would become of each pod that was named, if it were the next to be tried.

    A workload can have thousands of pods and each explanation covers every node, so they are
    worked out when they are asked for, one at a time.
    """

    def __init__(self, explainer: Explainer, nodes: NodeTable, named: list[list[Pod]]) -> None:
        self._explainer = explainer
        self._nodes = nodes
        self._named = named  # the pods of each name
        self._pods = list({pod.uid: pod for pods in named for pod in pods}.values())

    @classmethod
    def _of(cls, engine: Engine, named: list[list[Pod]]) -> ExplainResult:
        from policysched._explain import Explainer

        return cls(Explainer(engine), engine.cluster.nodes, named)

    @cached_property
    def pods(self) -> tuple[PodOutcome, ...]:
        explanations = map(self._explainer.explain, self._pods)
        return tuple(pod_outcome(each, each.standing) for each in explanations)

    def to_dict(self) -> Json:
        """What `policysched explain --format json` prints."""
        return {"pods": list(self._pods_as_json())}

    def __repr__(self) -> str:
        if len(self._pods) != 1:
            return f"<ExplainResult pods={len(self._pods)}>"
        [pod] = self.pods
        verdict = f"node={pod.node}" if pod.node else f"reason={pod.reason}"
        return f"<ExplainResult {pod.namespace}/{pod.name} {verdict}>"

    def _pods_as_json(self) -> Iterator[Json]:
        return (_pod_json(self._explainer.explain(pod), self._nodes) for pod in self._pods)

    def _samples(self) -> Iterator[tuple[Explanation, int]]:
        """A few pods of each name, each with the number of others that it is shown for."""
        from policysched._explain import samples

        for pods in self._named:
            yield from ((self._explainer.explain(pod), others) for pod, others in samples(pods))


def explain(
    cluster: Cluster,
    name: str,
    /,
    *more_names: str,
    policy: Policy | None = None,
    namespace: str | None = None,
    scheduler_names: str | Iterable[str] = (),
    node_selector: str = "",
    gpu_drivers: str | Iterable[str] = (),
) -> ExplainResult:
    """Say why pods wait, or why they get the nodes that they get, as `policysched explain` does.

    A name is `NAME` or `NAMESPACE/NAME`, of a pod, a workload or a gang. `namespace` is that of
    bare names. `scheduler_names` and `node_selector` limit the pods and the nodes as they do for
    `run`.
    """
    from policysched._explain import find_pods

    engine = engine_to_explain(cluster, policy, scheduler_names, node_selector, gpu_drivers)
    named = [
        find_pods(engine, each, namespace, cluster._default_namespace)
        for each in dict.fromkeys([name, *more_names])
    ]
    return ExplainResult._of(engine, named)


def engine_to_explain(
    cluster: Cluster,
    policy: Policy | None,
    scheduler_names: str | Iterable[str],
    node_selector: str,
    gpu_drivers: str | Iterable[str],
) -> Engine:
    settings = arguments.settings(scheduler_names, node_selector, gpu_drivers)
    return simulated(cluster, bundle_of(policy), settings).engine


def _pod_json(found: Explanation, nodes: NodeTable) -> Json:
    stop = found.obstacle
    gang = {
        "name": found.gang.name,
        "size": found.gang.size,
        "minAvailable": found.gang.min_available,
        "placements": [*map(placement_json, found.together)],
    }
    preemption = {
        "placements": [*map(placement_json, found.nominees)],
        "victims": [*map(placement_json, found.victims)],
    }
    about_queues = {}
    if eviction := found.eviction:
        preemption["victims"] = _victims(eviction)
        about_queues = {
            "queue": found.queue and _queue(found.queue),
            "protectedBy": found.protected_by and _rule(found.protected_by),
            "protected": _protected(eviction),
        }
    return {
        "namespace": found.pod.namespace,
        "name": found.pod.name,
        "node": found.node,
        **devices_json(found.devices),
        "boundTo": found.pod.node_name or None,
        "reason": found.reason,
        "message": found.message,
        **_filtering(found.filtering),
        "ifDropped": [{"rule": rule, "nodes": count} for rule, count in found.if_dropped.items()],
        "preemption": preemption if found.nominees else None,
        "gang": gang if found.gang.name else None,
        "obstacle": stop
        and {"seated": stop.placed, "member": stop.member.name, **_filtering(stop.filtering)},
        "ranking": _ranking(found.ranking) if found.ranking and found.node else None,
        **about_queues,
        **_standing_in_line(found),
        "nodes": _nodes(found, nodes),
    }


def _standing_in_line(found: Explanation) -> Json:
    from policysched._explain import Record

    record, place = Record.of(found.pod), found.place
    keys = {
        "record": record.is_telling and record_json(record) | {"editable": [*record.editable]},
        "discrepancy": found.discrepancy,
        "position": place and place.overall,
        "hold": found.hold and hold_json(found.hold),
        "keptOutBy": found.kept_out_by and hold_json(found.kept_out_by),
    }
    return {key: value for key, value in keys.items() if value}


def _queue(queue: QueueStanding) -> Json:
    return {
        "name": queue.name,
        "borrowing": queue.borrowing,
        "mayReclaim": queue.may_reclaim,
        **declaration_json(queue.spec, queue.span),
        "requested": amounts_json(queue.requested),
        "jobRequests": amounts_json(queue.asked),
    }


def _victims(eviction: Eviction) -> list[Json]:
    return [
        victim_json(victim) | {"evict": [_rule(rule) | {"value": value} for rule, value in values]}
        for victim, values in eviction.victims
    ]


def _protected(eviction: Eviction) -> Json:
    pods = [placement_json(assigned) | _rule(rule) for assigned, rule in eviction.protected]
    return {"count": eviction.protected_count, "pods": pods}


def _rule(rule: Rule) -> Json:
    return {"rule": rule.name, **place_json(rule.span)}


def _filtering(filtering: Filtering) -> Json:
    return {
        "filters": [
            {
                "rule": step.rule,
                **place_json(None if step.builtin else step.span),
                "passes": step.passes,
                "left": step.left,
            }
            for step in filtering.steps
        ],
        "within": filtering.domain or None,
        "refusals": [cause._asdict() for cause in filtering.refusals],
        "nearestMisses": [
            {"node": miss.node, "causes": [cause._asdict() for cause in miss.causes]}
            for miss in filtering.misses
        ],
    }


def _ranking(ranking: Ranking) -> Json:
    criteria = [
        {
            "kind": each.kind,
            "rule": each.rule,
            **place_json(each.span),
            "weight": each.weight,
            "values": each.values,
            "points": each.points,
        }
        for each in ranking.criteria
    ]
    return {"nodes": ranking.nodes, "decidedBy": ranking.decided_by, "criteria": criteria}


def _nodes(found: Explanation, nodes: NodeTable) -> list[Json]:
    import numpy as np

    rejected_by: list[list[str]] = [[] for _ in range(nodes.size)]
    for step in found.filtering.steps:
        for row in np.flatnonzero(step.rejects).tolist():
            rejected_by[row].append(step.rule)
    unranked = np.full(nodes.size, np.nan)
    scores = found.ranking.scores if found.ranking else unranked
    kube_scores = found.ranking.kube_scores if found.ranking else unranked
    return [
        {
            "name": nodes.names[row],
            "feasible": not rejected_by[row],
            "rejectedBy": rejected_by[row],
            "score": None if math.isnan(scores[row]) else float(scores[row]),
            "kubeScore": None if math.isnan(kube_scores[row]) else int(kube_scores[row]),
        }
        for row in sorted(np.flatnonzero(nodes.present).tolist(), key=nodes.names.__getitem__)
    ]
