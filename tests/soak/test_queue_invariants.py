"""What queues promise, over seeded histories of small sites.

1. No placement passes a limit, counting nominations. Lowering a limit evicts nobody.
2. At rest, no job within its guarantee waits if it would fit without the unprotected borrowers.
3. A guaranteed job is never evicted for another queue, and a protected pod for nobody.
4. With finitely many jobs, and every victim created again, evictions stop.
5. Every eviction has a preemptor whose whole minimum then fits, and which gets that room.
6. No victim is needless, and nobody more is evicted while enough victims are on their way out.
7. A gang keeps its minimum or goes whole.
8. At rest, no job waits that fits free, unheld room and its limit.
9. A new leader arrives at the same standings, and at the same usage within a minute's worth.
10. Pods with no queue are decided as if queues did not exist.
11. With truthful time limits, backfill never delays the gang that holds the room.
"""

import math
import os
from collections import Counter

import pytest

from policysched._engine.planning.holds import holding as holds
from policysched._engine.planning.victims import candidates as victims
from policysched._engine.state import precedence
from policysched._engine.state import reservations as nominator
from tests.support.storm.batches import check_storm
from tests.support.teams.backfill import start_of_gang
from tests.support.teams.checker import InvariantError, require
from tests.support.teams.scene import Scene

BATCH = 40
SEEDS = int(os.environ.get("SOAK_SEEDS", BATCH))
BATCHES = range(0, SEEDS, BATCH)
# The least that a batch must show, a third or so of what is usual, or it proves too little.
FLOORS = {
    "1 placed under a limit": 80,
    "1 limit lowered below use": 2,
    "2 waits": 60,
    "3 guaranteed pod spared": 12,
    "3 protected pod spared": 6,
    "3 victim of limit": 3,
    "3 victim of priority": 40,
    "3 victim of reclaim": 15,
    "4 evictions stopped": 10,
    "5 evicted for a gang": 8,
    "5 got its room": 35,
    "6 evicted while others left": 8,
    "6 several victims": 15,
    "7 lost spare members": 3,
    "7 went whole": 12,
    "8 waits": 300,
    "9 new leader with borrowers": 6,
    "9 usage above the tolerance": 25,
}
MOST_SHARE_EXCUSED = 0.3  # of the preemptors, for all causes together
LOST_ROOM = {
    "it was deleted": 0.25,
    "its room went to a job that could evict it": 0.25,
    "more urgent work of its queue came first": 0.1,
    "room is held for a gang that could evict it": 0.1,
    "the queues changed": 0.1,
}
CAPS = {
    "1 limit lowered below use": {"the lower limit ended a hold, and let in a preemptor": 0.2},
    "2 waits": {"the borrowed room is held": 0.3},
    "5 got its room": LOST_ROOM,
    "8 waits": {"the free room is held": 0.15},
}


def run_and_check(seed):
    scene = Scene(seed)
    try:
        return scene.run().seen
    except Exception as error:
        error.add_note("\n".join([*scene.cluster.log[-30:], f"to repeat: run_and_check({seed})"]))
        raise


def check_backfill(seed):
    """Returns how many pods used held room."""
    undisturbed, _ = start_of_gang(seed, with_short_pods=False)
    start, backfilled = start_of_gang(seed, with_short_pods=True)
    require(11, start <= undisturbed < math.inf, f"seed {seed}: {start - undisturbed} s late")
    return backfilled


@pytest.mark.parametrize("first", BATCHES)
def test_every_decision_and_every_state_of_rest_keeps_the_invariants(first, audit):
    counts = sum(map(run_and_check, range(first, first + BATCH)), Counter())
    check_storm(counts, audit, FLOORS, CAPS)
    excused = sum(counts[f"excused: {each}"] for each in LOST_ROOM)
    assert excused <= MOST_SHARE_EXCUSED * (excused + counts["5 got its room"])


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(125, id="a hold has used up a nominee's guarantee"),
        pytest.param(263, id="a guaranteed nominee is bound as a borrower"),
        pytest.param(586, id="a borrowing nominee has lost its room to a placed pod"),
        pytest.param(755, id="a victim gang could keep its minimum"),
        pytest.param(817, id="an overrunner outranks the holder"),
        pytest.param(837, id="a victim gang could keep a spare member"),
    ],
)
def test_the_invariants_hold_in_the_rare_history_where(seed):
    assert run_and_check(seed)["5 got its room"]


def test_a_gang_starts_once_it_has_taken_over_the_hold_that_was_in_its_way():
    assert run_and_check(392)["8 waits"]


@pytest.mark.parametrize("first", BATCHES)
def test_a_queue_rule_that_never_gives_a_name_changes_no_decision(first):
    unused = 'queue "*" { limit cpu 1 }\npolicy teams { queue by pod.labels["absent"] }\n'
    evictions = 0
    for seed in range(first, first + 4):
        plain, other = (Scene(seed, teams="", preamble=text).run() for text in ("", unused))
        assert plain.cluster.log == other.cluster.log, seed
        assert [*plain.cluster.messages.values()] == [*other.cluster.messages.values()], seed
        evictions += plain.cluster.evictions
    assert evictions


@pytest.mark.parametrize("first", BATCHES)
def test_backfill_never_delays_the_gang_that_holds_the_room(first):
    assert sum(map(check_backfill, range(first, first + 10))) >= 10


def by_priority_alone(job, other):
    return job.priority > other.priority


def never_reclaiming(job, other):
    return precedence.may_evict(job, other) & by_priority_alone(job, other)


def ignoring_guarantees(job, other):
    return precedence.may_evict(job, other) | by_priority_alone(job, other)


@pytest.mark.parametrize(
    ("module", "mistake", "invariant"),
    [
        pytest.param(victims, ignoring_guarantees, 3, id="priority beats a guarantee"),
        pytest.param(victims, never_reclaiming, 2, id="nothing is reclaimed"),
        pytest.param(nominator, by_priority_alone, 5, id="a borrower takes its room back"),
    ],
)
def test_the_checks_catch_an_engine_in_which(monkeypatch, audit, module, mistake, invariant):
    audit.is_on = False  # it would catch some of these first
    monkeypatch.setattr(module, "may_evict", mistake)
    with pytest.raises(InvariantError, match=f"invariant {invariant}:"):
        sum(map(run_and_check, range(BATCH)), Counter())


def test_the_checks_catch_an_engine_that_backfills_for_too_long(monkeypatch):
    right = holds.latest_start
    monkeypatch.setattr(holds, "latest_start", lambda *given: right(*given) + 20)
    with pytest.raises(InvariantError, match="invariant 11:"):
        sum(map(check_backfill, range(BATCH)))
