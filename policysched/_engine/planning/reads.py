"""What every kind of attempt reads, besides its filters' verdicts and the free room."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from policysched._compiler import Scope
from policysched._engine.dependencies import Dependencies, Subject
from policysched._engine.outcomes import Preempt, Waiting
from policysched._engine.planning.placement.placer import Placer
from policysched._engine.planning.victims.candidates import outranks_any
from policysched._engine.state.pending import PendingPod
from policysched._language import Reads
from policysched._plugins import uses_devices

CLOCK_SECONDS = 10.0  # between tries, where it is unknown when time changes a rule's answer


def also_read(
    placer: Placer, members: Sequence[PendingPod], outcome: Waiting
) -> Iterator[Dependencies]:
    sample = members[0]
    if isinstance(outcome, Preempt):
        yield _cleared_room(placer, outcome)
    for each in members:
        if Reads.CLOCK in each.rules.reads:
            scope = Scope(each.attempt(placer.actual))
            yield Dependencies(retry_at=each.rules.clock.next_change(scope, CLOCK_SECONDS))
    alike = {(each.precedence, each.pod.spec, each.rules): each for each in members}.values()
    if any(Reads.NAMESPACES in each.rules.reads for each in alike):
        yield Dependencies.on(Subject.NAMESPACE, [sample.pod.namespace])
    if sample.standing.queue and any(Reads.QUEUE in each.rules.reads for each in alike):
        yield Dependencies.on(Subject.QUEUE, [sample.standing.queue])
    if any(map(_minds_neighbours, alike)):  # one that is in its way may become evictable
        yield Dependencies.on(Subject.STANDINGS)
    if any(uses_devices(each.pod) for each in members):
        # Devices that fit are offered in order. These jobs must also hear of those that do not.
        if outcome.assignments:
            yield Dependencies.on(Subject.DEVICES)
        elif not outcome.dependencies.demands:  # what it says of a class may no longer be true
            yield Dependencies.on(Subject.PUBLISHED_DEVICES)
    for each in alike:
        if uids := _closing_to(placer, each):
            yield Dependencies.on(Subject.POD, uids)


def _cleared_room(placer: Placer, outcome: Preempt) -> Dependencies:
    rows = {row for _, row in outcome.assignments}
    nodes = Dependencies.on(Subject.NODE, rows)
    if len(outcome.assignments) == 1:
        return nodes | Dependencies.on(Subject.DEPARTURES, rows)
    # A gang sleeps until the last pod in its way has left, unless freed room is enough before.
    pods = placer.cluster.pods
    leaving = np.flatnonzero(np.isin(pods.node_rows, [*rows]) & (pods.leaving() > 0)).tolist()
    awaited = [*map(pods.assigned, leaving), *outcome.victims]
    awaited = [each for each in awaited if placer.cluster.nodes.row_of.get(each.node) in rows]
    awaited.sort(key=lambda each: each.pod.grace_ends or math.inf)
    return nodes | Dependencies.on(Subject.POD, [each.pod.uid for each in awaited[-1:]])


def _minds_neighbours(pending: PendingPod) -> bool:
    return any(
        rule.plugin.depends_on_neighbours(pending.pod)
        and not (rule.plugin.is_queue_limit or rule.plugin.is_about_devices)
        for rule in pending.rules.filters
    )


def _closing_to(placer: Placer, pending: PendingPod) -> list[str]:
    """A node opens again when its preemptor is bound or gives up, with no room freed."""
    pods, reservations = placer.cluster.pods, placer.reservations
    nominees = reservations.closing_to(pending)
    if len(nominees) and not (
        outranks_any(placer, pending) or any(reservations.domains_closed_to(pending))
    ):
        room = [rule for rule in pending.rules.filters if rule.plugin.is_about_room]
        has_room = placer.feasible(pending, filters=room)
        nominees = nominees[has_room.take(pods.node_rows.take(nominees))]
    return [pods.assigned(row).pod.uid for row in nominees.tolist()]
