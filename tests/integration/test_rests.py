"""A node whose kubelet refuses every pod, under the real Job controller."""

import json
import time

from tests.support.kubelet import rejection
from tests.support.objects import configmap, manifest, namespace, node, pod
from tests.support.offline import run_command
from tests.support.scheduler import Scheduler

REST = "policysched.io/rest"
FOR_SOME, FOR_ALL = (f'policysched_rested_nodes{{tenants="{each}"}}' for each in ("some", "all"))


def test_a_job_outlives_a_broken_node_and_the_rest_outlives_the_scheduler(cluster, api, tmp_path):
    def stored():
        found = api.get("Node", "broken")["metadata"].get("annotations", {})
        return json.loads(found.get(REST, '{"rests": []}'))

    def lengths():
        return {each["tenant"]: each["seconds"] for each in stored()["rests"]}

    def play_kubelets(space):
        """Returns the name of a pod that has been told to wait."""
        for each in api.list("Pod", space):
            name, at = each["metadata"]["name"], each["spec"].get("nodeName")
            if each["status"]["phase"] != "Pending":
                continue
            if at == "broken":
                api.patch("Pod", name, {"status": rejection()}, space, "status")
            elif not at and each["status"].get("conditions"):
                return name
        return None

    def failures(space):
        return len(api.list("Pod", space, fieldSelector="status.phase=Failed"))

    def command(*words):
        result = run_command(*words, "--kubeconfig", cluster.kubeconfig)
        assert result.returncode == 0, result.stderr
        return " ".join(result.stdout.split())

    api.create_all([configmap({"a.pol": "policy p {}"}), namespace("b"), namespace("c")])
    api.create_all([node("broken", gpu=8), node("sound", gpu=8)])
    api.create(pod("in-the-way", gpu=8, node="sound", scheduler="other"))
    spec = {"selector": {}, "minAvailable": 1}
    api.create(manifest("policy/v1", "PodDisruptionBudget", "all", namespace="default", spec=spec))
    cluster.start_controllers(["job", "disruption"])
    first = Scheduler(cluster)
    template = {"spec": pod("any", gpu=8, restartPolicy="Never")["spec"]}
    spec = {"backoffLimit": 4, "template": template}
    api.create(manifest("batch/v1", "Job", "train", namespace="default", spec=spec))
    waiting = first.wait_for(lambda: play_kubelets("default"), "the Job's pod to wait")

    assert failures("default") == 3
    assert "1 node(s) were rested for refusing pods" in api.scheduled_condition(waiting)["message"]
    assert first.wait_for(lengths, "the annotation") == {"namespace default": 300}
    first.wait_for(lambda: first.metrics().get(FOR_SOME) == 1, "the metric")
    assert first.metrics()["policysched_kubelet_refusals_total"] == 3
    [event] = first.wait_for(lambda: api.events("broken"), "the event")
    said = "as its kubelet kept refusing pods of namespace default (UnexpectedAdmissionError)"
    assert (event["reason"], said in event["message"]) == ("NodeRested", True)
    assert said in cluster.kubectl("describe", "node", "broken")
    assert said in command("explain", waiting)

    first.kill()
    command("snapshot", "-o", tmp_path / "now.json")
    assert "rested for refusing pods" in run_command("simulate", "-f", tmp_path / "now.json").stdout
    api.create(pod("newcomer", gpu=1))
    second = Scheduler(cluster)
    second.wait_until_waiting("newcomer", saying="rested")
    api.delete("Pod", "newcomer")
    assert (api.node_of(waiting), failures("default")) == (None, 3)

    soon = stored()
    soon["rests"][0]["until"] = int(time.time()) + 1  # in place of waiting for five minutes
    api.patch("Node", "broken", {"metadata": {"annotations": {REST: json.dumps(soon)}}})
    assert second.wait_until_bound(waiting) == "broken"
    waiting = second.wait_for(lambda: play_kubelets("default"), "the Job's pod to wait again")
    second.wait_for(lambda: lengths() == {"namespace default": 900}, "a longer rest")
    assert failures("default") == 4

    for space in "bc":
        api.create_all(pod(name, gpu=1, namespace=space) for name in "pq")
        assert {second.wait_until_bound(name, space) for name in "pq"} == {"broken"}
        play_kubelets(space)
    second.wait_for(lambda: lengths().get("*") == 300, "a rest for all")
    second.wait_for(lambda: second.metrics().get(FOR_ALL) == 1, "the metric")

    api.delete("Pod", "in-the-way")
    assert second.wait_until_bound(waiting) == "sound"
    api.set_phase(waiting, "Succeeded")
    second.wait_for(lambda: "completionTime" in api.get("Job", "train")["status"], "the Job's end")
    assert api.get("Job", "train")["status"]["failed"] == 4

    api.create(pod("after-repair", gpu=1, nodeSelector={"kubernetes.io/hostname": "broken"}))
    second.wait_until_waiting("after-repair", saying="rested")
    before = json.dumps(stored())
    cluster.kubectl("annotate", "node", "broken", f"{REST}-")
    assert second.wait_until_bound("after-repair") == "broken"

    second.kill()
    api.patch("Node", "broken", {"metadata": {"annotations": {REST: before}}})
    assert command("cleanup").startswith("Unmarked 1 node,")
    assert not lengths()
