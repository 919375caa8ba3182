"""No device is given twice or kept idle, and no wake-up is missed, whatever is late or fails."""

import pytest

from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.storm.claims import ClaimStorm

BATCH = 20
CAPS = {"waiting job": {"another job holds room": 0.4, "its device is no longer published": 0.02}}


def play(seed):
    return ClaimStorm(seed).play()


@pytest.mark.parametrize("first", firsts(BATCH))
def test_devices_are_given_once_and_to_whoever_fits(first, audit):
    floors = {"Bind": 120, "share": 40, "released late": 50, "waiting pod": 200, "waiting gang": 80}
    floors |= {"allocation failed": 10, "bind failed": 2, "Deallocate": 3, "preemptor started": 2}
    check_storm(run_batch(play, first, BATCH), audit, floors, CAPS)


def test_a_waiting_pod_whose_claims_come_to_fewer_gpus_than_before_may_hold_room(audit):
    play(166)
    assert audit.seen["audited"]
