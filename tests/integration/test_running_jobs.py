"""Jobs are repaired, restarted, expelled and moved, under the real Job and disruption controllers.

No Job here survives one counted failure, and each test kills the scheduler midway.
"""

import json
import math
import re

from tests.support.api import wait_for
from tests.support.controlled import UNREACHABLE
from tests.support.invariants import assert_no_overcommit
from tests.support.kubelet import end_pod
from tests.support.objects import configmap, gang, manifest, node, pod, taint
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

CONTROLLERS = ("job", "disruption")
FINALIZER = "batch.kubernetes.io/job-tracking"
MARK, MOVED = "policysched.io/eviction", "policysched.io/moved"
PACE = "policysched-policies-pace"
EVICTING = "POST .*/eviction$"  # and not rehearsing


def job(name, size=1, gpu=8, grace=300, labels=None, **spec):
    labels = {"app": name, **(gang(name, size) if size > 1 else {}), **(labels or {})}
    member = pod(name, gpu=gpu, restartPolicy="Never", terminationGracePeriodSeconds=grace, **spec)
    template = {"metadata": {"labels": labels}, "spec": member["spec"]}
    fields = {"parallelism": size, "completions": size, "backoffLimit": 0, "template": template}
    return manifest("batch/v1", "Job", name, namespace="default", spec=fields)


def budget(app, minimum):
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": minimum}
    return manifest("policy/v1", "PodDisruptionBudget", app, namespace="default", spec=spec)


def name_of(found):
    return found["metadata"]["name"]


def leaving(api, app):
    found = api.list("Pod", labelSelector=f"app={app}")
    return [each for each in found if "deletionTimestamp" in each["metadata"]]


def staying(api, app):
    found = api.list("Pod", labelSelector=f"app={app}")
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def wait_until_on(scheduler, api, app, *nodes):
    """Starts the pods as their kubelets would, and returns them by node."""

    def placed():
        found = sorted(staying(api, app), key=lambda each: each["spec"].get("nodeName", ""))
        return [each["spec"].get("nodeName") for each in found] == list(nodes) and found

    found = scheduler.wait_for(placed, f"{app} to be on {nodes}")
    return [api.set_phase(name_of(each)) for each in found]


def wait_until_allowed(api, app, disruptions):
    def is_so():
        found = api.get("PodDisruptionBudget", app)
        status = found["status"]
        is_fresh = status.get("observedGeneration") == found["metadata"]["generation"]
        return is_fresh and status["disruptionsAllowed"] == disruptions

    wait_for(is_so, f"the budget of {app} to allow {disruptions}")


def stop_victims(scheduler, api, app, count):
    scheduler.wait_for(lambda: len(leaving(api, app)) == count, f"{count} victims of {app}")
    for each in leaving(api, app):
        end_pod(api, each, 143)


def kill_before_it_evicts(cluster, api, app, *flags, request=EVICTING, passing=0):
    """Every victim is then marked, and `passing` of these requests have gone through."""
    with Proxy(cluster) as proxy:
        proxy.spoil(request, times=passing)
        held = proxy.spoil(request, hold=True, times=math.inf)
        doomed = Scheduler(cluster, *flags, kubeconfig=proxy.kubeconfig)
        doomed.wait_for(lambda: held.hits, "an eviction")
        doomed.kill()
    marked = [e for e in staying(api, app) if MARK in e["metadata"].get("annotations", ())]
    assert marked
    assert not any("finalizers" in each["metadata"] for each in marked)


def evictions(cause):
    return f'policysched_evictions_total{{cause="{cause}"}}'


def wait_for_metric(scheduler, series, value):
    scheduler.wait_for(lambda: scheduler.metrics().get(series) == value, f"{series} to be {value}")


def due(obstacle):
    return f'policysched_pods_due_for_expulsion{{obstacle="{obstacle}"}}'


def assert_they_complete_with_no_failure(api, *apps):
    assert_no_overcommit(api)
    for app in apps:
        for each in staying(api, app):
            assert each["spec"]["nodeName"]
            assert each["metadata"]["finalizers"] == [FINALIZER]
            end_pod(api, each, 0)
    for app in apps:

        def ended(app=app):
            status = api.get("batch/v1/Job", app)["status"]
            return ("completionTime" in status or status.get("failed")) and status

        assert not wait_for(ended, f"{app} to end").get("failed"), app


def lose(api, member):
    """As the node's controllers would: it is tainted, and its pod is deleted and never goes."""
    api.patch("Node", member["spec"]["nodeName"], {"spec": {"taints": [taint(UNREACHABLE)]}})
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    patch = {"status": {"conditions": [condition]}}
    api.patch("Pod", name_of(member), patch, subresource="status", how="strategic")
    # The Job's controller would count this loss, which is none of our doing.
    api.patch("Pod", name_of(member), {"metadata": {"finalizers": None}})
    api.delete("Pod", name_of(member), gracePeriodSeconds=1)


