"""A sample of what `make conformance` runs."""

import pytest

from tests.conformance.census import census, shortfalls
from tests.conformance.devices import (
    device_census,
    device_scenario,
    device_shortfalls,
    odd_device_scenario,
)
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


def test_a_failing_selector_stops_the_same_pods_unless_what_is_free_decides(plane):
    trial = {e.probe["metadata"]["name"]: e for e in run_trial(plane, odd_device_scenario())}
    stopped = {name for name, each in trial.items() if "no such key" in each.theirs.message}
    assert stopped == {"before", "eligible", "two", "all", "match-taken"}
    assert {name for name, each in trial.items() if each.differences} == {
        "match-taken",
        "odd-taken",
    }

    # The listed difference. Each has a twin that agrees, and differs only in that nothing is taken.
    assert trial["match-taken"].ours.feasible == {"good"}
    assert trial["after"].theirs.feasible == {"good", "after"}
    assert trial["odd-taken"].theirs.feasible == {"good"}
    for name in (stopped - {"match-taken"}) | {"odd-taken"}:
        assert 'Key not found in map : "model"' in trial[name].ours.message
