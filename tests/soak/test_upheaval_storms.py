"""The combined storm, while nodes fail and jobs are moved, expelled and restarted.

Beside the promises of `test_combined_storms.py`, there are these:

12. A job moves whole, only if it is movable, unprotected and has not moved in the last hour, and
    for a job with at least as many GPUs. Its replacement starts on the room that was reserved, and
    the job that it made way for starts too.
13. Every job that an `expel` rule is true of goes, unless protection or a disruption budget keeps
    it. Expulsions keep to their pace, also across leaders, and moves too keep to the budget.
14. A broken gang has `release_after` to be repaired. It then idles beside no room for a restart,
    and beside no job that could use its room, unless it is finishing or protected.
"""

import math

import pytest

from policysched._engine.commit.destinations import Destinations
from policysched._engine.engine import Engine
from policysched._engine.planning.victims.budgets import Allowances
from policysched._engine.state.breaks import Breaks
from tests.soak.test_combined_storms import CAPS as COMBINED_CAPS
from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.teams.combined import UpheavedScene

# One batch, since a small one may well lack the rarer events.
SEEDS = 4 if len(firsts(1)) == 1 else 20 * len(firsts(1))
FLOORS_OF_100 = {
    "1 placed under a limit": 200,
    "12 gang moved": 10,
    "12 job that others moved for started": 30,
    "12 moved": 50,
    "12 moved job started": 25,
    "12 protected pod stayed": 20,
    "12 restarted gang started": 5,
    "12 resting pod stayed": 4,
    "13 a budget kept a pod": 1,
    "13 asked again after a refusal": 5,
    "13 expelled": 75,
    "13 gang expelled": 15,
    "13 protection kept a pod": 3,
    "13 the pace was full": 10,
    "13 within a budget": 40,
    "14 broken gang had no use for its room, nor had others": 3,
    "14 finishing or protected gang was left alone": 1,
    "14 restarted by evicting others": 2,
    "14 stranded gang gave way": 8,
    "4 evictions stopped": 50,
    "audited": 10_000,
    "lost pod left its queue": 100,
    "new leader found a move": 5,
    "new leader found the pace in use": 40,
    "node came back to hanging pods": 30,
}
CAPS = COMBINED_CAPS | {
    "12 promised": {
        "a write failed": 0.3,
        "its node failed": 0.15,
        "its room went to a job that outranks it": 0.15,
        "the queues changed": 0.05,
        "its minimum changed": 0.05,
        "a new leader came after its victims had gone": 0.05,
    }
}


def run_and_check(seed):
    scene = UpheavedScene(seed)
    try:
        return scene.run().seen
    except Exception as error:
        error.add_note("\n".join(scene.cluster.log[-30:]))
        raise


@pytest.mark.timeout(300 + 10 * SEEDS)
def test_the_promises_hold_through_upheavals(audit):
    floors = {what: floor * SEEDS // 100 for what, floor in FLOORS_OF_100.items()}
    counts = run_batch(run_and_check, 0, SEEDS, floors)
    caps = {  # and one case more, or a few seeds could not afford any
        what: {why: share + 1 / max(counts[what], 1) for why, share in shares.items()}
        for what, shares in CAPS.items()
    }
    check_storm(counts, audit, floors, caps)


# Each with the promise that it breaks, and a seed that shows it soon.
MISTAKES = {
    "no destination": (Destinations, "hand_over", lambda *_: None, "promise 12", 1),
    "no budgets": (Allowances, "allow_all", lambda *_: True, "overdraw their budget", 11),
    "no pace after a crash": (Engine, "restore_expelled", lambda *_: None, "pass the pace", 4),
    "no time for a repair": (Breaks, "repair_ends", lambda *_: 0, "had no time", 4),
    "no end to a repair": (Breaks, "repair_ends", lambda *_: math.inf, "idle, though", 11),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_storm_catches_an_engine_with(mistake, monkeypatch, audit):
    owner, name, value, complaint, first = MISTAKES[mistake]
    audit.is_on = False
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(AssertionError, match=complaint):
        run_batch(run_and_check, first, 100)


def test_a_hold_that_grows_on_a_nominees_node_comes_after_it(audit):
    run_and_check(39)
    assert audit.seen["audited"]
