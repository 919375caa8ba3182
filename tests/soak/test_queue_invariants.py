"""What queues promise, over seeded histories of small sites. Each count begins with its number.

1. No placement passes a limit, at any level or in any pool, or takes room that a queue keeps.
   Lowering a limit evicts nobody.
2. At rest, no job waits that fits free room. No entitled job waits that some set of unprotected
   victims would start, if no cover would then shrink.
3. No eviction shrinks a cover, except for that queue's more urgent work, for its children's
   covers, or for a system-critical pod. A protected pod is evicted for nobody.
4. With finitely many jobs, and every victim created again, evictions stop. No pod is bound and
   then, with nothing else having happened, evicted.
5. Every eviction has a job whose whole minimum then fits, and which gets that room. No victim is
   needless.
6. A gang keeps its minimum or goes whole, and runs in one pool.
7. No job is overtaken for ever by smaller ones of its own rank.
8. Every leader arrives at the model's covers, and at the same usage within a minute's worth.
9. Pods with no queue are decided as if queues did not exist.
10. With truthful time limits, backfill never delays the gang that holds the room.
11. Fair shares are divided as the model divides them.
"""

import math
import os
from collections import Counter

import pytest

from policysched._engine.planning.holds import holding
from policysched._engine.planning.victims import preemption
from policysched._engine.state import precedence, reservations
from policysched._engine.state.quota import covers, division, jobs
from policysched._plugins.queues import keep, limit, pool
from tests.support.storm.batches import check_storm, run_batch
from tests.support.teams.backfill import start_of_gang
from tests.support.teams.checker import HASTE_CAPS
from tests.support.teams.cluster import NO_NAMES
from tests.support.teams.overtaking import OBSTACLES, overtake
from tests.support.teams.promises import BrokenPromiseError, require
from tests.support.teams.puzzles import Puzzles
from tests.support.teams.scene import Scene

BATCH, PUZZLE_BATCH = 16, 48
BATCHES = range(0, int(os.environ.get("SOAK_SEEDS", BATCH)), BATCH)
# The least that a batch must show, at most a third of what is usual, or it proves too little.
FLOORS = {
    "1 limit lowered below use": 5,
    "1 placed beside kept room": 2,
    "1 placed under a limit": 20,
    "1 placed under an ancestor's limit": 3,
    "2 entitled job waits": 15,
    "2 fits no free room": 110,
    "2 victims would shrink a cover": 10,
    "3 covered pod spared": 12,
    "3 covered victim yielded": 8,
    "3 no cover shrank": 20,
    "3 protected pod spared": 4,
    "3 victim of priority": 20,
    "3 victim of reclaim": 8,
    "4 evicted just after a bind": 1,
    "4 evictions stopped": 10,
    "5 evicted for a gang": 4,
    "5 evicted while others left": 4,
    "5 got its room": 18,
    "5 several victims": 7,
    "6 kept to one of several pools": 1,
    "6 went whole": 6,
    "8 covered by a department": 20,
    "8 new leader with covered and uncovered jobs": 2,
    "8 usage above the tolerance": 12,
    "11 share with a fraction": 200,
}
PUZZLE_FLOORS = {
    "2 entitled gang cannot start": 10,
    "2 entitled gang found victims": 8,
    "2 entitled pod cannot start": 40,
    "2 entitled pod found victims": 50,
    "2 victims would shrink a cover": 40,
    "3 covered pod spared": 40,
    "3 covered victim was replaced": 1,
    "3 covered victim yielded": 15,
    "3 evicted for the cover of a department": 8,
    "3 evicted for the cover of a share": 3,
    "3 evicted for the cover of a team": 40,
    "3 pod protected from this preemptor spared": 2,
    "3 victim of limit": 4,
    "3 victim with no queue, for a queue": 12,
    "5 several victims": 18,
    "6 lost spare members": 8,
    "6 went whole": 12,
    "8 covered by a department": 40,
    "8 covered by a share": 30,
    "11 share with a fraction": 40,
}
MISSED_SWAPS = {"a gang needs a swap that its search missed": 0.1}
MOST_SHARE_EXCUSED = 0.3  # of the preemptors, for all causes together
LOST_ROOM = {
    "it was deleted": 0.25,
    "its room went to a job that could evict it": 0.25,
    "more urgent work of its queue came first": 0.1,
    "the queues changed": 0.1,
}
CAPS = {
    "1 limit lowered below use": {
        "the lower limit ended a hold": 0.2,
        "the lower limit moved shares that are enforced": 0.4,
    },
    "2 entitled job waits": {"the borrowed room is held": 0.3, "a holder has the guarantee": 0.3},
    "3 no cover shrank": HASTE_CAPS,
    "2 fits no free room": {"the free room is held": 0.15},
    "2 entitled gang cannot start": MISSED_SWAPS,
    "5 got its room": LOST_ROOM,
}


def run_and_check(seed, kind=Scene):
    scene = kind(seed)
    try:
        return scene.run().seen
    except Exception as error:
        error.add_note("\n".join([repr(scene.site), *scene.cluster.log[-30:]]))
        raise


def solve_puzzles(seed):
    return run_and_check(seed, Puzzles)


