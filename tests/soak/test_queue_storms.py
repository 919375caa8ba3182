"""The queue misses no wake-up, keeps its order, and lets no pod wait long for a first attempt."""

import pytest

from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.storm.crowded import CrowdedStorm
from tests.support.storm.varied import Varied

CROWDED_BATCH, VARIED_BATCH = 6, 20


@pytest.mark.parametrize("first", firsts(CROWDED_BATCH))
def test_behind_hopeless_jobs_a_pod_gets_its_turn_but_not_the_room_of_those_ahead(first, audit):
    counts = run_batch(lambda seed: CrowdedStorm(seed).play(), first, CROWDED_BATCH)
    floors = {
        "first attempt out of turn": 50,
        "placed out of turn": 5,
        "told to wait for its turn": 15,
        "room left for a job ahead": 200,
    }
    excuses = {
        "a gang that a quota refused seeks no victims": 0.2,
        "it had failed since, and that room is older": 0.05,
    }
    check_storm(counts, audit, floors, {"room left for a job ahead": excuses})


@pytest.mark.parametrize("first", firsts(VARIED_BATCH))
def test_the_queue_agrees_with_new_attempts_after_every_event(first, audit):
    counts = run_batch(lambda seed: Varied(seed).play(), first, VARIED_BATCH)
    floors = {"waiting": 800, "audited": 800, "passed over": 80, "Bind": 100}
    check_storm(counts, audit, floors, caps={})


def test_a_gang_tries_other_nodes_when_its_quota_counts_by_zone():
    assert CrowdedStorm(52).play()["room left for a job ahead"]
