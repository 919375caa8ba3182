"""Jobs that were written for Kueue run under its imported queues and the real Job controller."""

from collections import Counter

from tests.support.kubelet import end_pod
from tests.support.objects import configmap
from tests.support.scheduler import Scheduler
from tests.support.sites import bundle_text, hall, job, kueue_job, namespaces


def test_kueues_jobs_start_wait_and_are_evicted_as_under_kueue(cluster, api):
    api.create_all([*namespaces(), *hall(6), configmap({"queues.pol": bundle_text("kueue")})])
    cluster.start_controllers(("job",))
    scheduler = Scheduler(cluster)

    def pods(name):
        return api.list("Pod", labelSelector=f"job-name={name}")

    def runs(name):
        """Its pods on each model, after those that were told to stop have exited."""
        models = Counter()
        for each in pods(name):
            if "deletionTimestamp" in each["metadata"]:
                end_pod(api, each, 143)
            elif node := each["spec"].get("nodeName"):
                models[node.partition("-")[0]] += 1
        return models

    def starts(name, **models):
        scheduler.wait_for(lambda: runs(name) == models, f"{name} to run on {models}", 60)

    def waits(name, count, why):
        def told():
            conditions = (e for each in pods(name) for e in each["status"].get("conditions", ()))
            return sum(why in each.get("message", "") for each in conditions) == count

        scheduler.wait_for(lambda: not runs(name) and told(), f"{name} to say {why!r}", 60)

    paused = kueue_job("ads", "paused", 1)
    paused["spec"]["suspend"] = True
    api.create_all([paused, kueue_job("vision", "own", 2)])
    starts("own", h100=2)
    api.create(kueue_job("vision", "borrower", 6, model="h100"))
    starts("borrower", h100=6)

    # The cohort's 16 H100s are in use, though the nodes have 24.
    api.create(job("speech", "next-flavor", 2))
    starts("next-flavor", a100=2)
    api.create(job("speech", "never", 2, model="h100"))
    waits("never", 2, "limit of 16")
    assert runs("borrower") == {"h100": 6}

    api.create(kueue_job("ads", "owner", 4, model="h100"))
    waits("borrower", 6, "limit of 16")
    starts("owner", h100=4)
    starts("never", h100=2)

    for each in (*pods("owner"), *pods("never")):
        end_pod(api, each, 0)
    starts("borrower", h100=6)
    assert (runs("own"), pods("paused")) == ({"h100": 2}, [])
    assert not any(each["status"].get("failed") for each in api.list("batch/v1/Job"))
