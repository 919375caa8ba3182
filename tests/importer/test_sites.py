"""Under an imported bundle, unedited jobs start, wait and are evicted by their project's rules."""

from collections import Counter

import pytest

from policysched._engine import Evict, Fault, Wait
from policysched._files import Source
from policysched._manifests import load_cluster
from policysched._model import Pod
from policysched._simulator import SimulatedCluster
from tests.support.objects import manifest, namespace
from tests.support.offline import NOW, as_text
from tests.support.sites import bundle_text, hall, job, kueue_job, namespaces, template
from tests.support.world import bundle_of

KUEUE = "kueue.x-k8s.io"


class Site:
    """Jobs go by their name. Their victims are not created again."""

    def __init__(self, project, each=4, more=()):
        self._fixed, self._now = [*hall(each), *more], NOW.timestamp()
        objects = self._load(*([] if more else namespaces()))
        self._cluster = SimulatedCluster(bundle_of(bundle_text(project)), objects, self._now)
        self._pods, self._messages = {}, {}

    def submit(self, *jobs):
        """It takes a second. Returns how many pods of each job are evicted."""
        made = [e for e in self._load(*jobs) if e.kind not in ("Node", "Namespace")]
        for name in (each["metadata"]["name"] for each in jobs):
            self._pods |= {
                e.uid: name for e in made if isinstance(e, Pod) and e.name.startswith(f"{name}-")
            }
        self._cluster.create(made)
        return self.after(1)

    def after(self, seconds):
        self._now += seconds
        self._cluster.engine.advance(self._now)
        evicted = Counter()
        for decision in self._cluster.schedule():
            assert not isinstance(decision, Fault)
            if isinstance(decision, Evict):
                evicted.update(self._pods[each.pod.uid] for each in decision.victims)
            elif isinstance(decision, Wait):
                self._messages[self._pods[decision.pod.uid]] = decision.message
        return evicted

    def nodes(self, name):
        placed = (
            self._cluster.engine.cluster.placed(e) for e in self._pods if self._pods[e] == name
        )
        return [each.node for each in placed if each]

    def runs(self, name):
        """Its pods on each model."""
        return Counter(each.partition("-")[0] for each in self.nodes(name))

    def waits(self, name):
        assert not self.nodes(name)
        return self._messages[name]

    def _load(self, *manifests):
        return load_cluster([Source("site.yaml", as_text(*self._fixed, *manifests))], NOW).objects


def test_kueue_tries_flavors_in_order_and_gives_a_job_one_of_them_or_nothing():
    site = Site("kueue", each=6)  # more GPUs than the quotas allow
    site.submit(kueue_job("vision", "first", 6))
    site.submit(kueue_job("vision", "second", 4))
    site.submit(kueue_job("vision", "third", 3))
    assert (site.runs("first"), site.runs("second")) == ({"h100": 6}, {"a100": 4})
    assert "limit" in site.waits("third")  # 4 of each are left to it, and ads lends no more
    site.submit(kueue_job("ads", "own", 4))
    assert site.runs("own") == {"a100": 4}


def test_kueue_lets_a_queue_borrow_up_to_its_borrowing_limit():
    site = Site("kueue")
    site.submit(job("speech", "large", 4), job("speech", "small", 3))  # its LocalQueue is `default`
    assert ("limit" in site.waits("large"), site.runs("small")) == (True, {"a100": 3})


def test_kueue_reclaims_whole_jobs_and_only_for_a_queue_that_asks_to():
    site = Site("kueue")
    site.submit(kueue_job("vision", "own", 2, model="h100"))
    site.submit(kueue_job("vision", "borrower", 6, model="h100"))
    assert not site.submit(job("speech", "never", 2, model="h100", priorityClassName="build"))
    assert site.waits("never")
    assert site.submit(kueue_job("ads", "owner", 1, model="h100")) == {"borrower": 6}
    assert site.runs("owner") == {"h100": 1}


def test_kueue_gives_a_department_its_quota_back_but_evicts_for_no_other_borrower():
    site = Site("kueue")
    for name, pods in (("own", 4), ("lent", 2), ("more", 2)):
        site.submit(kueue_job("ads", name, pods, model="h100"))
    urgent = {"model": "h100", "priorityClassName": "build"}
    assert site.submit(kueue_job("vision", "both", 4, **urgent)) == {"lent": 2, "more": 2}
    site.submit(kueue_job("ads", "a100s", 4, model="a100"))
    site.submit(job("speech", "cheap", 3, model="a100"))
    assert site.runs("cheap") == {"a100": 3}
    assert not site.submit(kueue_job("ads", "beyond", 2, **urgent | {"model": "a100"}))
    assert site.waits("beyond")


