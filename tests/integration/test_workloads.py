"""Everyday workloads, made by the real controllers."""

import math

import pytest

from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.invariants import assert_no_overcommit
from tests.support.objects import configmap, manifest, node, pod
from tests.support.operators import VERSIONS, create_job, definition, owned
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

ZONE = "topology.kubernetes.io/zone"
WEB = {"matchLabels": {"app": "web"}}


@pytest.fixture
def scheduler(cluster, api):
    api.create(configmap({"empty.pol": "policy none {}"}))
    cluster.start_controllers()
    return Scheduler(cluster)


def test_a_deployment_with_anti_affinity_and_zone_spread_rolls_over(api, scheduler):
    api.create_all([node(f"{zone}{i}", labels={ZONE: zone}) for zone in "abc" for i in range(2)])
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": WEB}
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    template = pod(
        "web",
        "1",
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        topologySpreadConstraints=[spread | {"labelSelector": WEB}],
    )

    def roll_out(version):
        metadata = {"labels": {"app": "web", "version": version}}
        # Every node is taken, so each new pod must wait for an old one to leave.
        strategy = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 1}}
        spec = {"replicas": 6, "selector": WEB, "strategy": strategy}
        spec["template"] = {"metadata": metadata, "spec": template["spec"]}
        api.apply(manifest("apps/v1", "Deployment", "web", namespace="default", spec=spec))

        def all_run():
            pods = api.list("Pod")
            bound = [each for each in pods if "nodeName" in each["spec"]]
            assert len({each["spec"]["nodeName"] for each in bound}) == len(bound)
            for each in bound:
                if each["status"]["phase"] == "Pending":
                    api.set_phase(each["metadata"]["name"])
            return [each["metadata"]["labels"]["version"] for each in pods] == [version] * len(
                bound
            ) and len(bound) == 6

        scheduler.wait_for(all_run, f"{version} to roll out", timeout=60)

    roll_out("v1")
    roll_out("v2")
    assert sorted(api.placements().values()) == ["a0", "a1", "b0", "b1", "c0", "c1"]


def test_a_preemption_prefers_victims_that_no_budget_protects(api, scheduler):
    api.create_all([node("a"), node("b")])
    api.create(pod("guarded", "4", node="a", labels={"app": "web"}))
    api.create(pod("bare", "4", node="b", priority=10, terminationGracePeriodSeconds=600))
    for name in ("guarded", "bare"):
        api.set_phase(name)
    spec = {"selector": WEB, "minAvailable": 1}
    api.create(manifest("policy/v1", "PodDisruptionBudget", "web", namespace="default", spec=spec))
    wait_for(
        lambda: api.get("PodDisruptionBudget", "web")["status"]["currentHealthy"] == 1,
        "the disruption controller to count the pod",
    )

    urgent = api.create(pod("urgent", "4", priority=100))
    scheduler.wait_for(
        lambda: "deletionTimestamp" in api.get("Pod", "bare")["metadata"], "a victim"
    )
    conditions = {each["type"]: each for each in api.get("Pod", "bare")["status"]["conditions"]}
    assert conditions["DisruptionTarget"]["reason"] == "PreemptionByScheduler"
    scheduler.wait_until_waiting("urgent", "2 Insufficient cpu")
    assert api.get("Pod", "urgent")["status"]["nominatedNodeName"] == "b"
    [event] = scheduler.wait_for(lambda: api.events("bare"), "the victim's event")
    assert event["message"] == (
        f"Preempted by pod {urgent['metadata']['uid']} on node b "
        "to accommodate a higher priority pod; the preemptor is urgent"
    )

    api.delete("Pod", "bare", gracePeriodSeconds=0)
    assert scheduler.wait_until_bound("urgent") == "b"
    assert api.placements() == {"guarded": "a", "urgent": "b"}
    assert_no_overcommit(api)


def test_a_nomination_to_a_node_that_is_cordoned_is_cleared(api, scheduler):
    api.create(node("n"))
    api.create(pod("victim", "4", node="n", terminationGracePeriodSeconds=600))
    api.create(pod("urgent", "4", priority=100))

    def nominated():
        return api.get("Pod", "urgent")["status"].get("nominatedNodeName")

    scheduler.wait_for(nominated, "a nomination")
    api.patch("Node", "n", {"spec": {"unschedulable": True}})
    scheduler.wait_until_waiting("urgent", "1 node(s) were unschedulable")
    assert nominated() is None


