import gc
import tracemalloc

from tests.support.objects import pod
from tests.support.world import decode


def giant(serial, name="p"):
    return pod(name, nodeSelector={f"key-{serial}-{i}": "v" * 4000 for i in range(50)})


def test_replicas_share_their_spec_however_large():
    assert decode(pod("a", 1)).spec is decode(pod("b", 1)).spec
    assert decode(giant(0, "a")).spec is decode(giant(0, "b")).spec


def test_a_spec_is_shared_however_many_others_are_in_use():
    first = decode(pod("a", 1))
    others = [decode(pod("b", 1, f"{size}Mi")) for size in range(1, 10_000)]
    assert decode(pod("c", 1)).spec is first.spec
    assert decode(pod("d", 1, "1Mi")).spec is others[0].spec


def test_giant_pods_that_are_gone_hold_a_bounded_amount_of_memory():
    tracemalloc.start()
    try:
        for serial in range(150):  # 30 MB of JSON
            decode(giant(serial))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 15e6