def test_a_gang_that_loses_nodes_is_repaired_then_restarted_then_the_first_victim(cluster, api):
    def rack(number, names):
        return [node(name, gpu=8, labels={"rack": number}) for name in names]

    policy = """
    queue train { limit gpu 16 }
    queue "*" {}
    policy p { queue by pod.labels["app"]  gang within "rack" }
    """
    api.create_all([configmap({"p.pol": policy}), *rack("1", "ab"), job("train", 2)])
    api.create(budget("train", 2))  # a gang that does no work is not kept by it
    cluster.start_controllers(CONTROLLERS)
    scheduler = Scheduler(cluster)
    survivor, lost = wait_until_on(scheduler, api, "train", "a", "b")

    api.create_all([*rack("1", "c"), *rack("2", "de")])
    lose(api, lost)
    kept, lost = wait_until_on(scheduler, api, "train", "a", "c")
    assert name_of(kept) == name_of(survivor)
    assert len(leaving(api, "train")) == 1  # with which the queue would be past its limit

    scheduler.kill()
    lose(api, lost)
    soon = "--release-after=1s"
    kill_before_it_evicts(cluster, api, "train", soon, request="DELETE .*/train-")
    scheduler = Scheduler(cluster, soon)
    wait_for_metric(scheduler, evictions("restart"), 1)
    scheduler.kill()
    api.create(pod("backlog", gpu=8, labels={"app": "backlog"}, nodeSelector={"rack": "2"}))
    scheduler = Scheduler(cluster, soon)
    scheduler.wait_until_waiting("backlog")
    end_pod(api, api.get("Pod", name_of(survivor)), 143)
    survivor, lost = wait_until_on(scheduler, api, "train", "d", "e")

    api.delete("Pod", "backlog")
    api.create(pod("cheap", gpu=8, node="x", priority=-9, labels={"app": "other"}))
    api.delete("Node", "a")
    api.create(node("x", gpu=8, labels={"rack": "2"}, taints=["closed"]))  # to the gang
    lose(api, lost)
    wait_for_metric(scheduler, "policysched_stranded_gangs", 1)
    api.create(pod("new", gpu=8, labels={"app": "other"}, tolerations=[{"key": "closed"}]))
    wait_for_metric(scheduler, evictions("broken"), 1)
    end_pod(api, api.get("Pod", name_of(survivor)), 143)
    assert (scheduler.wait_until_bound("new"), api.node_of("cheap")) == ("d", "x")

    api.create_all(rack("3", "fg"))
    wait_until_on(scheduler, api, "train", "f", "g")
    stop_victims(
        scheduler, api, "train", 3
    )  # on the lost nodes; a Job ends only once they are gone
    assert_they_complete_with_no_failure(api, "train")


def test_jobs_are_expelled_within_their_budget_and_at_a_pace_that_outlasts_crashes(cluster, api):
    policy = 'policy p { expel sick: node.labels["sick"] == "yes" reason "its GPU is sick" }'
    api.create_all([configmap({"p.pol": policy}), node("a", gpu=3), node("b", gpu=1)])
    on = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    api.create_all([job("trio", 3, gpu=1), budget("trio", 1)])
    api.create(job("lone", gpu=1, **on))
    cluster.start_controllers(CONTROLLERS)
    pace = "--expel-share=0%", "--expel-count=3"
    scheduler = Scheduler(cluster, *pace)
    wait_until_on(scheduler, api, "lone", "b")
    wait_until_on(scheduler, api, "trio", *"aaa")
    wait_until_allowed(api, "trio", 2)

    api.create(node("c", gpu=3))
    api.patch("Node", "a", {"metadata": {"labels": {"sick": "yes"}}})
    wait_for_metric(scheduler, due("disruptionBudget"), 3)
    scheduler.kill()
    api.patch("PodDisruptionBudget", "trio", {"spec": {"minAvailable": 0}})
    wait_until_allowed(api, "trio", 3)
    kill_before_it_evicts(cluster, api, "trio", *pace, passing=1)
    assert len(leaving(api, "trio")) == 1

    # The gang has lost a member, so the rest must follow although the budget now says no.
    api.patch("PodDisruptionBudget", "trio", {"spec": {"minAvailable": 9}})
    wait_until_allowed(api, "trio", 0)
    api.patch("Node", "b", {"metadata": {"labels": {"sick": "yes"}}})
    scheduler = Scheduler(cluster, *pace)
    stop_victims(scheduler, api, "trio", 3)
    wait_until_on(scheduler, api, "trio", *"ccc")
    wait_for_metric(scheduler, due("pace"), 1)
    assert not leaving(api, "lone")
    stored = json.loads(api.get("ConfigMap", PACE, "policysched")["data"]["policysched.json"])
    assert [each["pods"] for each in stored["expelled"]] == [3]
    assert_they_complete_with_no_failure(api, "trio", "lone")


