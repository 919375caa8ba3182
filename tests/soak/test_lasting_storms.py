"""With failures that never end: bystanders are bound, and gangs that cannot start are released."""

from collections import Counter

import pytest

from policysched._engine import Engine
from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.storm.cluster import claim_key, cpu_of, group_of, is_terminating, node_of
from tests.support.storm.lasting import BUDGETS, CLASSES, LastingStorm, Trouble

BATCH = 24
FLOORS = {
    "Release": 5,
    "released after a restart": 3,
    "bystander bound": 50,
    "bystander without victims": 10,
    "placed while a kind was unavailable": 50,
    "waits for a kind, and says so": 2,
    "denied everywhere": 50,
    "denied on a node": 20,
    "victim lingering": 1,
    "victim undeletable": 1,
}
CAPS = {
    "gang": {"a member could not be deleted": 0.1, "it lost a member": 0.1},
    "bystander bound": {"its room is kept for another job": 0.6},
}


def check_gangs(storm):
    counts = Counter()
    for name, history in storm.gangs.items():
        bound = storm.bound_members(name)
        counts["gang"] += 1
        if not 0 < len(bound) < history.minimum:
            continue
        if bound & storm.have_run:
            counts["ran, lost members and was kept"] += 1
        elif any(storm.troubles[uid] is Trouble.UNDELETABLE for uid in bound) and (
            history.eviction_cut_short
        ):
            counts["excused: a member could not be deleted"] += 1
        elif history.deleted or history.evicted:
            # From then on, nothing on the pods shows that it never had its minimum.
            counts["excused: it lost a member"] += 1
        else:
            raise AssertionError(f"{name} never started, and is not released: {history}")
    return counts


def check_bystanders(storm):
    """Those that go alone, and whose binds would be accepted."""
    counts, cluster = Counter(), storm.cluster
    nodes = [name for name in cluster.nodes if not storm.is_closed(name)]
    kept = nodes_kept(storm)
    usable = [name for name in nodes if name != storm.denied_node and name not in kept]
    for uid, manifest in cluster.pods.items():
        if group_of(manifest) or storm.troubles[uid] is Trouble.DENIED:
            continue
        if node_of(manifest):
            counts["bystander bound"] += 1
            continue
        if is_terminating(manifest):
            assert storm.engine.cluster.placed(uid) is None, f"{uid} keeps room that it cannot use"
            counts["evicted before its bind"] += 1
            continue
        wait = storm.waits[uid]
        lacks_volume = claim_key(uid) in cluster.claims and not cluster.volume_of(uid)
        if lacks_volume and CLASSES in storm.unavailable:
            assert CLASSES in wait.message, f"{uid} says: {wait.message}"
            counts["waits for a kind, and says so"] += 1
        elif cluster.how_many_fit([uid], kept) and not cluster.how_many_fit([uid], usable):
            counts["excused: its room is kept for another job"] += 1
        else:
            assert not cluster.how_many_fit([uid], usable), f"{uid} fits, and says: {wait.message}"
            counts["bystander without room"] += 1
            # A pod that has a node to try, even one that refuses it, evicts nobody.
            if BUDGETS not in storm.unavailable and wait.reason != "SchedulerError":
                assert not could_preempt(storm, manifest, usable), f"{uid} says: {wait.message}"
                counts["bystander without victims"] += 1
    return counts


def nodes_kept(storm):
    """By a hold, or as the place of a gang's member whose bind was refused."""
    engine = storm.engine
    on_node = engine._placer.reservations.on_node
    return {
        name
        for name in storm.cluster.nodes
        if any(each.terms.is_hold or engine.gang_of(uid) for uid, each in on_node(name).items())
    }


def could_preempt(storm, manifest, nodes):
    """For a pod without a claim, by evicting only lone pods that would really leave."""
    cluster = storm.cluster
    if claim_key(manifest["metadata"]["uid"]) in cluster.claims:
        return False

    def would_leave(other):
        return (
            other["spec"]["priority"] < manifest["spec"]["priority"]
            and not (group_of(other) or is_terminating(other))
            and storm.troubles[other["metadata"]["uid"]] is Trouble.NONE
        )

    return any(
        cluster.free(name) + sum(map(cpu_of, filter(would_leave, cluster.on(name))))
        >= cpu_of(manifest)
        for name in nodes
    )


def run_and_check(seed, **options):
    storm = LastingStorm(seed, **options).run()
    return check_gangs(storm) + check_bystanders(storm) + storm.seen


@pytest.mark.parametrize("first", firsts(BATCH))
def test_failures_that_last_stay_with_those_whom_they_strike(first, audit):
    check_storm(run_batch(run_and_check, first, BATCH), audit, FLOORS, CAPS)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(86, id="its only bound member was bound at a later try"),
        pytest.param(103, id="a member joined in the same second"),
    ],
)
def test_a_gang_is_released_after_a_restart_although(seed):
    assert run_and_check(seed)["released after a restart"]


def test_a_storm_catches_an_engine_that_releases_nothing():
    class Hoarding(Engine):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self._starts.take_releases = lambda: iter(())

        def next_deadline(self):
            return None

    with pytest.raises(AssertionError, match="is not released"):
        run_batch(lambda seed: run_and_check(seed, engine_class=Hoarding), 0, BATCH)
