"""One of KAI's scenarios in our terms: a policy, nodes and pods."""

import json
import math
from datetime import UTC, datetime

from tests.support.objects import gang, node, pod
from tests.support.world import START

UNLIMITED, USUAL_PRIORITY = -1, 100
# By resource: the keys of its quota and its limit, how many of their units a node has, and ours.
_RESOURCES = {
    "gpu": ("deserved", "max", 1, ""),
    "cpu": ("deserved_millicpu", "max_millicpu", 1000, "m"),
    "memory": ("deserved_mb", "max_mb", 1e-6, "M"),
}
_RULES = """\
reclaim fairShare

policy teams { queue by pod.labels["queue"] }

policy not-preemptible when pod.labels["preemptible"] == "no" {
  protect always: true
  filter within-quota: not pod.borrowing
}
"""
_SECONDS_LEFT = {"Releasing": 30, "StuckInReleasing": -3600}  # of a pod's grace period


def policy(scenario):
    quotas = {resource: guarantees(scenario, resource) for resource in _RESOURCES}
    declarations = []
    for queue in scenario["queues"]:
        name = queue["name"]
        guarantee = {resource: each[name] for resource, each in quotas.items()}
        limit = {
            resource: queue[key]
            for resource, (_, key, *_) in _RESOURCES.items()
            if queue.get(key, UNLIMITED) != UNLIMITED
        }
        settings = {
            "parent": json.dumps(queue["parent"]) if "parent" in queue else "",
            "guarantee": _amounts(guarantee),
            "limit": _amounts(limit),
            "weight": guarantee["gpu"] if queue["weight"] == UNLIMITED else queue["weight"],
            "priority": queue.get("priority", USUAL_PRIORITY),
        }
        body = "  ".join(f"{word} {value}" for word, value in settings.items() if value != "")
        declarations.append(f"queue {json.dumps(name)} {{ {body} }}\n")
    return "".join(declarations) + _RULES


def guarantees(scenario, resource):
    """Children that exceed their parent's quota are scaled down to it.

    They are rounded down, since GPUs are guaranteed whole. An unlimited quota is the whole cluster,
    or what the queue's children have if that is more. None is above the queue's limit. As in KAI's
    own harness, a quota of CPU or memory that is not given is unlimited.
    """
    key, limit_key, units, _ = _RESOURCES[resource]
    everything = math.ceil(sum(each[resource] for each in scenario["nodes"].values()) * units)

    def children(name):
        return [each for each in scenario["queues"] if each.get("parent") == name]

    def wanted(queue):
        below = sum(map(wanted, children(queue["name"])))
        quota = queue.get(key, UNLIMITED)
        quota = max(everything, below) if quota == UNLIMITED else quota
        limit = queue.get(limit_key, UNLIMITED)
        return quota if limit == UNLIMITED else min(quota, limit)

    def divide(parent, room):
        asked = sum(map(wanted, children(parent)))
        for queue in children(parent):
            amount = wanted(queue)
            if asked > room:
                amount = amount * room // asked
            yield queue["name"], amount
            yield from divide(queue["name"], amount)

    return dict(divide(None, math.inf))


def nodes(scenario):
    return [
        node(name, each["cpu"], round(each["memory"]), each["gpu"], pods=each.get("pods", 110))
        for name, each in scenario["nodes"].items()
    ]


def first_pod(name, job, task, may_preempt):
    """The task as the scenario begins."""
    manifest = waiting_pod(name, job, task, may_preempt)
    created = manifest["metadata"]["creationTimestamp"] = _stamp(START - 60 * job["age"])
    if task["state"] != "Pending":
        manifest["spec"]["nodeName"] = task["node"]
        manifest["status"] = {"phase": "Running", "startTime": created}
    if is_ending(task):
        manifest["metadata"]["deletionTimestamp"] = _stamp(START + _SECONDS_LEFT[task["state"]])
    return manifest


def waiting_pod(name, job, task, may_preempt, now=START):
    labels = {"queue": job["queue"], "preemptible": "yes" if job["preemptible"] else "no"}
    if len(job["tasks"]) > 1 or job["min"] > 1:
        labels |= gang(job["name"], job["min"])
    manifest = pod(
        name,
        job["cpu"],
        round(job["memory"]),
        task.get("gpu", job["gpu"]) or None,
        labels=labels,
        priority=job["priority"],
        preemptionPolicy="PreemptLowerPriority" if may_preempt else "Never",
    )
    if allowed := task.get("only_on"):
        names = [allowed] if isinstance(allowed, str) else allowed
        among = {"key": "kubernetes.io/hostname", "operator": "In", "values": names}
        required = {"nodeSelectorTerms": [{"matchExpressions": [among]}]}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
        manifest["spec"]["affinity"] = {"nodeAffinity": affinity}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["name"], "uid": job["name"]}
    manifest["metadata"] |= {
        "uid": name,
        "creationTimestamp": _stamp(now),
        "ownerReferences": [owner | {"controller": True}],
    }
    return manifest


def is_ending(task):
    return task["state"] in _SECONDS_LEFT


def _amounts(amounts):
    return ", ".join(f"{name} {amount}{_RESOURCES[name][-1]}" for name, amount in amounts.items())


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()
