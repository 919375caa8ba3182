"""`0.2.0/eviction.json` is a victim and a suspended job, as that release's `run` left them.

`0.3.0/moves.json` is a pod that was moved, its replacement, and a member of a restarted gang.
"""

import json
from pathlib import Path

import msgspec
import pytest

from policysched._live.writers.eviction import pace
from policysched._live.writers.eviction.jobs import JOB_KINDS
from policysched._live.writers.eviction.marks import mark_on
from policysched._model import KINDS, MOVED_ANNOTATION, Moved

VICTIM, JOB = json.loads((Path(__file__).parent / "0.2.0" / "eviction.json").read_text())
LATER = Path(__file__).parent / "0.3.0"
MOVED, REPLACEMENT, RESTARTED = json.loads((LATER / "moves.json").read_text())
[PACE] = json.loads((LATER / "pace-configmap.json").read_text())["data"].values()


def decoded(pod):
    return KINDS["Pod"].decode(json.dumps(pod).encode())


def test_a_victim_says_that_its_finalizer_was_taken():
    mark = mark_on(decoded(VICTIM))
    assert (mark.scheduler, mark.untracked) == ("policysched", True)


def test_a_copy_of_a_victim_is_not_marked():
    assert mark_on(decoded(VICTIM | {"metadata": VICTIM["metadata"] | {"uid": "other"}})) is None


def test_a_suspended_job_is_known_as_ours():
    [kind] = (each for each in JOB_KINDS if each.name == JOB["kind"])
    assert msgspec.convert(JOB, kind.shape).is_held_by_us


def test_a_moved_pod_names_its_destination_and_its_replacement_says_when():
    mark = mark_on(decoded(MOVED))
    assert (mark.destination, mark.obeys_budgets) == ("b", True)
    assert Moved.decode(decoded(REPLACEMENT).annotations[MOVED_ANNOTATION]) == Moved(1798801030)


def test_a_restarted_member_also_names_the_nodes_of_those_that_wait():
    mark = mark_on(decoded(RESTARTED))
    assert sorted([mark.destination, *dict(mark.waiting).values()]) == ["d", "e"]


def test_the_pace_says_until_when_each_pod_counts():
    assert pace.decode(PACE) == [1798801320] * 3


@pytest.mark.parametrize(
    "damage", [(":1,", ":2,"), (":3}", ":-3}"), (":3}", ":3000000000}"), ("]", "")]
)
def test_a_pace_that_is_damaged_or_of_a_later_release_is_not_taken_for_none(damage):
    with pytest.raises(msgspec.DecodeError):
        pace.decode(PACE.replace(*damage))


def test_the_pace_stays_small_and_never_frees_a_pod_early():
    expelled = [1_800_000_000 + n / 50 for n in range(15_000)]
    text = pace.encode(expelled)
    assert len(text) < 1200
    assert all(0 <= b - a < 10 for a, b in zip(expelled, pace.decode(text), strict=True))
