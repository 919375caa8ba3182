"""Kueue's preemption settings as `protect` rules. Each setting is the preemptor's queue's."""

from collections import defaultdict
from collections.abc import Iterator

from policysched._importer.output import with_lets
from policysched._importer.queues.kueue.cohorts import Member
from policysched._importer.queues.kueue.configuration import Configuration
from policysched._importer.queues.rules import PREEMPTOR_LETS, one_of, table

_NEVER, _LOWER, _NEWER = "Never", "LowerPriority", "LowerOrNewerEqualPriority"


def protections(queues: list[Member], config: Configuration, priority: str) -> list[str]:
    """`priority` reads that of the running pod's job."""
    chosen: dict[tuple[str, str], list[str]] = defaultdict(list)
    for queue in queues:
        for rule in _of_queue(queue, config, priority):
            chosen[rule].append(queue.name)
    rules = []
    for (label, test), names in chosen.items():
        whose = "" if len(names) == len(queues) else f" and {one_of('preemptor.queue', names)}"
        rules.append(f"protect {label}: {test}{whose}")
    tops = {each.name: each.top.name for each in queues}
    if len(set(tops.values())) > 1 and any(each.parent for each in queues):
        rules.append(
            "protect other-cohorts: other_queue and top[preemptor.queue] != top[queue.name]"
        )
    lets = PREEMPTOR_LETS | {"top": table(tops)}
    if not (config.evicts_for_shares or any(e.parent and e.parent.parent for e in queues)):
        lets["over_quota"] = "preemptor.borrowing"  # there is nothing else to be entitled by
    return with_lets(lets, rules)


def compares_priorities(queue: Member) -> bool:
    preemption = queue.spec["preemption"]
    policies = (
        preemption["withinClusterQueue"],
        preemption["reclaimWithinCohort"],
        preemption["borrowWithinCohort"]["policy"],
    )
    return any(each.text(_NEVER) in (_LOWER, _NEWER) for each in policies)


def _of_queue(queue: Member, config: Configuration, priority: str) -> Iterator[tuple[str, str]]:
    preemption, not_lower = queue.spec["preemption"], f"{priority} >= preemptor.priority"
    within = preemption["withinClusterQueue"].choice((_NEVER, _LOWER, _NEWER), _NEVER)
    reclaim = preemption["reclaimWithinCohort"].choice((_NEVER, _LOWER, "Any"), _NEVER)
    borrowing = preemption["borrowWithinCohort"]["policy"].choice((_NEVER, _LOWER), _NEVER)
    threshold = preemption["borrowWithinCohort"]["maxPriorityThreshold"]
    if within == _NEVER:
        yield "never-within-queue", "same_queue"
    else:
        yield "lower-within-queue", f"same_queue and {not_lower}"
    if within == _NEWER:
        preemption["withinClusterQueue"].warn("a job evicts none of its own priority")
    if reclaim == _NEVER or queue.parent is None:
        yield "never-reclaim", "other_queue"
        return
    if reclaim == _LOWER:
        yield "reclaim-only-lower", f"other_queue and {not_lower}"
    if borrowing == _NEVER or config.shares_fairly:
        yield "never-while-borrowing", "other_queue and over_quota"
        return
    yield "lower-while-borrowing", f"other_queue and over_quota and {not_lower}"
    if threshold:
        label = f"above-{threshold.priority()}".replace("--", "-minus-")
        yield label, f"other_queue and over_quota and {priority} > {threshold.priority()}"
