"""Runs seeds in batches, each of which must show that it exercised enough."""

import os
from collections import Counter

_BATCHES = max(int(os.environ.get("SOAK_SEEDS", "100")) // 100, 1)


def firsts(size):
    return range(0, _BATCHES * size, size)


def run_batch(run_and_check, first, size):
    counts = Counter()
    for seed in range(first, first + size):
        try:
            counts += run_and_check(seed)
        except Exception as error:
            error.add_note(f"to repeat: run_and_check({seed})")
            raise
    return counts


def check_floors(counts, floors):
    summary = "\n".join(f"{count:6} {what}" for what, count in sorted(counts.items()))
    print(summary)
    assert not [what for what, floor in floors.items() if counts[what] < floor], summary
