"""The parts of an explanation that are about the pod's queue, its victims and protected pods."""

from collections.abc import Iterator

from policysched._cli.render.disruptions import HELD_BY
from policysched._cli.render.figures import amount, count, source_line
from policysched._cli.render.queues.standing import by_pool, cover_name
from policysched._cli.render.terminal import columns, heading, prose, some
from policysched._engine import BreakState, Cause, Victim
from policysched._explain import Eviction, Explanation, Level, QueueStanding
from policysched._language import Rule
from policysched._model import instant, split_pool

_MOST_VICTIMS = 10
_CAUSES = {
    Cause.PRIORITY: "its priority is lower",
    Cause.RECLAIM: "it borrows",
    Cause.SHARE: "it is beyond a fair share",
    Cause.LIMIT: "a limit or kept room",
    Cause.OVERRUN: "its time limit",
    Cause.BROKEN: "its gang is broken",
    Cause.RESTART: "it restarts with its gang, and goes",
    Cause.MOVE: "it is moved",
}
_NEXT = {
    BreakState.INCOMPLETE: "Nothing happens until its controller creates a replacement.",
    BreakState.REPAIRABLE: "Room can be had to repair it.",
    BreakState.REPAIRING: (
        "Unless repaired in time, it starts again whole or gives up its nodes."
        " With the default --release-after, that time ends at {}."
    ),
    BreakState.RESTARTING: "It cannot be repaired, so it would start again whole.",
    BreakState.STRANDED: "It cannot be repaired or start again, so any job may take its room.",
    BreakState.LEFT_ALONE: "It keeps its nodes while it waits for a repair.",
}


def disruption_notes(found: Explanation) -> Iterator[str]:
    if due := found.due:
        reason = f" ({due.reason})" if due.reason else ""
        held = f", and is held back by {HELD_BY[due.held_by]}" if due.held_by else ""
        yield f"It is due to be expelled by {due.rule}{reason}{held}."
    if movable := found.movable:
        but = f", but {movable.hindrance}" if movable.hindrance else ""
        yield f"It is movable by {_rule(movable.rule)}{but}."
    if gang := found.broken:
        plan = _NEXT[gang.state].format(instant(gang.repair_ends or 0))
        yield f"Gang {gang.name} is broken, and lacks {count(gang.missing, 'member')}. {plan}"


def queue_section(found: Explanation) -> list[str]:
    if (queue := found.queue) is None:
        return []
    own, *ancestors = queue.levels
    if own.spec is None:
        return heading(f"Queue {own.name} is not declared")
    inherited = "" if own.spec.name == own.name else f'as "{own.spec.name}", '
    path = "".join(f", in {each.name}" for each in ancestors)
    rows = [["QUEUE", "RESOURCE", "GUARANTEE", "LIMIT", "OTHERS USE", "THIS JOB"]]
    rows += [row for each in queue.levels for row in _level_rows(each, queue)]
    rows = rows if ancestors else [row[1:] for row in rows]
    return [
        *heading(f"Queue {own.name} ({inherited}{source_line(own.span)}){path}"),
        *prose(_standing(found, queue)),
        *(prose(f"Its standing {'; '.join(pools)}.") if (pools := by_pool(queue.by_pool)) else []),
        *(columns(rows, range(len(rows[0]) - 4, len(rows[0]))) if rows[1:] else []),
    ]


def _level_rows(level: Level, queue: QueueStanding) -> Iterator[list[str]]:
    assert level.spec is not None
    usable = {each.pool for each in queue.by_pool} or {queue.standing.pool}
    for name in sorted({*level.spec.guarantee, *level.spec.limit}):
        resource, pool = split_pool(name)
        asked = {name: queue.asked.get(resource, 0)} if pool is None or pool in usable else {}
        figures = level.spec.guarantee, level.spec.limit, level.requested, asked
        yield [level.name, name, *(amount(name, e[name]) if name in e else "-" for e in figures)]


def _standing(found: Explanation, queue: QueueStanding) -> str:
    standing = queue.standing
    if found.pod.node_name and not found.pod.finished:
        where = "" if standing.pool is None else f" in pool {standing.pool}"
        if not standing.borrowing:
            return f"It runs within the guarantee{where}."
        cover = f", and is covered by {cover_name(standing)}" if standing.coverage else ""
        return f"It is borrowing{where}{cover}."
    if not standing.coverage:
        return "It would borrow, so it may not reclaim."
    if standing.borrowing:
        lead = f"It would borrow, and be covered by {cover_name(standing)}"
    else:
        lead = "It would be within the guarantee"
    if queue.may_reclaim:
        return f"{lead}, so it may reclaim from other queues' borrowers."
    if not found.may_preempt:
        return f"{lead}, but it never preempts."
    return f"{lead}, but only in place of other work, so it may not reclaim."


def eviction_sections(eviction: Eviction) -> Iterator[list[str]]:
    if eviction.victims:
        yield [*heading("Would be evicted"), *_victims(eviction)]
    if eviction.protected_count:
        title = f"{count(eviction.protected_count, 'protected pod')} that it could otherwise evict"
        yield [*heading(title), *_protected(eviction)]


def _victims(eviction: Eviction) -> Iterator[str]:
    shown = eviction.victims[:_MOST_VICTIMS]
    rules = list({rule.name: rule for each in shown for rule, _ in each.values}.values())
    header = ["POD", "NODE", "QUEUE", "COVERED BY", "WHY"]
    rows = [[*header, *(rule.name for rule in rules)]]
    for victim, values in shown:
        assigned, by_name = victim.assigned, {rule.name: value for rule, value in values}
        queue, cover = assigned.standing.queue or "-", cover_name(assigned.standing) or "-"
        facts = [assigned.pod.full_name, assigned.node, queue, cover, _why(victim)]
        rows.append([*facts, *(by_name.get(rule.name, "-") for rule in rules)])
    if not any(each.victim.assigned.standing.coverage for each in shown):
        rows = [[*row[:3], *row[4:]] for row in rows]
    yield from columns(rows, range(len(rows[0]) - len(rules), len(rows[0])))
    if rest := len(eviction.victims) - len(shown):
        yield from prose(f"and {rest:,} more; --format json has them all")
    if rules:
        named = ", then ".join(map(_rule, rules))
        yield from prose(f"Among equals, the highest value of {named} goes first.")


def _why(victim: Victim) -> str:
    standing = victim.assigned.standing
    if victim.assigned.pod.terminating:
        return "it is leaving"
    if victim.cause is Cause.RECLAIM and not standing.borrowing:
        return "it has no queue" if standing.queue is None else "its queue borrows"
    return _CAUSES[victim.cause] + (f" to {victim.destination}" if victim.destination else "")


def _protected(eviction: Eviction) -> Iterator[str]:
    by_rule: dict[str, list[str]] = {}
    for assigned, rule in eviction.protected:
        by_rule.setdefault(_rule(rule), []).append(f"{assigned.pod.full_name} on {assigned.node}")
    is_whole = len(eviction.protected) == eviction.protected_count
    for name, pods in by_rule.items():
        yield from prose(f"{name}: {some(pods) if is_whole else ', '.join(pods[:4]) + ', ...'}")


def _rule(rule: Rule) -> str:
    return f"{rule.name} ({source_line(rule.span)})"
