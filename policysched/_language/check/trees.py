"""Checks that the queues form trees, and that their amounts agree with one another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from policysched._language import limits
from policysched._language.checked import Queue, Quota, Quotas
from policysched._language.diagnostics import ErrorCode, Report, did_you_mean, place, quote
from policysched._language.fields import resource_type
from policysched._language.source import Span
from policysched._language.values import as_text

# Where a queue's settings were written: by keyword and, for an amount, what it is of.
Places = dict[tuple[str, Quota | None], Span]


def guarantees(queues: Sequence[Queue]) -> dict[str, Quotas]:
    """By name, with what each parent takes from its children by default."""
    children, found = _children(queues), dict[str, Quotas]()
    for level in reversed(list(_levels(children))):
        for queue in level:
            own = {quota.resource for quota in queue.guarantee if quota.pool is None}
            below = _summed([found[each.name] for each in children[queue.name]])
            defaults = {
                quota: amount
                for quota, amount in below.items()
                if quota.resource not in own
                and (quota.pool is None or Quota(quota.resource) not in below)
            }
            found[queue.name] = defaults | dict(queue.guarantee)
    return found


def _children(queues: Sequence[Queue]) -> dict[str | None, list[Queue]]:
    children = defaultdict(list)
    for queue in queues:
        children[queue.parent].append(queue)
    return children


def _levels(children: Mapping[str | None, list[Queue]]) -> Iterator[list[Queue]]:
    """From the top. A queue in or beneath a cycle is on no level."""
    level = children[None]
    while level:
        yield level
        level = [child for queue in level for child in children[queue.name]]


def _with_totals(amounts: Quotas) -> Quotas:
    """Where a resource is named only in pools, its total is the sum over them."""
    totals: dict[Quota, Fraction] = defaultdict(Fraction)
    for quota, amount in amounts.items():
        totals[Quota(quota.resource)] += amount
    return {**totals, **amounts}


def _summed(siblings: Sequence[Quotas]) -> Quotas:
    """It has the total of a resource only if one of them does."""
    named = {quota for each in siblings for quota in each}
    sums: dict[Quota, Fraction] = defaultdict(Fraction)
    for each in siblings:
        for quota, amount in _with_totals(each).items():
            if quota in named:
                sums[quota] += amount
    return sums


def _shown(amount: Fraction, quota: Quota) -> str:
    return as_text(float(amount * 1000), resource_type(quota.resource))


class TreeChecker:
    def __init__(
        self, queues: Mapping[str, Queue], places: Mapping[str, Places], report: Report
    ) -> None:
        self._queues, self._places, self._report = queues, places, report
        self._children = _children(list(queues.values()))
        self._levels = list(_levels(self._children))

    def check_shape(self) -> None:
        for queue in self._queues.values():
            if queue.parent is not None and queue.parent not in self._queues:
                self._unknown_parent(queue, queue.parent)
        self._check_cycles()
        for level in self._levels[limits.QUEUE_DEPTH :][:1]:
            message = f"the tree of queues is more than {limits.QUEUE_DEPTH} levels deep here"
            self._error(level[0], "parent", None, message, "move this queue nearer to the top")

    def check_amounts(self) -> None:
        """The shape must be sound."""
        full = guarantees(list(self._queues.values()))
        promised: dict[str, Quotas] = {}  # to a queue or, if that is more, to those beneath it
        for level in reversed(self._levels):
            for queue in level:
                children = [each.name for each in self._children[queue.name]]
                self._check_children(queue, _summed([full[each] for each in children]))
                self._check_keep(queue, full[queue.name])
                amounts = dict(_summed([promised[each] for each in children]))
                for quota, amount in _with_totals(full[queue.name]).items():
                    amounts[quota] = max(amount, amounts.get(quota, amount))
                promised[queue.name] = amounts
                self._check_limits(queue, amounts)

    def _unknown_parent(self, queue: Queue, parent: str) -> None:
        span = self._places[queue.name]["parent", None]
        is_quoted = span.end_column - span.column > len(parent)
        others = (name for name in self._queues if name not in (queue.name, "*"))
        guess = did_you_mean(parent, others, in_quotes=is_quoted)
        advice = guess or "declare it with `queue NAME { ... }`, in any file of the bundle"
        message = f"there is no queue named {quote(parent)}"
        self._report.error(span, ErrorCode.UNKNOWN_NAME, message, advice)

    def _check_cycles(self) -> None:
        seen: set[str] = set()
        for start in self._queues:
            trail: list[str] = []
            name: str | None = start
            while name and name in self._queues and name not in seen:
                seen.add(name)
                trail.append(name)
                name = self._queues[name].parent
            if name and name in trail:
                cycle = " > ".join([name, *reversed(trail[trail.index(name) :])])
                message = f"the queue {quote(name)} is its own ancestor: {quote(cycle)}"
                advice = "remove the `parent` of the queue that belongs at the top"
                self._error(self._queues[name], "parent", None, message, advice)

    def _check_children(self, queue: Queue, below: Quotas) -> None:
        with_totals = _with_totals(below)
        for quota, amount in queue.guarantee.items():
            total = Quota(quota.resource)
            if total in below and total not in queue.guarantee:
                message = (
                    f"a child is guaranteed {quote(quota.resource)} in any pool, "
                    "and this queue only in some"
                )
                advice = "say which pools the child's is in, or give this queue a total too"
            elif amount < (needed := with_totals.get(quota, amount)):
                message = (
                    f"the guarantee of {quote(str(quota))} is below its children's, "
                    f"which add up to {_shown(needed, quota)}"
                )
                advice = "raise it, lower theirs, or leave it out to get their sum"
            else:
                continue
            self._error(queue, "guarantee", quota, message, advice)

    def _check_limits(self, queue: Queue, promised: Quotas) -> None:
        left = dict(queue.limit)  # each is reported once
        for quota, amount in sorted(promised.items(), key=lambda each: each[0].pool is None):
            for bound in (quota, Quota(quota.resource)):  # a limit on the total binds in each pool
                if amount > left.get(bound, amount):
                    del left[bound]
                    self._above_limit(queue, quota, amount, bound)

    def _above_limit(self, queue: Queue, quota: Quota, amount: Fraction, bound: Quota) -> None:
        if queue.guarantee.get(quota) == amount:
            message = f"the guarantee of {quote(str(quota))} is above the queue's limit"
            limit = self._places[queue.name]["limit", bound]
            advice = f"lower it, or raise the limit at {place(limit)}"
            self._error(queue, "guarantee", quota, message, advice)
        else:
            message = (
                f"the guarantees of {quote(str(quota))} in and beneath this queue add up to "
                f"{_shown(amount, quota)}, which is above its limit"
            )
            self._error(queue, "limit", bound, message, "raise the limit, or lower them")

    def _check_keep(self, queue: Queue, guarantee: Quotas) -> None:
        most, pooled = _with_totals(guarantee), {each.resource for each in guarantee if each.pool}
        reported: set[str] = set()
        for quota, amount in (*queue.keep.items(), *_with_totals(queue.keep).items()):
            # A guarantee that names no pool holds in any.
            bound = most.get(quota if quota.resource in pooled else Quota(quota.resource), 0)
            if amount > bound and quota.resource not in reported:
                reported.add(quota.resource)
                message = (
                    f"the queue keeps {_shown(amount, quota)} of {quote(str(quota))}, "
                    f"and is guaranteed {_shown(Fraction(bound), quota)}"
                )
                advice = "`keep` is a part of the guarantee: lower it, or raise the guarantee"
                self._error(queue, "keep", quota, message, advice)

    def _error(
        self, queue: Queue, keyword: str, quota: Quota | None, message: str, advice: str
    ) -> None:
        span = self._places[queue.name].get((keyword, quota), queue.span)
        self._report.error(span, ErrorCode.INVALID_QUEUE, message, advice)