def test_a_job_is_moved_within_its_budget_to_room_that_outlasts_crashes(cluster, api):
    policy = 'policy p { movable pod.labels["app"] == "small" }'
    api.create_all([configmap({"p.pol": policy}), node("a", gpu=8), job("small", gpu=4)])
    api.create(budget("small", 1))
    cluster.start_controllers(CONTROLLERS)
    scheduler = Scheduler(cluster)
    [victim] = wait_until_on(scheduler, api, "small", "a")
    api.create_all([node("b", gpu=8), pod("fixed", gpu=4, node="b")])
    api.create(pod("big", gpu=8))
    scheduler.wait_until_waiting("big", "Insufficient")
    scheduler.kill()
    assert api.get("Pod", name_of(victim)) == victim

    api.patch("PodDisruptionBudget", "small", {"spec": {"minAvailable": 0}})
    wait_until_allowed(api, "small", 1)
    kill_before_it_evicts(cluster, api, "small")
    with Proxy(cluster) as proxy:
        evicting = proxy.spoil(EVICTING, hold=True)
        binding = proxy.spoil("/binding", status=503, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for(lambda: evicting.hits, "the move")
        assert "undoing the interrupted eviction" in scheduler.log
        # The eviction now conflicts, after it has used up the budget.
        api.patch("Pod", name_of(victim), {"metadata": {"annotations": {"edited": "meanwhile"}}})
        proxy.release()
        scheduler.wait_for_log(f"moved default/{name_of(victim)} from a to b for default/big")
        scheduler.wait_for(lambda: binding.hits, "the replacement's bind")
        scheduler.kill()

    [marked] = leaving(api, "small")
    assert json.loads(marked["metadata"]["annotations"][MARK])["destination"] == "b"
    api.create(pod("backlog", gpu=4))
    scheduler = Scheduler(cluster)
    [replacement] = wait_until_on(scheduler, api, "small", "b")
    assert json.loads(replacement["metadata"]["annotations"][MOVED])["version"] == 1
    stop_victims(scheduler, api, "small", 1)
    assert (scheduler.wait_until_bound("big"), api.node_of("backlog")) == ("a", None)
    assert_they_complete_with_no_failure(api, "small")


def test_without_its_rights_it_expels_nobody_says_why_and_still_preempts(cluster, api):
    policy = 'policy p { expel pod.labels["app"] == "due" }'
    victims = (pod(name, gpu=1, node="a", labels={"app": "due"}) for name in ("one", "two"))
    api.create_all([configmap({"p.pol": policy}), node("a", gpu=2), *victims])
    for kind, resource in (("ClusterRole", "pods/eviction"), ("Role", PACE)):
        rules = api.get(kind, "policysched", "policysched")["rules"]
        [rule] = (e for e in rules if resource in e["resources"] + e.get("resourceNames", []))
        rule["resourceNames"] = ["two"]
        api.patch(kind, "policysched", {"rules": rules}, "policysched")
    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("warning cannot move or expel", 2)
    assert re.search(
        'default/one for now: .* cannot create resource "pods/eviction"', scheduler.log
    )
    assert re.search(f"default/two for now: the pace cannot be kept .*{PACE}.*403", scheduler.log)
    assert [MARK in str(each) for each in staying(api, "due")] == [False, False]

    api.create(pod("urgent", gpu=2, priority=9))
    scheduler.wait_until_bound("urgent")
    wait_for_metric(scheduler, evictions("priority"), 2)


def test_a_dry_run_logs_moves_and_expulsions_and_takes_them_back(cluster, api):
    rules = 'policy p { movable true  expel late: pod.name == "late" reason "too late" }'
    small = pod("small", gpu=4, node="a")
    owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": "run", "uid": "run"}
    small["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    api.create_all([configmap({"p.pol": rules}), node("a", gpu=8), node("b", gpu=8), node("c")])
    api.create_all([small, pod("fixed", gpu=4, node="b"), pod("late", node="c"), pod("big", gpu=8)])
    with Proxy(cluster) as proxy:
        scheduler = Scheduler(cluster, "--dry-run", kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log("would move default/small from a to b for default/big")
        scheduler.wait_for_log("would expel default/late: p/late expels it: too late")

        api.delete("Pod", "big")
        api.apply(configmap({"p.pol": rules.replace("too late", "still here")}))
        scheduler.wait_for_log("would expel default/late: p/late expels it: still here")
        api.create_all(pod(name, gpu=4) for name in ("one", "two"))
        scheduler.wait_for_log("would bind", 2)
        assert not proxy.count("^(?!GET)")
