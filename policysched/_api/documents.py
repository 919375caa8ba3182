"""The parts that several commands' JSON documents share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from policysched._api.cluster import Json

if TYPE_CHECKING:
    from policysched._engine import HeldRoom, Placement, Victim
    from policysched._explain import Record
    from policysched._language import Span
    from policysched._model import AssignedPod, QueueSpec, Result, Standing


def hold_json(hold: HeldRoom) -> Json:
    from policysched._model import instant

    start = None if hold.latest_start is None else instant(hold.latest_start)
    return {
        "gang": hold.holder.name,
        "isGang": hold.holder.is_gang,
        "nodes": list(hold.nodes),
        "latestStart": start,
    }


def record_json(record: Record) -> Json:
    from policysched._model import instant

    return {
        "namespace": record.namespace,
        "name": record.name,
        "state": record.state,
        "since": None if record.since is None else instant(record.since),
        "node": record.node,
        "reason": record.reason,
        "message": record.message,
        "bundle": record.bundle,
        "decidedBy": record.choice and record.choice.by,
        "runnerUp": record.choice and record.choice.runner_up,
    }


def placement_json(placement: Placement | AssignedPod) -> Json:
    pod = placement.pod
    return {"namespace": pod.namespace, "name": pod.name, "node": placement.node}


def devices_json(devices: Sequence[Result]) -> Json:
    """No key for a pod that gets none."""

    def described(result: Result) -> Json:
        consumed = result.consumed and {k: each / 1000 for k, each in result.consumed.items()}
        return {**result.device._asdict(), "request": result.request, "consumed": consumed or None}

    return {"devices": list(map(described, devices))} if devices else {}


def victim_json(victim: Victim) -> Json:
    assigned = victim.assigned
    return (
        placement_json(assigned) | standing_json(assigned.standing) | {"cause": victim.cause.value}
    )


def standing_json(standing: Standing) -> Json:
    borrowing = None if standing.queue is None else bool(standing.borrowing)
    return {"queue": standing.queue, "borrowing": borrowing}


def declaration_json(spec: QueueSpec | None, span: Span | None) -> Json:
    return {
        "declaration": spec and {"name": spec.name, **place_json(span)},
        "guarantee": amounts_json(spec.guarantee if spec else {}),
        "limit": amounts_json(spec.limit if spec else {}),
        "weight": spec and spec.weight,
        "halfLifeSeconds": spec and spec.half_life,
    }


def place_json(span: Span | None) -> Json:
    return {"file": span and span.file, "line": span and span.line}


def amounts_json(amounts: Mapping[str, float]) -> Json:
    return {resource: in_cores_if_cpu(resource, units) for resource, units in amounts.items()}


def in_cores_if_cpu(resource: str, units: float) -> float:
    return units / 1000 if resource == "cpu" else units
