"""A kind that cannot be watched holds up only the pods that need it, and a restore is noticed."""

import json
import math
import subprocess
import sys

import jsonschema
import pytest

from policysched._files import load_schema
from tests.support.objects import configmap, manifest, node, pod
from tests.support.offline import run_command
from tests.support.operators import owned
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler
from tests.support.storage import bound_pair, user

GROUP = "scheduling.x-k8s.io"
CLAIMS = "PersistentVolumeClaim"


def populate(api):
    api.create_all([configmap({"none.pol": "# no rules"}), node("only")])


def status(cluster, *flags):
    command = [sys.executable, "-m", "policysched", "status", *flags]
    command += ["--kubeconfig", cluster.scheduler_kubeconfig]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def unavailable_in_status(cluster):
    document = json.loads(status(cluster, "--format=json"))
    jsonschema.validate(document, load_schema("status"))
    return document["unavailableKinds"]


def unavailable_in_metrics(scheduler):
    prefix = "policysched_kind_unavailable{"
    series = scheduler.metrics().items()
    return [name.split('"')[1] for name, value in series if name.startswith(prefix) and value]


def assert_only_one_pod_waits(cluster, scheduler, kind, cause):
    cluster.api.create(pod("bystander"))
    assert scheduler.wait_until_bound("bystander") == "only"
    assert kind.partition(".")[0] in scheduler.wait_until_waiting("needy", cause)["message"]
    assert scheduler.get("/readyz") == (200, "ok\n")
    assert unavailable_in_metrics(scheduler) == [kind]
    reported = scheduler.wait_for(lambda: unavailable_in_status(cluster), "the status")
    assert list(reported) == [kind]
    assert cause in reported[kind]
    line = f"Cannot see: {kind}: {reported[kind]}\n"
    # A list that hangs comes to time out, and the cause then changes.
    assert line in status(cluster) or "timed out" in unavailable_in_status(cluster)[kind]
    assert cluster.api.node_of("needy") is None


def assert_recovery(cluster, scheduler):
    assert scheduler.wait_until_bound("needy") == "only"
    assert unavailable_in_metrics(scheduler) == []
    scheduler.wait_for(lambda: not unavailable_in_status(cluster), "the status to be cleared")


def create_pod_with_claim(api):
    volume, claim = bound_pair("data")
    api.create_all([volume, claim])
    api.create(user("needy", claim["metadata"]["name"]))


def test_it_starts_without_the_right_to_list_a_minor_kind(cluster, api):
    populate(api)
    rules = api.get("ClusterRole", "policysched")["rules"]
    gone = {"persistentvolumeclaims"}
    fewer = [r | {"resources": list(set(r["resources"]) - gone)} for r in rules]
    api.patch("ClusterRole", "policysched", {"rules": [r for r in fewer if r["resources"]]})
    create_pod_with_claim(api)
    scheduler = Scheduler(cluster, "--leader-elect")

    assert_only_one_pod_waits(cluster, scheduler, CLAIMS, "forbidden")

    api.patch("ClusterRole", "policysched", {"rules": rules})
    assert_recovery(cluster, scheduler)


