"""After any storm: no node overcommitted, no gang partly bound, and every pod that fits bound."""

import os
from collections import Counter

import pytest

from tests.support.storm import Storm, group_of, label_of, node_of

SEEDS = int(os.environ.get("SOAK_SEEDS", "60"))
BATCH = 20


def check_at_rest(storm):
    bound = Counter(group_of(each) for each in storm.pods.values() if node_of(each))
    sizes = Counter(map(group_of, storm.pods.values()))
    for uid, manifest in storm.pods.items():
        group = group_of(manifest)
        minimum = int(label_of(manifest, "minAvailable") or 0)
        if group not in storm.excused:
            assert not 0 < bound[group] < minimum, f"{group} is partly bound"
        if node_of(manifest):
            continue
        wait = storm.waits[uid]
        assert not wait.nominated_node, f"{uid} has a stale nomination"
        if "were held for gang" in wait.message:
            assert storm.engine.placer.nominator.holder(), f"{uid} waits for a hold that has ended"
        elif sizes[group] >= minimum:
            needed = max(minimum - bound[group], 1)
            assert storm.slots_for(manifest) < needed, f"{uid} fits, and says: {wait.message}"

    charged = {each.pod.uid: each.node for each in storm.engine.cluster.assigned_pods()}
    assert charged == {uid: node_of(each) for uid, each in storm.pods.items() if node_of(each)}


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_invariants_hold_after_reordered_repeated_and_lost_events(first):
    seen = Counter()
    for seed in range(first, first + BATCH):
        try:
            storm = Storm(seed).run()
            check_at_rest(storm)
        except Exception as error:
            error.add_note(f"to repeat: Storm({seed}).run()")
            raise
        seen += storm.seen
    assert all(seen[what] for what in ("Bind", "Wait", "Evict", "refused", "lost"))
