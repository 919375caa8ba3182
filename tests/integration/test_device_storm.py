"""Claims come and go while writes are lost, the watch of claims lags, and the scheduler is killed.

Every version of every claim is judged, since a device that is given twice may be so only briefly.
Set DEVICE_STORM_ROUNDS for a longer storm.
"""

import os
import random
from contextlib import suppress

from tests.support.allocations import check_devices, given_twice, results_of
from tests.support.api import ApiError
from tests.support.devices import (
    claim_template,
    device,
    device_class,
    gpus,
    resource_slice,
    using,
    wanted,
)
from tests.support.objects import configmap, gang, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

ROUNDS = int(os.environ.get("DEVICE_STORM_ROUNDS", "6"))
WRITES = ("PATCH .*/resourceclaims/[^/]+$", "PATCH .*/resourceclaims/.*/status", "/binding")
LOSSES = ({"lose_reply": True}, {"status": 504}, {"status": 403})


def claims_over_time(changes):
    """The claims as they were after each change."""
    claims = {}
    for change in changes:
        uid = change["object"]["metadata"]["uid"]
        claims[uid] = {} if change["type"] == "DELETED" else change["object"]
        yield claims.values()


def test_no_version_of_the_claims_gives_a_device_twice(cluster, api):
    dice = random.Random(ROUNDS)
    published = [*gpus(2), device("shared", capacity={"cores": 100}, shareable=True)]
    slices = [resource_slice(name, published) for name in "ab"]
    api.create_all([configmap({"none.pol": "# No rules."}), node("a"), node("b"), *slices])
    api.create(claim_template("whole", wanted("!device.allowMultipleAllocations")))
    api.create(claim_template("share", wanted(capacity={"requests": {"cores": "40"}})))
    api.create(device_class())
    cluster.start_controllers(["resourceclaim-controller"])

    def running():
        return [name for name, place in sorted(api.placements().items()) if place]

    def finish(names):
        for name in names:
            with suppress(ApiError):  # it was preempted
                api.delete("Pod", name, gracePeriodSeconds=0)

    with api.changes("ResourceClaim") as changes, Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        for turn in range(ROUNDS):
            proxy.claims_lag = dice.choice([0, 0.3])
            for write in WRITES:
                proxy.spoil(write, **dice.choice(LOSSES))
            for i in range(6):
                fields = (
                    {"labels": gang(f"g{turn}", 2)} if i < 2 else {"priority": dice.randrange(2)}
                )
                template = dice.choice(["whole", "share"])
                api.create(pod(f"p{turn}-{i}", **using(templates=[template]), **fields))
            bound = scheduler.wait_for(lambda: running()[3:] and running(), "four pods to run")
            finish(dice.sample(bound, 4))
            if turn % 4 == 2:
                scheduler.kill()
                assert "Traceback" not in scheduler.log
                scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.kill()
        assert "Traceback" not in scheduler.log

    most = 0
    for claims in claims_over_time(changes):
        assert not given_twice(slices, claims)
        most = max(most, sum(map(bool, map(results_of, claims))))
    assert most >= 4
    check_devices(api)
