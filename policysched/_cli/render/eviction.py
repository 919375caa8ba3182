"""The parts of an explanation that are about the pod's queue, its victims and protected pods."""

from collections.abc import Iterator

from policysched._cli.render.figures import amount, count, source_line
from policysched._cli.render.terminal import columns, heading, prose, some
from policysched._engine import Cause
from policysched._explain import Eviction, Explanation, QueueStanding
from policysched._language import Rule

_MOST_VICTIMS = 10
_CAUSES = {
    Cause.PRIORITY: "its priority is lower",
    Cause.RECLAIM: "it borrows",
    Cause.LIMIT: "the queue's limit",
    Cause.OVERRUN: "its time limit",
}


def queue_section(found: Explanation) -> list[str]:
    if (queue := found.queue) is None:
        return []
    if (spec := queue.spec) is None:
        return heading(f"Queue {queue.name} is not declared")
    inherited = "" if spec.name == queue.name else f'as "{spec.name}", '
    rows = [
        [
            resource,
            *(
                amount(resource, each[resource]) if resource in each else "-"
                for each in (spec.guarantee, spec.limit, queue.requested, queue.asked)
            ),
        ]
        for resource in sorted({*spec.guarantee, *spec.limit})
    ]
    header = ["RESOURCE", "GUARANTEE", "LIMIT", "OTHERS USE", "THIS JOB"]
    return [
        *heading(f"Queue {queue.name} ({inherited}{source_line(queue.span)})"),
        *prose(_standing(found, queue)),
        *(columns([header, *rows], range(1, len(header))) if rows else []),
    ]


def _standing(found: Explanation, queue: QueueStanding) -> str:
    if found.pod.node_name and not found.pod.finished:
        return "It is borrowing." if queue.borrowing else "It runs within the guarantee."
    if queue.may_reclaim:
        return "It would be within the guarantee, so it may reclaim from other queues' borrowers."
    if queue.borrowing:
        return "It would borrow, so it may not reclaim."
    if not found.may_preempt:
        return "It would be within the guarantee, but it never preempts."
    return "It would be guaranteed, but may not reclaim: with it, its queue is past the guarantee."


def eviction_sections(eviction: Eviction) -> Iterator[list[str]]:
    if eviction.victims:
        yield [*heading("Would be evicted"), *_victims(eviction)]
    if eviction.protected_count:
        title = f"{count(eviction.protected_count, 'protected pod')} that it could otherwise evict"
        yield [*heading(title), *_protected(eviction)]


def _victims(eviction: Eviction) -> Iterator[str]:
    shown = eviction.victims[:_MOST_VICTIMS]
    rules = list({rule.name: rule for each in shown for rule, _ in each.values}.values())
    rows = [["POD", "NODE", "QUEUE", "WHY", *(rule.name for rule in rules)]]
    for (assigned, cause), values in shown:
        by_name = {rule.name: value for rule, value in values}
        why = "it is leaving" if assigned.pod.terminating else _CAUSES[cause]
        facts = [assigned.pod.full_name, assigned.node, assigned.standing.queue or "-", why]
        rows.append([*facts, *(by_name.get(rule.name, "-") for rule in rules)])
    yield from columns(rows, range(4, len(rows[0])))
    if rest := len(eviction.victims) - len(shown):
        yield from prose(f"and {rest:,} more; --format json has them all")
    if rules:
        named = ", then ".join(map(_rule, rules))
        yield from prose(f"Among equals, the highest value of {named} goes first.")


def _protected(eviction: Eviction) -> Iterator[str]:
    by_rule: dict[str, list[str]] = {}
    for assigned, rule in eviction.protected:
        by_rule.setdefault(_rule(rule), []).append(f"{assigned.pod.full_name} on {assigned.node}")
    is_whole = len(eviction.protected) == eviction.protected_count
    for name, pods in by_rule.items():
        yield from prose(f"{name}: {some(pods) if is_whole else ', '.join(pods[:4]) + ', ...'}")


def _rule(rule: Rule) -> str:
    return f"{rule.name} ({source_line(rule.span)})"