def test_a_conversion_webhook_goes_down_while_it_runs(cluster, api):
    populate(api)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": True, "storage": name == "v2", "schema": schema}
        for name in ("v2", "v1alpha1")
    ]
    names = {"kind": "PodGroup", "plural": "podgroups"}
    spec = {"group": GROUP, "scope": "Namespaced", "names": names, "versions": versions}
    name, kind = f"podgroups.{GROUP}", "CustomResourceDefinition"
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    api.create(manifest("apiextensions.k8s.io/v1", kind, name, annotations=approval, spec=spec))
    api.create(manifest(f"{GROUP}/v2", "PodGroup", "g", namespace="default", spec={"minMember": 1}))
    scheduler = Scheduler(cluster)
    scheduler.wait_until_ready()

    nobody = {"url": f"https://127.0.0.1:{free_port()}/convert"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": nobody}
    api.patch(kind, name, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
    scheduler.wait_for_log(f"PodGroup.{GROUP} is unavailable")
    api.create(pod("needy", labels={f"{GROUP}/pod-group": "g"}))

    assert_only_one_pod_waits(cluster, scheduler, f"PodGroup.{GROUP}", "conversion webhook")

    api.patch(kind, name, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    assert_recovery(cluster, scheduler)


def test_the_workbench_carries_on_without_the_kinds_that_run_can_do_without(cluster, api, tmp_path):
    populate(api)
    create_pod_with_claim(api)
    api.create(pod("bystander"))
    policy = tmp_path / "none.pol"
    policy.write_text("# no rules")
    with Proxy(cluster) as proxy:
        proxy.spoil(r"/persistentvolumeclaims\?", status=403, times=math.inf)
        proxy.spoil(f"/apis/{GROUP}", status=500, times=math.inf)
        live = ("--kubeconfig", proxy.kubeconfig)

        explained = run_command("explain", "needy", "bystander", "--policy", policy, *live)
        compared = run_command("diff", policy, policy, *live)
        saved = run_command("snapshot", *live)
        proxy.spoil(r"/nodes\?", status=403)
        refused = run_command("snapshot", *live)

    for result in (explained, compared, saved):
        assert result.returncode == 0, result.stderr
        assert "carrying on without persistentvolumeclaims: " in result.stderr
        assert f"carrying on without podgroups.{GROUP}: " in result.stderr
    text = " ".join(explained.stdout.split())
    assert text.count(f"depends on {CLAIMS} objects, which the scheduler cannot read now") == 1
    kinds = {each["kind"] for each in json.loads(saved.stdout)["items"]}
    assert {"Node", "Pod", "PersistentVolume"} <= kinds
    assert (refused.returncode, refused.stdout) == (2, "")


def test_a_first_list_that_hangs_is_waited_for_but_not_for_long(cluster, api):
    populate(api)
    create_pod_with_claim(api)
    with Proxy(cluster) as proxy:
        proxy.spoil(r"/persistentvolumeclaims\?limit", hold=True, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)

        assert_only_one_pod_waits(cluster, scheduler, CLAIMS, "not finished listing")
        assert scheduler.log.index("is unavailable") < scheduler.log.index("ready: scheduling")

        proxy.release()
        assert_recovery(cluster, scheduler)


def test_a_kind_that_can_be_listed_but_not_watched_stays_unavailable(cluster, api):
    populate(api)
    with Proxy(cluster) as proxy:
        refusal = proxy.spoil(r"/persistentvolumeclaims\?watch", status=403, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log(f"{CLAIMS} is unavailable")
        create_pod_with_claim(api)
        tries = refusal.hits
        scheduler.wait_for(lambda: refusal.hits > tries, "another list and watch")

        assert_only_one_pod_waits(cluster, scheduler, CLAIMS, "403")


@pytest.mark.parametrize("plural", ["nodes", "pods"])
def test_without_an_essential_kind_it_does_not_start(cluster, api, plural):
    populate(api)
    with Proxy(cluster) as proxy:
        proxy.spoil(rf"/{plural}\?limit", status=403, times=math.inf)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        assert scheduler.wait() == 2
    assert "403" in scheduler.log


def test_after_etcd_is_restored_the_binds_that_it_lost_are_made_again(fresh_cluster, tmp_path):
    cluster, api = fresh_cluster, fresh_cluster.api
    populate(api)
    api.create(pod("undone", cpu="3"))
    cluster.save(tmp_path / "backup")
    # So many revisions are lost that the restored cluster does not pass ours during the test.
    api.create_all([configmap({}, f"filler-{index}") for index in range(500)])
    scheduler = Scheduler(cluster)
    api.create_all([node("lost", cpu="0"), pod("lost", cpu="1")])
    assert [scheduler.wait_until_bound(name) for name in ("undone", "lost")] == ["only", "only"]

    cluster.restore(tmp_path / "backup")

    assert scheduler.wait_until_bound("undone") == "only"
    assert "as after an etcd restore" in scheduler.log
    api.create(pod("in-the-room-of-the-lost", cpu="1"))
    assert scheduler.wait_until_bound("in-the-room-of-the-lost") == "only"
    api.create(pod("too-much", cpu="1"))
    scheduler.wait_until_waiting("too-much", "0/1 nodes")


def test_a_bind_that_a_restore_undid_before_the_watch_showed_it_is_made_again(cluster, api):
    populate(api)
    api.create(pod("a"))
    with Proxy(cluster) as proxy:
        # To the scheduler this is the same: a bind succeeds, and a later list does not show it.
        proxy.spoil("/a/binding", status=201)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_for_log("bound default/a")
        scheduler.wait_for(lambda: proxy.count(r"/pods\?watch"), "the watch")
        assert api.node_of("a") is None

        proxy.spoil(r"/pods\?watch", status=410)
        proxy.cut_watches()

        assert scheduler.wait_until_bound("a") == "only"


def test_without_the_right_to_list_jobs_their_pods_wait_as_they_may_be_gangs(cluster, api):
    populate(api)
    rules = api.get("ClusterRole", "policysched")["rules"]
    fewer = [rule for rule in rules if "batch" not in rule["apiGroups"]]
    api.patch("ClusterRole", "policysched", {"rules": fewer})
    spec = {"template": {"spec": pod("any", restartPolicy="Never")["spec"]}}
    job = api.create(manifest("batch/v1", "Job", "j", namespace="default", spec=spec))
    api.create(owned(pod("needy"), job))
    scheduler = Scheduler(cluster)
    right = 'cannot list resource "jobs" in API group "batch"'
    assert_only_one_pod_waits(cluster, scheduler, "Job", right)

    api.patch("ClusterRole", "policysched", {"rules": rules})
    assert_recovery(cluster, scheduler)
