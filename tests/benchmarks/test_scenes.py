"""The scenes with queues are what they say, at a small scale. Nothing here is timed."""

import gc
import math
import sys
from collections import Counter

import pytest

from benchmarks import backlog, reclaim, shifted, traces
from benchmarks.full_cluster import BACKLOGS, FullCluster
from benchmarks.rows import Row
from benchmarks.workloads import KUBE, OURS, Result, workloads
from policysched._engine import Bind, Wait
from tests.support.world import World


@pytest.fixture(autouse=True)
def _unfrozen():
    yield
    gc.unfreeze()


def test_the_tree_has_1000_leaves_at_depth_4_and_guarantees_most_of_8_pools():
    cluster = FullCluster()
    tree = World(policy=BACKLOGS["tree"].make_policy(cluster)).engine.cluster.queues.tree
    leaves = [name for name in tree.specs if not tree.children(name)]
    assert Counter(len(tree.path(name)) for name in leaves) == {4: 1000}

    def total(names):
        return sum((Counter(tree.spec(name).guarantee) for name in names), Counter())

    sizes = Counter(map(cluster.pool, range(cluster.size)))
    assert len(sizes) == 8
    for pool, nodes in sizes.items():
        assert 0.8 < total(tree.children(None))[f"gpu in {pool}"] / (8 * nodes) < 1
    for name in tree.specs.keys() - leaves:
        assert total([name]) >= total(tree.children(name))
    assert total(tree.children(None)) > total(leaves)


@pytest.mark.parametrize("name", ["queues", "tree"])
def test_freed_nodes_go_to_the_backlog_and_nobody_is_evicted(name):
    _, faults = backlog.measure(FullCluster(0.05), BACKLOGS[name], 0.2, 24, math.inf)
    assert not faults


@pytest.mark.parametrize("name", reclaim.PLAIN)
def test_the_same_pods_reclaim_in_queues_and_preempt_without(name, capsys):
    scenes = workloads(0.05)
    assert scenes[name].batches() == scenes[reclaim.PLAIN[name]].batches()
    reclaim.compare(scenes, name)
    plain, queued = capsys.readouterr().out.splitlines()
    assert "for priority" in plain
    assert "for reclaim" in queued


def test_the_site_binds_every_timed_pod_past_its_backlog_and_evicts_nobody():
    site = workloads(0.1)["site"]
    decisions = list(reclaim.simulated(site).schedule())
    bound = {e.pod.name for each in decisions if isinstance(each, Bind) for e in each.placements}
    assert bound == {f"pod-{index}" for index in range(site.count)}
    assert {type(each) for each in decisions} == {Bind, Wait}


def test_a_row_gives_medians_with_their_range_over_the_rounds():
    rates = {KUBE: (100, 200, 400), OURS: (500, 300, 600)}
    results = {("w", who): [Result({"rate": e}) for e in each] for who, each in rates.items()}
    assert Row("Title", "w", target=3).judge(results) == (
        "| Title | 200 (100 to 400) | 500 (300 to 600) | 2.5 (1.5 to 5) | Missed: at least 3 |",
        True,
    )


def test_shifted_copies_differ_by_seconds_and_repeat():
    jobs = [traces.Job(100 * index, 50, 1) for index in range(200)]
    copy = shifted.shifted(jobs, 1)
    assert copy == shifted.shifted(jobs, 1) != shifted.shifted(jobs, 2)
    assert {new.submit - old.submit for old, new in zip(jobs, copy, strict=True)} == set(range(11))


def test_the_copies_count_the_work_that_a_reclaim_loses(tmp_path, capsys):
    jobs = [traces.Job(0, 72_000, 8, "borrower"), traces.Job(36_000, 72_000, 8, "owner")]
    policy = traces.queues({"borrower": 0, "owner": 8}, "guarantee")
    missed = shifted.compare(jobs, traces.nodes(1), policy, [sys.executable], 2, 1, tmp_path)
    assert missed == ["mean work lost"]
    *_, copy, _, evictions, lost, _ = capsys.readouterr().out.split("|")
    assert (copy.strip(), int(evictions)) == ("mean", 1)
    assert float(lost.strip(" %")) == pytest.approx(25, abs=0.1)
