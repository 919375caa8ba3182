"""Trees of queues, pools, gangs, devices and holds together, while writes fail and leaders crash.

No node or device is overcommitted, and the audit passes. Each bind and each eviction is held to the
promises of `test_queue_invariants.py`, whose numbers the counts have, as are the covers and shares
after each step, and the jobs that still wait in the end. A failed write may cost a preemptor its
room or make a victim needless, so those two things are not checked here.
"""

from collections import Counter
from functools import partial

import pytest

from policysched._engine.commit import bookkeeper
from policysched._engine.planning.holds import holding
from policysched._engine.state import pending
from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.teams.checker import HASTE_CAPS
from tests.support.teams.cluster import NO_NAMES, QUEUE_BY
from tests.support.teams.combined import CombinedScene
from tests.support.teams.overtaking import OBSTACLES, overtake
from tests.support.teams.promises import require
from tests.support.teams.unreliable import UnreliableCluster

BATCH = 12
FLOORS = {
    "1 placed under a limit": 20,
    "1 placed beside kept room": 2,
    "2 entitled job waits": 3,
    "3 no cover shrank": 10,
    "3 protected pod spared": 1,
    "3 victim of priority": 5,
    "3 victim of reclaim": 1,
    "4 evictions stopped": 3,
    "5 evicted for a gang": 1,
    "6 went whole": 1,
    "8 covered by a department": 10,
    "11 share with a fraction": 100,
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
CAPS = {
    "2 entitled job waits": {"the borrowed room is held": 0.5, "a holder has the guarantee": 0.5},
    "3 no cover shrank": HASTE_CAPS,
    "2 fits no free room": {"the free room is held": 0.3},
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
    check_storm(run_batch(run_and_check, first, BATCH, FLOORS), audit, FLOORS, CAPS)


@pytest.mark.parametrize("first", firsts(2)[:3])
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_no_job_is_overtaken_for_ever_while_writes_fail(obstacle, first):
    for seed in (first, first + 1):
        unreliable = partial(UnreliableCluster, preamble=QUEUE_BY, write_seed=f"{obstacle} {seed}")
        require(7, overtake(seed, obstacle, cluster_class=unreliable)[0], "seed", seed, "waits")


@pytest.mark.parametrize("first", firsts(3))
def test_a_queue_rule_that_never_gives_a_name_changes_nothing_while_writes_fail(first, audit):
    audit.is_on = False
    seen = Counter()
    for seed in range(first, first + 3):
        plain, other = (
            CombinedScene(seed, has_queues=False, preamble=each).run() for each in ("", NO_NAMES)
        )
        require(9, plain.cluster.log == other.cluster.log, "seed", seed)
        seen += plain.seen
    assert seen["bind failed"] + seen["write lost in a crash"]


def test_the_storm_catches_an_engine_that_tries_jobs_without_regard_to_priority(monkeypatch, audit):
    def rank_of(job, *, repairing):
        return -job.level, 0, not repairing

    audit.is_on = False
    for module in (bookkeeper, holding, pending):
        monkeypatch.setattr(module, "rank_of", rank_of)
    with pytest.raises(AssertionError, match="bound and at once evicted"):
        run_batch(run_and_check, BATCH + 3, BATCH)
