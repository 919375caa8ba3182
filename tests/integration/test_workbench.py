import json
from datetime import UTC, datetime

import jsonschema
import msgspec
import pytest
import yaml

from policysched._files import InputError, load_schema
from policysched._manifests import load_cluster, trimmed
from policysched._model import KINDS
from tests.support.objects import configmap, container, gang, manifest, node, pod
from tests.support.offline import NOW, run_command

SECRET = "planted-secret"
LAST_APPLIED = {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
RUNS = {"exec": {"command": [SECRET]}}
SMALLEST = "policy small { score -node.allocatable.cpu }"
DUMPED = "namespaces,nodes,pods,services,replicasets,pdb,sc,pv,pvc,csinodes,priorityclasses"


def busy_cluster():
    talkative = container(
        "main",
        {"cpu": 1},
        env=[{"name": "TOKEN", "value": SECRET}],
        command=[SECRET],
        args=[SECRET],
        livenessProbe=RUNS,
        lifecycle={"preStop": RUNS},
        ports=[{"containerPort": 80, "hostPort": 80}],
    )
    web = {"matchLabels": {"app": "web"}}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [talkative]}}
    on_b = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    volumes = [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "flex", "flexVolume": {"driver": "x/y", "options": {"password": SECRET}}},
    ]

    def namespaced(version, kind, name, **spec):
        notes = LAST_APPLIED | {"note": "asked for" if kind == "ReplicaSet" else SECRET}
        return manifest(version, kind, name, namespace="default", annotations=notes, spec=spec)

    return [
        node("a", 8, labels={"zone": "a"}, annotations=LAST_APPLIED),
        node("b", 4, labels={"zone": "b"}),
        node("c", 2, taints=["spot=true"]),
        namespaced("v1", "Service", "web", selector={"app": "web"}, ports=[{"port": 80}]),
        namespaced("apps/v1", "ReplicaSet", "web", replicas=0, selector=web, template=template),
        namespaced("policy/v1", "PodDisruptionBudget", "web", selector=web, minAvailable=1),
        manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            "local",
            provisioner="x.io",
            volumeBindingMode="WaitForFirstConsumer",
            allowedTopologies=[{"matchLabelExpressions": [{"key": "zone", "values": ["b"]}]}],
            parameters={"password": SECRET},
        ),
        manifest(
            "v1",
            "PersistentVolume",
            "disk",
            spec=storage
            | {
                "capacity": {"storage": "1Gi"},
                "csi": {"driver": "x.io", "volumeHandle": "h", "volumeAttributes": {"k": SECRET}},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_b]}},
            },
        ),
        namespaced(
            "v1", "PersistentVolumeClaim", "data", **storage, resources={"requests": {"storage": 1}}
        ),
        pod("low", 6, node="a", annotations={"team": "x"}),
        pod("urgent", 7, priority=100),
        pod("stateful", 1, volumes=volumes),
        pod("web", containers=[talkative], labels={"app": "web"}, annotations=LAST_APPLIED),
        pod("init", initContainers=[talkative | {"name": "init", "restartPolicy": "Always"}]),
        *(pod(f"member-{i}", 4, labels=gang("g", 2)) for i in range(2)),
    ]


def test_a_snapshot_holds_all_that_the_engine_reads_and_no_secret(cluster, api, tmp_path):
    for each in busy_cluster():
        api.create(each)
    snapshot, dump = tmp_path / "snapshot.json", tmp_path / "dump.json"
    taken = run_command(
        "snapshot", "-o", snapshot, "--annotation", "note", "--kubeconfig", cluster.kubeconfig
    )
    assert (taken.returncode, taken.stdout, taken.stderr) == (0, "", "")
    dump.write_text(cluster.kubectl("get", DUMPED, "-A", "-o", "json"), "utf-8")

    text = snapshot.read_text("utf-8")
    jsonschema.validate(json.loads(text), load_schema("snapshot"))
    assert SECRET in dump.read_text("utf-8")
    assert [word for word in (SECRET, "managedFields", "last-applied") if word in text] == []

    def decoded(path):
        loaded = load_cluster([str(path)], NOW)
        assert loaded.warnings == []
        found = {(e.kind, e.key): msgspec.structs.replace(e, version="") for e in loaded.objects}
        own = "Namespace", "policysched"  # its annotations are for Argo CD and Flux
        return found | {own: msgspec.structs.replace(found[own], annotations={})}

    assert decoded(snapshot) == decoded(dump)
    ours, theirs = (run_command("simulate", "-f", each).stdout for each in (snapshot, dump))
    assert ours == theirs
    assert "default/low" in ours

    snapshot.write_text(text.replace("policysched.io/v1", "policysched.io/v2"), "utf-8")
    with pytest.raises(InputError, match=r"format is policysched\.io/v2.*upgrade policysched"):
        load_cluster([str(snapshot)], NOW)