@pytest.mark.parametrize(("team", "evicted"), [("vision", {"low": 8}), ("ads", {})])
def test_kueue_preempts_within_a_queue_only_if_it_is_told_to(team, evicted):
    site = Site("kueue")
    site.submit(kueue_job(team, "low", 8, model="h100"))
    assert (
        site.submit(kueue_job(team, "high", 1, model="h100", priorityClassName="build")) == evicted
    )


def test_kueue_starts_the_job_with_the_higher_workload_priority():
    site, deadline = Site("kueue"), {f"{KUEUE}/priority-class": "deadline"}
    site.submit(kueue_job("ads", "plain", 8), kueue_job("ads", "paper", 8, deadline))
    assert site.runs("paper") == {"h100": 8}


def test_kueue_keeps_a_job_to_the_topology_that_it_asks_for():
    def asking(name, pods, **how):
        marks = {f"{KUEUE}/podset-{key.replace('_', '-')}": value for key, value in how.items()}
        return kueue_job("ads", name, pods, model="h100", marks=marks)

    site = Site("kueue")
    site.submit(asking("wide", 5, required_topology="rack"))
    assert "No rack has room" in site.waits("wide")
    site.submit(asking("near", 3, preferred_topology="kubernetes.io/hostname"))
    assert set(site.nodes("near")) in ({"h100-0", "h100-1"}, {"h100-2", "h100-3"})
    site.submit(asking("loose", 5, preferred_topology="rack"))
    assert site.runs("loose") == {"h100": 5}

    site = Site("kueue")
    sliced = asking("sliced", 6, slice_required_topology="kubernetes.io/hostname", slice_size="2")
    sliced["spec"]["completionMode"] = "Indexed"
    site.submit(sliced)
    nodes = site.nodes("sliced")
    assert (nodes[::2], len(set(nodes))) == (nodes[1::2], 3)


