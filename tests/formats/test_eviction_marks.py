"""`0.2.0/eviction.json` is a victim and a suspended job, as that release's `run` left them."""

import json
from pathlib import Path

import msgspec

from policysched._live.writers.eviction.jobs import JOB_KINDS
from policysched._live.writers.eviction.marks import mark_on
from policysched._model import KINDS

VICTIM, JOB = json.loads((Path(__file__).parent / "0.2.0" / "eviction.json").read_text())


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
