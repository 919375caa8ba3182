"""A sample of what `make conformance` runs."""

import pytest

from tests.conformance.census import census, shortfalls
from tests.conformance.devices import device_census, device_scenario, device_shortfalls
from tests.conformance.report import describe
from tests.conformance.scenarios import random_scenario
from tests.conformance.trial import control_plane, run_trial

SEEDS = range(6)
PROBES = 75
DEVICE_SEED, DEVICE_PROBES = 0, 100


@pytest.fixture(scope="module")
def plane(binaries):
    with control_plane(binaries) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def trials(plane):
    return {seed: run_trial(plane, random_scenario(seed, PROBES)) for seed in SEEDS}


@pytest.mark.parametrize("seed", SEEDS)
def test_nodes_scores_messages_and_victims_are_kube_schedulers(trials, seed):
    wrong = [describe(seed, PROBES, each) for each in trials[seed] if each.differences]
    assert not wrong, "\n".join(wrong)


def test_the_probes_exercise_every_common_feature_and_outcome(trials):
    results = [each for trial in trials.values() for each in trial]
    assert shortfalls(census(results), len(results)) == []


def test_claims_fit_on_the_nodes_where_kube_scheduler_can_allocate_them(plane):
    scenario = device_scenario(DEVICE_SEED, DEVICE_PROBES)
    trial = run_trial(plane, scenario)
    wrong = [describe(DEVICE_SEED, DEVICE_PROBES, each) for each in trial if each.differences]
    assert not wrong, "\n".join(wrong)
    assert device_shortfalls(device_census(scenario, trial), len(trial)) == []
