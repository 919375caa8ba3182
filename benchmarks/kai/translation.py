"""One of KAI's scenarios in our terms: a policy, nodes and pods."""

import json
from datetime import UTC, datetime

from policysched._files import Source
from policysched._importer import import_configuration
from tests.support.objects import gang, manifest, node, pod
from tests.support.world import START

UNLIMITED = -1
# By resource, the keys of its quota and its limit.
_KEYS = {
    "gpu": ("deserved", "max"),
    "cpu": ("deserved_millicpu", "max_millicpu"),
    "memory": ("deserved_mb", "max_mb"),
}
_SECONDS_LEFT = {"Releasing": 30, "StuckInReleasing": -3600}  # of a pod's grace period


def policy(scenario):
    """What `policysched import` makes of its queues."""
    queues = {"apiVersion": "v1", "kind": "List", "items": list(map(_queue, scenario["queues"]))}
    return import_configuration(Source("queues.json", json.dumps(queues))).text


def _queue(queue):
    """As in KAI's own harness, an amount that is not given is unlimited."""
    weight = max(queue["deserved"], 1) if queue["weight"] == UNLIMITED else queue["weight"]
    resources = {
        name: {
            "quota": queue.get(quota, UNLIMITED),
            "limit": queue.get(limit, UNLIMITED),
            "overQuotaWeight": weight,
        }
        for name, (quota, limit) in _KEYS.items()
    }
    spec = {"parentQueue": queue.get("parent"), "priority": queue.get("priority")}
    return manifest(
        "scheduling.run.ai/v2", "Queue", queue["name"], spec=spec | {"resources": resources}
    )


def nodes(scenario):
    return [
        node(name, each["cpu"], round(each["memory"]), each["gpu"], pods=each.get("pods", 110))
        for name, each in scenario["nodes"].items()
    ]


def first_pod(name, job, task, may_preempt):
    """The task as the scenario begins."""
    made = waiting_pod(name, job, task, may_preempt)
    created = made["metadata"]["creationTimestamp"] = _stamp(START - 60 * job["age"])
    if task["state"] != "Pending":
        made["spec"]["nodeName"] = task["node"]
        made["status"] = {"phase": "Running", "startTime": created}
    if is_ending(task):
        made["metadata"]["deletionTimestamp"] = _stamp(START + _SECONDS_LEFT[task["state"]])
    return made


def waiting_pod(name, job, task, may_preempt, now=START):
    labels = {
        "kai.scheduler/queue": job["queue"],
        "kai.scheduler/preemptibility": "preemptible" if job["preemptible"] else "non-preemptible",
    }
    if len(job["tasks"]) > 1 or job["min"] > 1:
        labels |= gang(job["name"], job["min"])
    made = pod(
        name,
        job["cpu"],
        round(job["memory"]),
        task.get("gpu", job["gpu"]) or None,
        labels=labels,
        priority=job["priority"],
        priorityClassName=f"at-{job['priority']}",
        preemptionPolicy="PreemptLowerPriority" if may_preempt else "Never",
    )
    if allowed := task.get("only_on"):
        names = [allowed] if isinstance(allowed, str) else allowed
        among = {"key": "kubernetes.io/hostname", "operator": "In", "values": names}
        required = {"nodeSelectorTerms": [{"matchExpressions": [among]}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
        made["spec"]["affinity"] = {"nodeAffinity": affinity}
    owner = {
        "apiVersion": "example.com/v1",
        "kind": "Scenario",
        "name": job["name"],
        "uid": job["name"],
    }
    made["metadata"] |= {
        "uid": name,
        "creationTimestamp": _stamp(now),
        "ownerReferences": [owner | {"controller": True}],
    }
    return made


def is_ending(task):
    return task["state"] in _SECONDS_LEFT


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()
