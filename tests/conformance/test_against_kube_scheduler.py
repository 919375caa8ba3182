"""A sample of what `make conformance` runs."""

import pytest

from tests.conformance.census import census, shortfalls
from tests.conformance.report import describe
from tests.conformance.scenarios import random_scenario
from tests.conformance.trial import control_plane, run_trial

SEEDS = range(6)
PROBES = 75


@pytest.fixture(scope="module")
def trials(binaries):
    with control_plane(binaries) as cluster:
        return {seed: run_trial(cluster, random_scenario(seed, PROBES)) for seed in SEEDS}


@pytest.mark.parametrize("seed", SEEDS)
def test_nodes_scores_messages_and_victims_are_kube_schedulers(trials, seed):
    wrong = [describe(seed, PROBES, each) for each in trials[seed] if each.differences]
    assert not wrong, "\n".join(wrong)


def test_the_probes_exercise_every_common_feature_and_outcome(trials):
    results = [each for trial in trials.values() for each in trial]
    assert shortfalls(census(results), len(results)) == []
