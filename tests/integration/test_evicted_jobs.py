"""A Job that is evicted counts nothing and comes back, under the real Job controller."""

import math

import pytest

from tests.support.admission import denying_deletion
from tests.support.api import ApiError, wait_for
from tests.support.kubelet import end_pod
from tests.support.objects import configmap, gang, manifest, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

SIZE = 16
FINALIZER = "batch.kubernetes.io/job-tracking"
MARK = "policysched.io/eviction"
POLICY = """
queue owner { guarantee cpu 64 }
queue borrower {}
policy teams { queue by pod.labels["team"] }
"""


@pytest.fixture(autouse=True)
def _queues(api):
    api.create(configmap({"queues.pol": POLICY}))


def job(name, exit_code=143, **spec):
    """Its pods exit with this code when they are told to stop."""
    labels = {"team": "borrower", "exit": str(exit_code), **gang(name, SIZE)}
    member = pod(name, 1, restartPolicy="Never", terminationGracePeriodSeconds=30)
    template = {"metadata": {"labels": labels}, "spec": member["spec"]}
    spec |= {"parallelism": SIZE, "completions": SIZE, "template": template}
    return manifest("batch/v1", "Job", name, namespace="default", spec=spec)


def owner(cpu=SIZE, name="owner", **fields):
    return pod(name, cpu, labels={"team": "owner"}, **fields)


def borrowers(api):
    return api.list("Pod", labelSelector="team=borrower")


def is_leaving(found):
    return "deletionTimestamp" in found["metadata"]


def running(api):
    """The names of the bound borrowers, after those that were told to stop have exited."""
    found = borrowers(api)
    for each in filter(is_leaving, found):
        end_pod(api, each, int(each["metadata"]["labels"]["exit"]))
    bound = (each for each in found if "nodeName" in each["spec"] and not is_leaving(each))
    return {each["metadata"]["name"] for each in bound}


def wait_until_running(scheduler, api, count=SIZE):
    return scheduler.wait_for(
        lambda: len(names := running(api)) == count and names, f"{count} pods to run", 60
    )


def is_as_created(found):
    conditions = [each["type"] for each in found["status"]["conditions"]]
    return (
        found["metadata"].get("finalizers") == [FINALIZER]
        and MARK not in found["metadata"]["annotations"]
        and "DisruptionTarget" not in conditions
    )


def marked(api):
    return sum(MARK in each["metadata"].get("annotations", ()) for each in borrowers(api))


def assert_they_complete_with_no_failure(api):
    def statuses():
        return [each["status"] for each in api.list("batch/v1/Job")]

    assert not any(each.get("succeeded") or each.get("conditions") for each in statuses())
    for each in borrowers(api):
        end_pod(api, each, 0)
    wait_for(lambda: all("completionTime" in each for each in statuses()), "the Jobs to complete")
    assert {(each["succeeded"], each.get("failed", 0)) for each in statuses()} == {(SIZE, 0)}


def test_jobs_that_are_reclaimed_ten_times_complete_with_no_failure(cluster, api):
    jobs = [
        job("default"),
        job("graceful", 0),
        job("no-retry", backoffLimit=0),
        job("indexed", 0, backoffLimit=0, completionMode="Indexed", podReplacementPolicy="Failed"),
    ]
    room = SIZE * len(jobs)
    api.create_all([node("only", room, pods=200), *jobs])
    cluster.start_controllers(("job",))
    scheduler = Scheduler(cluster)
    ever_ran = wait_until_running(scheduler, api, room)

    for _ in range(10):
        api.create(owner(room))
        scheduler.wait_for(lambda: not running(api) and api.node_of("owner"), "the reclaim")
        api.delete("Pod", "owner")
        ever_ran |= wait_until_running(scheduler, api, room)

    assert len(ever_ran) == 11 * room
    assert_they_complete_with_no_failure(api)


