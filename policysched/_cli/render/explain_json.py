"""Explanations as JSON, to schema/explain.schema.json."""

import json
import math
from collections.abc import Iterable

import numpy as np

from policysched._engine import Placement
from policysched._explain import Explanation, Filtering, Ranking
from policysched._language import Span
from policysched._model import NodeTable

Json = dict[str, object]


def print_json(explanations: Iterable[Explanation], nodes: NodeTable) -> None:
    """One pod a line, each printed as it is ready, since every pod lists every node."""
    print('{"pods": [', end="")
    for index, each in enumerate(explanations):
        print("," * bool(index), json.dumps(_pod(each, nodes)), sep="\n", end="")
    print("\n]}")


def placement(each: Placement) -> Json:
    return {"namespace": each.pod.namespace, "name": each.pod.name, "node": each.node}


def _pod(found: Explanation, nodes: NodeTable) -> Json:
    stop = found.obstacle
    gang = {
        "name": found.gang.name,
        "size": found.gang.size,
        "minAvailable": found.gang.min_available,
        "placements": [*map(placement, found.together)],
    }
    preemption = {
        "placements": [*map(placement, found.nominees)],
        "victims": [*map(placement, found.victims)],
    }
    return {
        "namespace": found.pod.namespace,
        "name": found.pod.name,
        "node": found.node,
        "boundTo": found.pod.node_name or None,
        "reason": found.reason,
        "message": found.message,
        **_filtering(found.filtering),
        "ifDropped": [{"rule": rule, "nodes": count} for rule, count in found.if_dropped.items()],
        "preemption": preemption if found.nominees else None,
        "gang": gang if found.gang.name else None,
        "obstacle": stop
        and {"seated": stop.seated, "member": stop.member.name, **_filtering(stop.filtering)},
        "ranking": _ranking(found.ranking) if found.ranking and found.node else None,
        "nodes": _nodes(found, nodes),
    }


def _filtering(filtering: Filtering) -> Json:
    return {
        "filters": [
            {
                "rule": step.rule,
                **_place(None if step.builtin else step.span),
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
            **_place(each.span),
            "weight": each.weight,
            "values": each.values,
            "points": each.points,
        }
        for each in ranking.criteria
    ]
    return {"nodes": ranking.nodes, "decidedBy": ranking.decided_by, "criteria": criteria}


def _nodes(found: Explanation, nodes: NodeTable) -> list[Json]:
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


def _place(span: Span | None) -> Json:
    return {"file": span and span.file, "line": span and span.line}