def test_every_kind_that_the_engine_reads_has_its_list_of_fields():
    for kind in KINDS.values():
        body = {"metadata": {"name": "x"}, "data": SECRET}
        kept = trimmed(f"{kind.group}/{kind.version}", kind.api_kind, body)
        assert set(kept) == {"apiVersion", "kind", "metadata"}


def test_explain_and_diff_read_the_live_cluster_and_the_bundle_in_force(cluster, api, tmp_path):
    api.create_all([node("big", 8), node("small", 2), pod("p", 1)])
    live = ("--kubeconfig", cluster.kubeconfig)
    refused = run_command("explain", "p", *live)
    assert refused.returncode == 2
    assert "policysched-policies-active: it does not exist" in refused.stderr

    active = configmap({"small.pol": SMALLEST}, "policysched-policies-active")
    active["metadata"]["annotations"] = {"policysched.io/format": "1"}
    api.create(active)
    assert run_command("explain", "p", *live).stdout.startswith("default/p would go to small\n")

    old, new = tmp_path / "old.pol", tmp_path / "new.pol"
    old.write_text(SMALLEST, "utf-8")
    new.write_text(SMALLEST.replace("-", "+"), "utf-8")
    changed = run_command("diff", old, new, *live)
    assert changed.returncode == 1
    assert "default/p: small -> big" in changed.stdout


def test_live_queues_have_the_stored_usage_and_only_our_pods(cluster, api, tmp_path):
    teams = 'queue "*" { limit cpu 4 }\npolicy teams { queue by pod.labels["team"] }'
    stored = {"schedulerNames": ["policysched"], "at": f"{datetime.now(UTC):%FT%TZ}"}
    usage = json.dumps([stored | {"queues": {"a": {"cpu": 3000}}}])
    for name, data in (("active", {"teams.pol": teams}), ("usage", {"usage.json": usage})):
        copy = configmap(data, f"policysched-policies-{name}")
        copy["metadata"]["annotations"] = {"policysched.io/format": "1"}
        api.create(copy)
    theirs = pod("theirs", 1, node="n", scheduler="other", labels={"team": "b"})
    ours = [pod(team, 4, labels={"team": team}) for team in "ab"]
    api.create_all([node("n", 5), theirs, *ours])
    live = ("--format=json", "--kubeconfig", cluster.kubeconfig)

    _, a, b, rest = json.loads(run_command("queues", *live).stdout)["queues"]
    assert a["usage"]["cpu"] == pytest.approx(3, rel=0.01)
    assert (b["runningPods"], rest["runningPods"]) == (0, 1)
    assert [each["waiting"][0]["position"] for each in (a, b)] == [2, 1]
    assert json.loads(run_command("explain", "b", *live).stdout)["pods"][0]["node"] == "n"

    old, new = tmp_path / "old.pol", tmp_path / "new.pol"
    old.write_text(teams, "utf-8")
    new.write_text(teams + "\npolicy heavy { order queue.usage.cpu }", "utf-8")
    moves = json.loads(run_command("diff", old, new, *live).stdout)["waiting"]
    assert {each["name"]: each["change"] for each in moves} == {
        "a": "startsFitting",
        "b": "stopsFitting",
    }


def test_a_bare_name_is_first_looked_for_in_the_namespace_of_the_context(cluster, api, tmp_path):
    api.create_all([manifest("v1", "Namespace", "team", namespace=None), node("a")])
    api.create_all([pod("p"), pod("p", namespace="team"), pod("q")])
    config = yaml.safe_load(cluster.kubeconfig.read_text("utf-8"))
    in_team = config["contexts"][0]["context"] | {"namespace": "team"}
    config["contexts"].append({"name": "team", "context": in_team})
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(yaml.safe_dump(config | {"current-context": "team"}), "utf-8")

    def explained(*arguments):
        options = ("--policy=-", "--format=json", "--kubeconfig", kubeconfig)
        pods = json.loads(run_command("explain", *arguments, *options, stdin=SMALLEST).stdout)
        return [f"{each['namespace']}/{each['name']}" for each in pods["pods"]]

    assert explained("p", "q", "default/p") == ["team/p", "default/q", "default/p"]
    assert explained("p", "--context", config["current-context"]) == ["default/p"]


def test_a_snapshot_that_fails_leaves_the_last_one_alone(cluster, tmp_path):
    earlier = tmp_path / "snapshot.json"
    earlier.write_text("earlier", "utf-8")
    stranger = cluster.kubeconfig_for("not-a-token")
    result = run_command("snapshot", "-o", earlier, "--kubeconfig", stranger)
    assert result.returncode == 2
    assert "401" in result.stderr
    assert [each.read_text("utf-8") for each in tmp_path.iterdir()] == ["earlier"]
