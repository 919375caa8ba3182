"""A pod's standing, in words."""

from collections.abc import Sequence

from policysched._engine import PoolStanding
from policysched._model import Standing


def word_for(standing: Standing) -> str:
    return "borrowing" if standing.borrowing else "guaranteed"


def cover_name(standing: Standing) -> str | None:
    if (cover := standing.coverage) is None:
        return None
    return f"the fair share of {cover.queue}" if cover.is_share else cover.queue


def in_full(standing: Standing) -> str:
    """Of a pod that runs in a queue."""
    notes = [] if standing.pool is None else [f"pool {standing.pool}"]
    if standing.borrowing and standing.coverage:
        notes.append(f"covered by {cover_name(standing)}")
    return f"{word_for(standing)} in {standing.queue}" + f" ({', '.join(notes)})" * bool(notes)


def prospective(standing: Standing) -> str:
    """Of a job that waits in a queue."""
    if not standing.borrowing:
        return "within the guarantee"
    return (
        f"would borrow, covered by {cover_name(standing)}" if standing.coverage else "would borrow"
    )


def by_pool(standings: Sequence[PoolStanding]) -> list[str]:
    """One phrase for all the pools in which a job would stand alike, unless that is all of them."""
    pools: dict[str, list[str]] = {}
    for each in standings:
        name = "no pool" if each.pool is None else each.pool
        pools.setdefault(prospective(each.standing), []).append(name)
    phrases = [f"in {' or '.join(names)}: {phrase}" for phrase, names in pools.items()]
    return phrases if len(phrases) > 1 else []
