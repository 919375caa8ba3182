"""Finds queues whose names are so alike that they may be meant as one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from policysched._simulator.replay.history import History

_MOST_WARNINGS = 10
_LONG_WORD = re.compile(r"[^\W\d_]{5,40}")


def alike_queues(history: History) -> list[str]:
    """Two names that the bundle declares are meant to differ."""
    jobs = Counter(each.queue for each in history.jobs if each.queue and each.is_job)
    declared = history.tree.specs.keys()
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted({*jobs, *declared}):
        for each in set(_spellings(name)):
            spellings[each].append(name)
    pairs = {
        (a, b)
        for names in spellings.values()
        for a, b in combinations(names[:_MOST_WARNINGS], 2)
        if not ({a, b} <= declared or _are_of_a_series(_bare(a), _bare(b)))
    }
    return [
        f'the queues "{a}" and "{b}" differ only in case or spelling, and count as two; '
        f"they have {jobs[a]:,} and {jobs[b]:,} of the jobs"
        for a, b in sorted(pairs)[:_MOST_WARNINGS]
    ]


def _spellings(name: str) -> Iterator[str]:
    """Two names share one if a letter of a long word is dropped, added, changed or moved."""
    yield _bare(name)
    for word in _LONG_WORD.finditer(name):
        yield from (_bare(name[:at] + name[at + 1 :]) for at in range(*word.span()))


def _bare(name: str) -> str:
    return re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", name.casefold())


def _are_of_a_series(a: str, b: str) -> bool:
    """As `teamA` and `teamB` are."""
    return a != b and a[:-1] == b[:-1]
