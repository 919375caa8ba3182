"""Queues, gangs, devices, protection and holds together, while writes fail and leaders crash.

No node, device or limit is overcommitted. No gang is bound in part, or broken by an eviction. Each
victim may be evicted, and was not bound in that same moment. Evictions stop. The audit passes.
"""

import pytest

from policysched._engine import commit
from policysched._engine.state import pending
from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.teams.combined import CombinedScene

BATCH = 12
FLOORS = {
    "1 placed under a limit": 20,
    "3 protected pod spared": 1,
    "3 victim of priority": 5,
    "3 victim of reclaim": 1,
    "4 evictions stopped": 3,
    "7 went whole": 1,
    "audited": 1000,
    "backfilled": 2,
    "bind failed": 8,
    "eviction failed": 1,
    "gang started after a hold": 1,
    "given devices": 3,
    "lone pod started after a hold": 1,
    "minimum lowered while running": 1,
    "time limit edited": 8,
    "write lost in a crash": 3,
}


def run_and_check(seed):
    scene = CombinedScene(seed)
    try:
        return scene.run().seen
    except Exception as error:
        error.add_note("\n".join(scene.cluster.log[-30:]))
        raise


@pytest.mark.parametrize("first", firsts(BATCH))
def test_the_promises_hold_with_everything_at_once(first, audit):
    check_storm(run_batch(run_and_check, first, BATCH), audit, FLOORS, caps={})


def test_the_storm_catches_an_engine_that_tries_jobs_without_regard_to_priority(monkeypatch, audit):
    def rank_of(job, *, repairing):
        return bool(job.borrowing), 0, not repairing

    audit.is_on = False
    for module in (commit, pending):
        monkeypatch.setattr(module, "rank_of", rank_of)
    with pytest.raises(AssertionError, match="bound and at once evicted"):
        run_batch(run_and_check, 0, BATCH)