def check_backfill(seed):
    """Returns how many pods used held room."""
    undisturbed, _ = start_of_gang(seed, with_short_pods=False)
    start, backfilled = start_of_gang(seed, with_short_pods=True)
    require(10, start <= undisturbed < math.inf, f"seed {seed}: {start - undisturbed} s late")
    return Counter(backfilled=backfilled)


@pytest.mark.parametrize("first", BATCHES)
def test_every_decision_and_every_state_of_rest_keeps_the_promises(first, audit):
    counts = run_batch(run_and_check, first, BATCH, FLOORS)
    check_storm(counts, audit, FLOORS, CAPS)
    excused = sum(counts[f"excused: {each}"] for each in LOST_ROOM)
    assert excused <= MOST_SHARE_EXCUSED * (excused + counts["5 got its room"])


def test_a_hold_that_moves_takes_no_lendable_room_from_a_nominee():
    assert run_and_check(865)["5 got its room"]


def test_a_holder_that_loses_its_cover_between_attempts_lets_a_more_urgent_pod_hold(audit):
    run_and_check(508)
    assert audit.seen["audited"]


@pytest.mark.parametrize("seed", [693, 942, 2084])
def test_a_swap_is_found_beside_spare_members_or_under_a_departments_limit(seed):
    assert solve_puzzles(seed)["2 entitled pod found victims"]


@pytest.mark.parametrize("first", BATCHES)
def test_an_entitled_job_finds_victims_exactly_if_an_exhaustive_search_does(first, audit):
    counts = run_batch(solve_puzzles, first // BATCH * PUZZLE_BATCH, PUZZLE_BATCH, PUZZLE_FLOORS)
    check_storm(counts, audit, PUZZLE_FLOORS, {"2 entitled gang found victims": MISSED_SWAPS})


@pytest.mark.parametrize("first", BATCHES[::4])
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_a_pod_or_a_gang_is_not_overtaken_for_ever_for_lack_of(obstacle, first):
    for seed in (first, first + 1):
        require(7, overtake(seed, obstacle)[0], "seed", seed, "never starts")


@pytest.mark.xfail(strict=True, reason="a hold gives a job no place in its department's cover")
def test_a_gang_is_not_overtaken_for_ever_by_a_sibling_within_their_departments_guarantee():
    assert overtake(1, "a shared guarantee")[0]


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_without_holds_the_same_stream_does_starve_a_job_that_lacks(obstacle, audit):
    audit.is_on = False
    has_started, overtakers = overtake(0, obstacle, hold_after=10**6)
    assert not has_started
    assert overtakers >= 10


@pytest.mark.parametrize("first", BATCHES)
def test_a_queue_rule_that_never_gives_a_name_changes_no_decision(first, audit):
    audit.is_on = False
    evictions = 0
    for seed in range(first, first + 4):
        plain, other = (Scene(seed, has_queues=False, preamble=e).run() for e in ("", NO_NAMES))
        require(9, plain.cluster.log == other.cluster.log, "seed", seed)
        assert [*plain.cluster.messages.values()] == [*other.cluster.messages.values()], seed
        evictions += plain.cluster.evictions
    assert evictions


@pytest.mark.parametrize("first", BATCHES)
def test_backfill_never_delays_the_gang_that_holds_the_room(first):
    assert run_batch(check_backfill, first, 10)["backfilled"] >= 10


def always(answer):
    return lambda _right: lambda *_, **__: answer


def only_of_its_own_queue(limits_on):
    return lambda attempt: (e for e in limits_on(attempt) if e.queue == attempt.standing.queue)


def by_priority_alone(_right):
    return lambda job, other: job.priority > other.priority


def as_it_is(_right):
    return lambda _placer, _request, plan, _budget, **_: plan


def by_name(_right):
    return lambda each: (-each.pod.priority, each.pod.name)


def later(latest_start):
    return lambda *given: latest_start(*given) + 20


# The promise that each breaks, what shows it, what is replaced, and how to make its stand-in.
MISTAKES = {
    "nothing is kept": (1, solve_puzzles, keep.KeptRoom, "verdicts", always(())),
    "no parent has a limit": (1, solve_puzzles, limit, "limits_on", only_of_its_own_queue),
    "nothing is reclaimed": (2, solve_puzzles, precedence, "_reclaims", always(False)),
    "no covered job is replaced": (2, solve_puzzles, covers.Covers, "would_shrink", always(True)),
    "every cover yields": (3, solve_puzzles, precedence, "yields_to", always(True)),
    "any job replaces another": (3, solve_puzzles, covers.Covers, "would_shrink", always(False)),
    "a borrower takes its room back": (
        5,
        run_and_check,
        reservations,
        "may_evict",
        by_priority_alone,
    ),
    "no victim is spared": (5, solve_puzzles, preemption, "with_fewest_victims", as_it_is),
    "a gang may span pools": (6, run_and_check, pool.SamePool, "verdicts", always(())),
    "covers go by name": (8, solve_puzzles, jobs, "seniority", by_name),
    "backfill lasts too long": (10, check_backfill, holding, "latest_start", later),
    "queues have no priority": (11, solve_puzzles, division, "tier_of", always((0, False))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_checks_catch_an_engine_in_which(monkeypatch, audit, mistake):
    audit.is_on = False  # it would catch some of these first
    promise, check, owner, name, spoil = MISTAKES[mistake]
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(BrokenPromiseError, match=f"promise {promise}:"):
        run_batch(check, 0, PUZZLE_BATCH)
