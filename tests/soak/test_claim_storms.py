"""No device is given twice or kept idle, and no wake-up is missed, whatever is late or fails."""

import pytest

from tests.support.storm.batches import check_floors, firsts, run_batch
from tests.support.storm.claims import ClaimStorm

BATCH = 20


def play(seed):
    return ClaimStorm(seed).play()


@pytest.mark.parametrize("first", firsts(BATCH))
def test_devices_are_given_once_and_to_whoever_fits(first):
    floors = {"Bind": 120, "share": 40, "released late": 50, "waiting pod": 100, "waiting gang": 80}
    floors |= {"allocation failed": 10, "bind failed": 2, "Deallocate": 3, "preemptor started": 2}
    check_floors(run_batch(play, first, BATCH), floors)