def test_a_pod_whose_resource_claim_is_absent_waits_and_says_why(api, scheduler):
    api.create(node("n"))
    api.create(pod("p", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    condition = scheduler.wait_until_waiting("p", 'resourceclaim "gpu" not found')
    assert condition["reason"] == "RefusedByPolicy"


QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
FROM_WORKLOADS = f"""queue research {{ limit gpu 4 }}
queue "*" {{}}
policy teams {{ queue by pod.workload.labels["{QUEUE_LABEL}"] ?? "shared" }}
{(ROOT / "policies/examples/training-jobs.pol").read_text()}"""


def test_an_unedited_job_is_a_gang_in_the_queue_that_its_own_label_names(cluster, api):
    def submit(name):
        spec = {"parallelism": 4, "completions": 4}
        spec["template"] = {"spec": pod("", gpu=1, restartPolicy="Never")["spec"]}
        labels = {QUEUE_LABEL: "research"}
        api.create(manifest("batch/v1", "Job", name, namespace="default", labels=labels, spec=spec))

    def pods_of(job):
        pods = api.list("Pod", labelSelector=f"job-name={job}")
        return [each["metadata"]["name"] for each in pods] if len(pods) == 4 else None

    def all_wait(job, saying):
        for name in scheduler.wait_for(lambda: pods_of(job), f"the pods of {job}"):
            scheduler.wait_until_waiting(name, saying)

    api.create_all([configmap({"a.pol": FROM_WORKLOADS}), node("small", gpu=3)])
    cluster.start_controllers()
    scheduler = Scheduler(cluster)
    submit("first")
    all_wait("first", "4 are needed and 3 would fit")
    api.create(node("large", gpu=8))
    for name in pods_of("first"):
        scheduler.wait_until_bound(name)
    submit("second")
    all_wait("second", "research")

    # The first Job's pods still count in their queue once it is gone, even for a new scheduler.
    api.delete("batch/v1/Job", "first", propagationPolicy="Orphan")
    wait_for(lambda: api.get("batch/v1/Job", "first") is None, "the Job to go")
    assert scheduler.stop() == 0
    scheduler = Scheduler(cluster)
    submit("third")
    all_wait("third", "research")
    api.patch("batch/v1/Job", "second", {"metadata": {"labels": {QUEUE_LABEL: "other"}}})
    for name in pods_of("second"):
        scheduler.wait_until_bound(name)
    assert not any(map(api.node_of, pods_of("third")))


def test_workloads_are_watched_only_on_demand_and_a_forbidden_kind_stops_only_its_pods(
    cluster, api
):
    def use(text):
        api.patch("ConfigMap", "policysched-policies", {"data": {"a.pol": text}}, "policysched")

    api.create_all([configmap({"a.pol": "policy none {}"}), node("n")])
    api.create_all(definition(VERSIONS[kind], kind) for kind in ("PyTorchJob", "TFJob"))
    torch, tensor = create_job(api, "PyTorchJob"), create_job(api, "TFJob")
    with Proxy(cluster) as proxy:
        forbidden = proxy.spoil("/tfjobs", status=403, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        api.create(owned(pod("before"), tensor))
        scheduler.wait_until_bound("before")
        assert proxy.count("/deployments|jobset|pytorchjobs.*watch") == 0

        use(FROM_WORKLOADS)
        scheduler.wait_for(lambda: proxy.count("pytorchjobs.*watch"), "the new watches")
        api.create_all([owned(pod("torch"), torch), owned(pod("tensor"), tensor), pod("bare")])
        scheduler.wait_until_waiting("tensor", "TFJob objects, which the scheduler cannot read")
        assert scheduler.wait_until_bound("torch") == scheduler.wait_until_bound("bare")

        use("policy none {}")
        scheduler.wait_until_bound("tensor")
        forbidden.times = 0
        use(FROM_WORKLOADS)
        scheduler.wait_for(lambda: proxy.count("pytorchjobs.*watch") > 1, "the watches again")
        api.create(owned(pod("after"), tensor))
        scheduler.wait_until_bound("after")