def test_the_next_leader_undoes_or_finishes_an_eviction_that_a_crash_cut_short(cluster, api):
    api.create_all([node("only", SIZE), job("job", backoffLimit=0)])
    cluster.start_controllers(("job",))
    marks, deletes = "PATCH .*/job-.*/status", "DELETE .*/job-"
    # How many of these calls get through, and then how many pods are marked and are leaving.
    points = {
        "rehearsing": ({deletes: 5}, 0, 0),
        "marking": ({marks: 5}, 5, 0),
        "marked": ({deletes: SIZE}, SIZE, 0),
        "undoing": ({marks: SIZE - 1 + 5}, SIZE - 1 - 5, 0),
        "deleting": ({deletes: SIZE + 5}, SIZE, 5),
    }
    scheduler = Scheduler(cluster)
    for point, (passing, to_be_marked, to_leave) in points.items():
        before = wait_until_running(scheduler, api)
        scheduler.kill()
        with Proxy(cluster) as proxy:
            if point == "undoing":
                proxy.spoil(f"PATCH .*/{min(before)}/status", status=403)
            [(pattern, times)] = passing.items()
            passed = proxy.spoil(pattern, times=times)
            held = proxy.spoil(pattern, hold=True, times=math.inf)
            api.create(owner())
            doomed = Scheduler(cluster, kubeconfig=proxy.kubeconfig)

            def is_there(wanted=(times, to_be_marked, to_leave), passed=passed, held=held):
                leaving = sum(map(is_leaving, borrowers(api)))
                return held.hits and (passed.hits, marked(api), leaving) == wanted

            doomed.wait_for(is_there, f"the point {point}")
            doomed.kill()
        api.delete("Pod", "owner")  # so that only the marks can move the next leader
        running(api)
        scheduler = Scheduler(cluster)
        scheduler.wait_for_log("ready: scheduling")
        scheduler.wait_for(lambda: running(api) and not marked(api), f"no marks after {point}")

        after = wait_until_running(scheduler, api)
        assert after & before == (set() if to_leave else before), point
        assert all(map(is_as_created, borrowers(api))), point
    assert_they_complete_with_no_failure(api)


def test_a_victim_whose_deletion_is_refused_gets_its_finalizer_back(cluster, api):
    guarded = pod("guarded", 1, node="only", labels={"team": "borrower"})
    guarded["metadata"]["finalizers"] = ["example.com/other", FINALIZER]
    api.create_all([node("only", 1), guarded])
    with denying_deletion(api, "guarded"), api.changes("Pod") as changes:
        api.create(owner(1))
        Scheduler(cluster).wait_until_waiting("owner", "could not be deleted")

    seen = [each["object"]["metadata"] for each in changes]
    finalizers = [sorted(each["finalizers"]) for each in seen if each["name"] == "guarded"]
    assert finalizers == [["example.com/other"], [FINALIZER, "example.com/other"]]


def test_a_victim_that_has_just_finished_is_left_to_be_counted(cluster, api):
    victim = pod("victim", 1, node="only", labels={"team": "borrower"})
    victim["metadata"]["finalizers"] = [FINALIZER]
    api.create_all([node("only", 1), victim, owner(1)])
    with Proxy(cluster) as proxy:
        marking = proxy.spoil("PATCH .*/victim/status", hold=True)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for(lambda: marking.hits, "the victim to be chosen")
        finished = api.set_phase("victim", "Succeeded")
        proxy.release()
        scheduler.wait_until_bound("owner")
        assert scheduler.stop() == 0
    assert api.get("Pod", "victim") == finished


def test_evictions_are_carried_out_in_order_with_three_writes_for_each_victim(cluster, api):
    names = [f"g{index}" for index in range(4)]
    api.create_all(node(name, SIZE) for name in names)
    api.create_all(
        pod(f"{name}-{index}", 1, node=name, labels={"team": "borrower", **gang(name, SIZE)})
        for name in names
        for index in range(SIZE)
    )
    api.create_all(owner(name=f"owner-{name}") for name in names)
    with Proxy(cluster) as proxy:
        proxy.spoil("DELETE", hold=True, times=SIZE)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        for name in names:
            scheduler.wait_until_waiting(f"owner-{name}")
        proxy.release()
        for name in names:
            scheduler.wait_until_bound(f"owner-{name}")
        writes = [each for each in proxy.requests if "/pods/g" in each]

    gangs = [each.partition("/pods/")[2][:2] for each in writes]
    first, *_, last = dict.fromkeys(gangs)
    assert len(writes) == 3 * SIZE * len(names)
    assert first not in gangs[gangs.index(last) + SIZE :]


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"team": "owner"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/other"]}},
        {"status": {"phase": "Failed"}},
        {"status": {"conditions": [{"type": "Ready", "status": "True"}]}},
    ],
)
def test_the_scheduler_may_change_no_other_field_of_a_pod(cluster, api, patch):
    api.create(pod("web", labels={"team": "borrower"}))
    with pytest.raises(ApiError, match="the scheduler may not change this"):
        cluster.api_for(cluster.scheduler_token).patch("Pod", "web", patch, subresource="status")
    api.patch("Pod", "web", patch, subresource="status")
