"""After any storm: no node overcommitted, no gang partly bound, and every pod that fits bound."""

import re
from collections import Counter

import pytest

from policysched._engine import Engine
from tests.support.storm.batches import check_storm, firsts, run_batch
from tests.support.storm.cluster import group_of, node_of, rack_of
from tests.support.storm.gangs import Fault, Loss
from tests.support.storm.run import Storm

BATCH = 100
# The least that a batch must show, about half of what is usual, or it proves too little.
FLOORS = {
    "checked": 100,
    "checked in one rack": 18,
    "checked with claims": 12,
    "repaired": 35,
    f"repaired: {Fault.REFUSED}": 22,
    f"repaired: {Fault.CRASH}": 10,
    f"repaired: {Fault.DELETED}": 10,
    "Evict": 30,
    "eviction failed": 3,
    "volume": 150,
    "volume failed": 12,
    "lost": 150,
}
LEAST_SHARE_CHECKED = 0.7
CAPS = {
    "checked": {
        "eviction cut short": 0.1,
        "member deleted, and not replaced": 0.3,
        **{f"{fault}, then {loss}": 0.07 for fault in Fault for loss in Loss},
    },
    "waiting pod": {"its room is held, though its message is older": 0.02},
}


def check_gangs(storm):
    """Counts the gangs that have a bound member, by how they ended."""
    counts = Counter()
    for name, history in storm.gangs.items():
        members = storm.cluster.members(name)
        bound = sum(1 for each in members.values() if node_of(each))
        if not bound:
            continue
        counts["started"] += 1
        excuse = history.excuse(len(members))
        if excuse is None:
            assert bound >= history.minimum, f"{name} is partly bound: {history}"
            counts["checked"] += 1
            counts["repaired"] += bool(history.repairs)
            counts["checked in one rack"] += history.in_one_rack
            counts["checked with claims"] += history.with_claims
            counts.update(f"repaired: {fault}" for fault in history.repairs)
        else:
            counts[f"excused: {excuse}"] += 1
    return counts


def check_waiting_pods(storm):
    """Counts the pods that fit only in held room, though their messages name no hold."""
    cluster = storm.cluster
    waiting = [storm.waits[uid] for uid, each in cluster.pods.items() if not node_of(each)]
    holding = [each for each in waiting if "Room is being held for it" in each.message]
    holders = {each.gang or each.pod.full_name: each.pod for each in holding}
    behind_a_hold = set()
    for uid, manifest in cluster.pods.items():
        if node_of(manifest):
            continue
        wait = storm.waits[uid]
        assert not wait.nominated_node, f"{uid} has a stale nomination"
        if held := re.search(r"were held for (?:gang|pod) (default/[\w-]+)", wait.message):
            assert held[1] in holders, f"{uid} waits for a hold that has ended"
        elif fits(storm, uid):
            outranked = any(each.priority >= wait.pod.priority for each in holders.values())
            assert outranked, f"{uid} fits, and says: {wait.message}"
            behind_a_hold.add(uid)
    if behind_a_hold:
        # A message may be older than the hold, or be about another rack. A new attempt tells
        # these pods from those whose wake-up was missed.
        missed = behind_a_hold & storm.retry_every_pod()
        assert not missed, f"{missed} fit, and were not woken"
    return Counter(
        {
            "waiting pod": len(waiting),
            "excused: its room is held, though its message is older": len(behind_a_hold),
        }
    )


def fits(storm, uid):
    cluster = storm.cluster
    nodes = [name for name in cluster.nodes if not storm.is_closed(name)]
    history = storm.gangs.get(group_of(cluster.pods[uid]))
    if history is None:
        return cluster.how_many_fit([uid], nodes) > 0
    members = cluster.members(history.name)
    waiting = [each for each in members if not node_of(members[each])]
    missing = history.minimum - (len(members) - len(waiting))
    domains = [nodes]
    if history.in_one_rack:
        used = {rack_of(name) for name in map(node_of, members.values()) if name in cluster.nodes}
        racks = [rack for rack in set(map(rack_of, nodes)) if used <= {rack}]
        domains = [[name for name in nodes if rack_of(name) == rack] for rack in racks]
    together = waiting if missing > 0 else [uid]
    return any(cluster.how_many_fit(together, each) >= max(missing, 1) for each in domains)


def check_charges(storm):
    charged = {each.pod.uid: each.node for each in storm.engine.cluster.assigned_pods()}
    pods = storm.cluster.pods
    assert charged == {uid: node_of(each) for uid, each in pods.items() if node_of(each)}


def run_and_check(seed, **options):
    storm = Storm(seed, **options).run()
    counts = check_gangs(storm)
    check_charges(storm)
    return counts + check_waiting_pods(storm) + storm.seen


@pytest.mark.parametrize("seed", [132, 661])
def test_no_message_names_a_hold_that_has_passed_to_another_gang(seed):
    assert run_and_check(seed)["Wait"]


@pytest.mark.parametrize("first", firsts(BATCH))
def test_the_invariants_hold_after_reordered_repeated_and_lost_events(first, audit):
    counts = run_batch(run_and_check, first, BATCH)
    check_storm(counts, audit, FLOORS, CAPS)
    assert counts["checked"] >= LEAST_SHARE_CHECKED * counts["started"]


def test_a_storm_catches_an_engine_that_gives_away_the_room_of_a_refused_member():
    class Careless(Engine):
        def forget(self, uid, message):
            super().forget(uid, message)
            self._committer.books.release([uid])

    with pytest.raises(AssertionError, match=r"took the room of|is partly bound"):
        sum((run_and_check(seed, engine_class=Careless) for seed in range(BATCH)), Counter())
