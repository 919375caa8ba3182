import re

import pytest
import yaml

from policysched import __version__
from policysched.model._kinds import KINDS
from tests.support.api import wait_for
from tests.support.binaries import ROOT
from tests.support.objects import node, pod
from tests.support.scheduler import Scheduler

DEPLOY = ROOT / "deploy"


def may(cluster, verb, resource, group="", namespace="", name=""):
    """Asks the API server whether the scheduler's token would be allowed this."""
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": attributes | {"namespace": namespace, "name": name}},
    }
    return cluster.api_for(cluster.scheduler_token).create(review)["status"]["allowed"]


def test_deploy_applies_to_a_cluster_that_has_none_of_it_and_again_changes_nothing(fresh_cluster):
    api = fresh_cluster.api
    fresh_cluster.start_controllers()
    fresh_cluster.kubectl("delete", "--kustomize", DEPLOY, "--ignore-not-found")
    assert api.get("Namespace", "policysched") is None

    first = fresh_cluster.kubectl("apply", "--kustomize", DEPLOY, "--warnings-as-errors")
    second = fresh_cluster.kubectl("apply", "--kustomize", DEPLOY)

    assert {line.split()[-1] for line in first.splitlines()} == {"created"}
    assert second == first.replace("created", "unchanged")
    policies = api.get("ConfigMap", "policysched-policies", "policysched")["data"]
    assert policies == {path.name: path.read_text() for path in (ROOT / "policies").glob("*.pol")}
    # The namespace enforces the restricted Pod Security Standard, so a pod is proof of meeting it.
    [admitted] = wait_for(lambda: api.list("Pod", "policysched"), "the Deployment's pod")
    assert admitted["spec"]["serviceAccountName"] == "policysched"
    assert admitted["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_the_deployed_command_schedules_by_the_deployed_policy(cluster, api):
    cluster.kubectl("apply", "--kustomize", DEPLOY)
    deployment = api.get("Deployment", "policysched", "policysched")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    program, command, *flags = container["command"] + container.get("args", [])
    assert (program, command) == ("policysched", "run")
    # Kubernetes' own scores would prefer the empty node.
    api.create_all([node("small", memory="8Gi"), node("large", memory="64Gi")])
    api.create_all([pod("resident", 3, "48Gi", node="large"), pod("web", "100m", "1Gi")])

    scheduler = Scheduler(cluster, *flags)

    assert scheduler.wait_until_bound("web") == "large"
    scheduler.wait_for(lambda: api.events("web"), "the Scheduled event")
    assert "forbidden" not in scheduler.log.lower()


def test_the_image_is_tagged_with_the_version_of_the_package():
    [image] = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["images"]
    built = re.findall(r"-t policysched:(\S+)", (DEPLOY / "Dockerfile").read_text())

    assert [image["newTag"]] == built == [__version__]


def test_the_scheduler_may_watch_every_kind_that_the_engine_reads(cluster):
    refused = [
        (verb, kind.name)
        for kind in KINDS.values()
        for verb in ("list", "watch")
        if not may(cluster, verb, kind.plural, kind.group)
    ]

    assert refused == []


@pytest.mark.parametrize(
    ("verb", "resource", "group", "namespace", "name", "allowed"),
    [
        ("create", "pods/binding", "", "team", "web", True),
        ("patch", "pods/status", "", "team", "web", True),
        ("delete", "pods", "", "team", "web", True),
        ("update", "persistentvolumes", "", "", "disk", True),
        ("create", "events", "events.k8s.io", "team", "", True),
        ("watch", "configmaps", "", "policysched", "policysched-policies", True),
        ("update", "configmaps", "", "policysched", "policysched-policies-active", True),
        ("update", "configmaps", "", "policysched", "policysched-policies", False),
        ("list", "configmaps", "", "policysched", "", False),
        ("create", "configmaps", "", "team", "", False),
        ("get", "secrets", "", "policysched", "token", False),
        ("create", "pods", "", "team", "", False),
        ("patch", "pods", "", "team", "web", False),
        ("patch", "nodes", "", "", "worker", False),
        ("delete", "persistentvolumes", "", "", "disk", False),
    ],
)
def test_the_scheduler_has_the_rights_it_uses_and_not_their_neighbours(
    cluster, verb, resource, group, namespace, name, allowed
):
    assert may(cluster, verb, resource, group, namespace, name) is allowed
