"""`queues` for users who have only the built-in `view` or `edit` role in one namespace."""

import json

import jsonschema
import yaml
from typer.testing import CliRunner

from policysched._cli.app import app
from policysched._files import load_schema
from tests.support.api import wait_for
from tests.support.objects import configmap, gang, manifest, namespace, node, pod
from tests.support.scheduler import Scheduler

RBAC = "rbac.authorization.k8s.io"
POLICY = """queue science { limit cpu 64 }
queue vision { parent science  guarantee cpu 1  limit cpu 16 }
queue secret-team { parent science }
queue idle { guarantee cpu 2 }
policy teams { queue by pod.namespaceLabels["team"] }"""
TEAMS = {"vision": "vision", "secret-interns": "vision", "secret": "secret-team", "idle": "idle"}


def member(cluster, home, role):
    api = cluster.api
    api.create(manifest("v1", "ServiceAccount", "member", namespace=home))
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "member", "namespace": home}],
    }
    api.create(manifest(f"{RBAC}/v1", "RoleBinding", role, namespace=home, **binding))
    path = cluster.kubeconfig_for(cluster.token_for("member", home))
    config = yaml.safe_load(path.read_text())
    config["contexts"][0]["context"]["namespace"] = home
    path.write_text(yaml.safe_dump(config))
    return path


def queues(kubeconfig, *words):
    return CliRunner().invoke(app, ["queues", *words, "--kubeconfig", str(kubeconfig)])


def as_json(kubeconfig, *words):
    result = queues(kubeconfig, *words, "--format", "json")
    return json.loads(result.stdout) if result.exit_code == 0 else {"queues": []}


def places(found):
    return {e["name"]: e["position"] for queue in found["queues"] for e in queue["waiting"]}


def test_a_team_sees_its_queue_and_its_places_and_nothing_of_the_others(cluster, api):
    controllers = cluster.start_controllers(["clusterrole-aggregation"])
    api.create_all([namespace(name, {"team": team}) for name, team in TEAMS.items()])
    api.create_all([node("a", "5"), configmap({"a.pol": POLICY})])
    viewer, editor = member(cluster, "vision", "view"), member(cluster, "idle", "edit")
    for name, home, cpu in (("own", "vision", "1"), ("secret-a", "secret-interns", "2")):
        api.create(pod(name, cpu, namespace=home, node="a"))
    api.create(pod("secret-b", "2", namespace="secret", node="a"))
    never = {"preemptionPolicy": "Never"}
    api.create(pod("secret-c", "6", namespace="secret", priority=9, **never))
    api.create(pod("secret-d", "6", namespace="secret-interns", priority=8, **never))
    api.create_all(pod(f"g{i}", "3", namespace="vision", labels=gang("big", 2)) for i in (0, 1))
    api.create(pod("last", "6", namespace="vision", priority=-1))
    wait_for(lambda: api.get("ClusterRole", "edit")["rules"], "the built-in roles")
    wait_for(lambda: "has published no queue" in str(queues(viewer).exception), "the user's rights")
    scheduler = Scheduler(cluster)

    def reasons():
        return [e["reason"] for queue in as_json(viewer)["queues"] for e in queue["waiting"]]

    scheduler.wait_for(lambda: reasons() == ["Unschedulable", "RefusedByPolicy"], "the view")
    scheduler.wait_for(lambda: as_json(editor)["queues"], "the view of a team with no pod")
    controllers.kill()
    found, whole = as_json(viewer), as_json(cluster.kubeconfig, "vision")
    jsonschema.validate(found, load_schema("queues"))
    [own], [true] = found["queues"], whole["queues"]
    assert places(found) == {"big": 3, "last": 4}
    assert places(found).items() < places(whole).items()
    assert [each["positionInQueue"] for each in own["waiting"]] == [2, 3]
    assert (own["guarantee"], own["requested"]["cpu"]) == ({"cpu": 1}, 3)
    for key in own.keys() - {"waiting", "usage"}:
        assert own[key] == true[key], key
    assert [(e["name"], e["guarantee"]) for e in as_json(editor)["queues"]] == [
        ("idle", {"cpu": 2})
    ]

    text = " ".join(queues(viewer).stdout.split())
    assert "WAITING vision cpu 1 16 3 2 " in text
    assert (
        "3. gang vision/big of 2 (number 2 in its queue; cpu 6; priority 0; would borrow)" in text
    )
    assert f"As the scheduler saw it at {found['asOf']}, " in text
    readable = [api.list(kind, "vision") for kind in ("ConfigMap", "v1/Event", "Pod")]
    assert "secret" not in f"{text} {found} {readable}"
    assert "403" in str(queues(viewer, "-n", "secret").exception)
    assert 'has no queue "secret-team"' in str(queues(viewer, "secret-team").exception)
    assert '"a/b" is not a namespace' in str(queues(viewer, "-n", "a/b").exception)

    # A new leader follows the pods, and withdraws a view that is no longer the namespace's.
    scheduler.kill()
    api.delete("Pod", "secret-c", "secret")
    api.patch("Namespace", "idle", {"metadata": {"labels": {"team": None}}})
    scheduler = Scheduler(cluster)
    scheduler.wait_for(lambda: places(as_json(viewer)) == {"big": 2, "last": 3}, "the new places")
    scheduler.wait_for(lambda: "no queue" in str(queues(editor).exception), "the view to go")
