"""Runs seeds in batches, each of which must show that it exercised enough."""

import os
from collections import Counter

from tests.support.audit import CAPS as AUDIT_CAPS

_BATCHES = max(int(os.environ.get("SOAK_SEEDS", "100")) // 100, 1)
_FURTHER_SEEDS = 1_000_000


def firsts(size):
    return range(0, _BATCHES * size, size)


def run_batch(run_and_check, first, size, floors=()):
    """While a count is below its floor it runs further seeds, but at most half as many again."""
    counts, further = Counter(), _FURTHER_SEEDS + first
    for seed in [*range(first, first + size), *range(further, further + size // 2)]:
        if seed >= further and all(
            counts[each] >= floors[each] for each in {*floors} - {"audited"}
        ):
            break
        try:
            counts += run_and_check(seed)
        except Exception as error:
            error.add_note(f"to repeat: run_and_check({seed})")
            raise
    return counts


def check_floors(counts, floors):
    print(_summary(counts))
    too_rare = [what for what, floor in floors.items() if counts[what] < floor]
    assert not too_rare, f"below their floors: {too_rare}\n{_summary(counts)}"


def check_caps(counts, caps):
    """`caps` is `{count: {excuse: share of that count}}`. An excuse that has no cap fails."""
    most = {
        f"excused: {excuse}": share * counts[checks]
        for checks, shares in caps.items()
        for excuse, share in shares.items()
    }
    excuses = [what for what in counts if what.startswith("excused")]
    too_common = [what for what in excuses if counts[what] > most.get(what, 0)]
    assert not too_common, f"above their caps: {too_common}\n{_summary(counts)}"


def check_storm(counts, audit, floors, caps):
    check_floors(counts + audit.seen, {"audited": 1} | floors)
    check_caps(counts + audit.seen, AUDIT_CAPS | caps)


def _summary(counts):
    return "\n".join(f"{count:6} {what}" for what, count in sorted(counts.items()))