@pytest.mark.parametrize(("group", "racks"), [({}, 2), ({f"{KUEUE}/podset-group-name": "g"}, 0)])
def test_kueue_gives_each_pod_set_a_domain_of_its_own_unless_they_are_a_group(group, racks):
    marks = {f"{KUEUE}/podset-required-topology": "rack"} | group
    each = {"spec": {"parallelism": 3, "template": template(model="h100", marks=marks)}}
    spec = {"replicatedJobs": [{"name": name, "template": each} for name in "ab"]}
    kind, labels = ("jobset.x-k8s.io/v1alpha2", "JobSet"), {f"{KUEUE}/queue-name": "gpus"}
    site = Site("kueue")
    site.submit(manifest(*kind, "set", namespace="ads", labels=labels, spec=spec))
    rack_of = [int(name[-1]) // 2 for name in site.nodes("set")]
    assert len(set(rack_of)) == racks
    assert rack_of == rack_of[:1] * 3 + rack_of[-1:] * 3


def test_kueue_refuses_what_it_would_not_admit_and_leaves_other_jobs_alone():
    site = Site("kueue")
    site.submit(
        kueue_job("guest", "stranger", 1),
        kueue_job("vision", "typo", 1, {f"{KUEUE}/queue-name": "gpu"}),
        kueue_job("vision", "hungry", 1, memory="1Gi"),
        job("vision", "unlabelled", 8, model="h100"),
    )
    assert "its namespace may not use this queue" in site.waits("stranger")
    assert 'queue "vision/gpu" is not declared' in site.waits("typo")
    assert "its ClusterQueue does not cover memory" in site.waits("hungry")
    assert not site.submit(kueue_job("ads", "owner", 1, model="h100"))
    assert site.runs("unlabelled") == {"h100": 8}


def volcano_job(queue, name, pods, annotations=None, team="guest", **more):
    task = {"name": "w", "replicas": pods, "template": template(scheduler="volcano", **more)}
    spec = {"tasks": [task]} | ({"queue": queue} if queue else {})
    kind = "batch.volcano.sh/v1alpha1", "Job"
    return manifest(*kind, name, namespace=team, annotations=annotations, spec=spec)


def test_volcano_keeps_teams_to_their_departments_nodes_and_capability():
    site = Site("volcano")
    site.submit(volcano_job("vision", "all", 8), volcano_job("search", "inherits", 2))
    site.submit(volcano_job("vision", "more", 1))
    assert (site.runs("all"), site.runs("inherits")) == ({"h100": 8}, {"a100": 2})
    assert "queue science has 16 of its limit of 16" in site.waits("more")


@pytest.mark.parametrize(
    ("borrower", "preemptable", "evicted"),
    [("vision", "true", 4), ("vision", "false", 0), ("vision", "yes", 0), ("speech", "true", 0)],
)
def test_volcano_reclaims_what_is_reclaimable_and_preemptable(borrower, preemptable, evicted):
    site, owner = Site("volcano"), "speech" if borrower == "vision" else "vision"
    for name in ("own", "lent"):
        site.submit(volcano_job(borrower, name, 4, {"volcano.sh/preemptable": preemptable}))
    assert site.submit(volcano_job(owner, "owner", 2)).total() == evicted
    assert len(site.nodes("owner")) == (2 if evicted else 0)


def test_volcano_preempts_by_priority_only_within_a_queue():
    site = Site("volcano")
    site.submit(volcano_job("search", "own", 2), volcano_job("ads", "ads-own", 2))
    site.submit(volcano_job("search", "lent", 4))
    assert not site.submit(volcano_job("ads", "other", 4, priorityClassName="build"))
    assert site.submit(volcano_job("search", "same", 4, priorityClassName="build")) == {"lent": 4}


def test_volcano_lends_no_guarantee_and_serves_the_higher_queue_first():
    site = Site("volcano")
    site.submit(volcano_job("vision", "science", 8))
    site.submit(volcano_job("search", "greedy", 7))
    assert "keeps" in site.waits("greedy")
    site = Site("volcano")
    site.submit(volcano_job("ads", "a", 5), volcano_job("search", "b", 5))
    assert (site.runs("a"), site.runs("b")) == ({}, {"a100": 5})


def test_volcano_puts_a_job_that_names_no_queue_in_its_namespaces():
    annotated = namespace("vision")
    annotated["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "vision"}
    site = Site("volcano", more=[annotated, namespace("guest")])
    site.submit(volcano_job(None, "team", 1, team="vision"), volcano_job(None, "other", 1))
    assert (site.runs("team"), site.runs("other")) == ({"h100": 1}, {"a100": 1})


def kai_job(team, name, pods, labels=None, **more):
    labels = {"kai.scheduler/queue": team} | (labels or {})
    return job(team, name, pods, labels, scheduler="kai-scheduler", **more)


def test_kai_starts_a_jobs_pods_one_by_one_unless_it_has_a_minimum():
    site = Site("kai")
    site.submit(kai_job("speech", "whole", 7, annotations={"kai.scheduler/batch-min-member": "7"}))
    site.submit(kai_job("speech", "loose", 7))
    assert ("limit of 12" in site.waits("whole"), len(site.nodes("loose"))) == (True, 6)


def test_kai_starts_a_training_job_whole_and_in_the_rack_that_it_asks_for():
    def training(name, workers):
        replicas = {
            "Worker": {"replicas": workers, "template": template(scheduler="kai-scheduler")}
        }
        return manifest(
            "kubeflow.org/v1",
            "PyTorchJob",
            name,
            namespace="vision",
            labels={"kai.scheduler/queue": "vision"},
            annotations={"kai.scheduler/topology": "hall", placement: "rack"},
            spec={"pytorchReplicaSpecs": replicas},
        )

    site, placement = Site("kai"), "kai.scheduler/topology-required-placement"
    site.submit(training("wide", 5), training("narrow", 4))
    assert ("No rack has room" in site.waits("wide"), len(site.nodes("narrow"))) == (True, 4)


def test_kai_keeps_what_is_not_preemptible_within_its_scaled_quota():
    selector, replica = {"matchLabels": {"app": "web"}}, template(scheduler="kai-scheduler")
    replica["metadata"]["labels"] = selector["matchLabels"]
    replica["spec"]["restartPolicy"] = "Always"
    spec = {"replicas": 3, "selector": selector, "template": replica}
    labels = {"kai.scheduler/queue": "ads"}
    site = Site("kai")
    site.submit(manifest("apps/v1", "Deployment", "web", namespace="ads", labels=labels, spec=spec))
    site.submit(kai_job("vision", "notebook", 1, {"priorityClassName": "build"}, gpu=4))
    site.submit(kai_job("vision", "second", 1, {"priorityClassName": "build"}))
    assert (len(site.nodes("web")), len(site.nodes("notebook"))) == (2, 1)
    assert "must fit its queue's quota" in site.waits("second")


def test_kai_reclaims_after_the_minimum_runtime_that_lies_between_the_two_queues():
    site = Site("kai")
    site.submit(kai_job("vision", "all", 16))
    assert site.submit(kai_job("speech", "sibling", 2)) == {"all": 2}
    assert not site.submit(kai_job("ads", "cousin", 8))
    assert not site.after(597)
    assert site.after(2) == {"all": 6}  # its department's 8 GPUs, and a quarter of the other 16
    assert len(site.nodes("cousin")) == 6


def test_kai_preempts_within_a_queue_after_its_minimum_runtime():
    site = Site("kai", each=2)
    site.submit(kai_job("vision", "low", 8))
    assert not site.submit(kai_job("vision", "high", 1, priorityClassName="build-preemptible"))
    assert site.after(91) == {"low": 1}


def test_kai_gives_spare_gpus_to_the_queue_of_higher_priority():
    site = Site("kai", each=2)
    site.submit(kai_job("ads", "a", 8), kai_job("search", "b", 8))
    assert (len(site.nodes("a")), len(site.nodes("b"))) == (2, 6)
