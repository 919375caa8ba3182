"""Which allocations, written by two schedulers, amount to more of a device than there is."""

import pytest

from tests.support.devices import DRIVER, claim, device, gpus, resource_slice
from tests.support.objects import node
from tests.support.world import World


def allocated(name, taken, memory=None, **more):
    result = {"request": "r0", "driver": DRIVER, "pool": "a", "device": taken, **more}
    if memory:
        result |= {"shareID": name, "consumedCapacity": {"memory": memory}}
    return claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}}


def partition(name, slices):
    counters = {f"slice-{each}": {"value": "1"} for each in slices}
    return device(name, consumesCounters=[{"counterSet": "card", "counters": counters}])


@pytest.mark.parametrize(
    ("ours", "theirs", "clashes"),
    [
        (("gpu-0",), allocated("theirs", "gpu-0"), True),
        (("gpu-0",), allocated("theirs", "gpu-1"), False),
        (("gpu-0",), allocated("theirs", "gpu-0", adminAccess=True), False),
        (("gpu-0", "50Gi"), allocated("theirs", "gpu-0", "30Gi"), False),
        (("gpu-0", "50Gi"), allocated("theirs", "gpu-0", "31Gi"), True),
        (("left",), allocated("theirs", "right"), False),
        (("left",), allocated("theirs", "both"), True),
    ],
)
def test_devices_shares_and_partitions(ours, theirs, clashes):
    card = {"name": "card", "counters": {f"slice-{each}": {"value": "1"} for each in "01"}}
    parts = [partition("left", "0"), partition("right", "1"), partition("both", "01")]
    published = resource_slice("a", [*gpus(2, shareable=True), *parts], sharedCounters=[card])
    world = World(node("a"), published, allocated("ours", *ours)).run()
    devices = world.engine.cluster.devices
    assert not devices.clashes.current(devices.claims)

    world.add(theirs)
    for _ in range(2):
        found = {key: each.rival for key, each in devices.clashes.current(devices.claims).items()}
        both = {"default/ours": "default/theirs", "default/theirs": "default/ours"}
        assert found == (both if clashes else {})
    world.add(claim("theirs"))
    assert not devices.clashes.current(devices.claims)
