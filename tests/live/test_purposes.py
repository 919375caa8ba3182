"""What a victim is told where the preemptor is of another queue."""

import pytest

from policysched._engine import Cause, Evict, Placement
from policysched._live.writers.messages import purpose_of
from tests.support.objects import pod
from tests.support.world import decode


@pytest.mark.parametrize(
    ("cause", "queue", "words"),
    [
        (Cause.RECLAIM, None, "to give queue b its guarantee, as this pod had no queue"),
        (Cause.SHARE, "a", "to give queue b its fair share, as queue a was beyond its own"),
        (
            Cause.LIMIT,
            "a",
            "to accommodate a pod of queue b within a shared limit, or beside kept room",
        ),
    ],
)
def test_a_victim_is_not_told_of_a_queue_or_a_priority_that_was_not_the_cause(cause, queue, words):
    victim = Placement(decode(pod("victim")), "n", queue=queue)
    evict = Evict((victim,), decode(pod("claim", namespace="other")), (cause,), "b")
    assert purpose_of(evict, victim, cause) == words
