"""Counts what the probes exercised, so that agreement cannot come from asking nothing."""

import json
import re
from collections import Counter

from tests.conformance.ours import PLUGINS

# What to look for in a probe's manifest.
FEATURES = {
    "init containers": '"initContainers"',
    "sidecars": '"restartPolicy": "Always"',
    "overhead": '"overhead"',
    "extended resources": "nvidia.com/gpu",
    "host ports": '"hostPort"',
    "matchFields": '"matchFields"',
    "Gt or Lt": '"operator": "[GL]t"',
    "affinity namespaces": '"namespaces"',
    "namespaceSelector": '"namespaceSelector"',
    "matchLabelKeys": 'matchLabelKeys"',
    "minDomains": '"minDomains"',
    "nodeAffinityPolicy": '"nodeAffinityPolicy": "Ignore"',
    "nodeTaintsPolicy": '"nodeTaintsPolicy": "Honor"',
    "claims": '"persistentVolumeClaim"',
    "ephemeral volumes": '"ephemeral"',
    "inline disks": '"(awsElasticBlockStore|gcePersistentDisk|iscsi|rbd)"',
}
# What to look for in kube-scheduler's message.
COMMON_REASONS = {
    "cordon": "were unschedulable",
    "taint": "untolerated taint",
    "node affinity": "Pod's node affinity",
    "port": "free ports",
    "pod count": "Too many pods",
    "cpu": "Insufficient cpu",
    "memory": "Insufficient memory",
    "extended resource": "Insufficient nvidia",
    "skew": "spread constraints[,.]",
    "missing topology key": "missing required label",
    "pod affinity": "match pod affinity",
    "pod anti-affinity": "match pod anti-affinity",
    "attach limit": "max volume count",
    "no volume to bind": "find available persistent volumes",
    "volume node affinity": "PersistentVolume's node affinity",
    "no victims": "No preemption victims",
    "preemptionPolicy": "preemptionPolicy=Never",
}
RARE_REASONS = {
    "a placed pod's anti-affinity": "existing pods anti-affinity",
    "named nodes": r"satisfy plugin\(s\)",
    "conflicting terms": "terms conflict",
    "inline disk": "no available disk",
    "ReadWriteOncePod": "ReadWriteOncePod",
    "storage capacity": "enough free storage",
    "volume zone": "no available volume zone",
    "missing claim": 'persistentvolumeclaim "[^"]+" not found',
    "missing volume": 'persistentvolume "[^"]+" not found',
    "lost claim": "bound to non-existent persistentvolume",
    "claim being deleted": "is being deleted",
    "unbound immediate claim": "unbound immediate",
    "ephemeral claim not made": "waiting for ephemeral",
    "ephemeral claim not owned": "pod is not owner",
}
_OUTCOMES = ("one node fits", "several nodes fit", "preempts", "waits")
_DETAILS = ("several victims", "fits with volumes", "default spread")
COMMON = [
    *(f"outcome: {name}" for name in (*_OUTCOMES, *_DETAILS)),
    *(f"uses: {name}" for name in (*FEATURES, "pod-level resources", "a nominated node")),
    *(f"nodes told apart by: {plugin}" for plugin in PLUGINS.values()),
    *(f"refused for: {name}" for name in COMMON_REASONS),
]
RARE = [f"refused for: {name}" for name in RARE_REASONS]


def census(results):
    return Counter(entry for result in results for entry in _entries(result))


def shortfalls(counts, probe_count):
    """Each common thing is due once in 200 probes, and each rare one once in 1,000."""
    floors = dict.fromkeys(COMMON, probe_count // 200) | dict.fromkeys(RARE, probe_count // 1000)
    return [f"{name}: {counts[name]} < {n}" for name, n in floors.items() if counts[name] < n]


def _entries(result):
    theirs, spec = result.theirs, result.probe["spec"]
    telling = {plugin for plugin, scores in theirs.scores.items() if len(set(scores.values())) > 1}
    outcomes = {
        "one node fits": len(theirs.feasible) == 1,
        "several nodes fit": len(theirs.feasible) > 1,
        "preempts": theirs.nominated,
        "waits": not (theirs.feasible or theirs.nominated),
        "several victims": len(theirs.victims) > 1,
        "fits with volumes": theirs.feasible and "volumes" in spec,
        "default spread": "PodTopologySpread" in telling
        and "topologySpreadConstraints" not in spec,
    }
    yield from (f"outcome: {name}" for name, holds in outcomes.items() if holds)
    yield from (f"nodes told apart by: {plugin}" for plugin in telling)
    text = json.dumps(spec)
    yield from (f"uses: {name}" for name, pattern in FEATURES.items() if re.search(pattern, text))
    if "resources" in spec:
        yield "uses: pod-level resources"
    if "status" in result.probe:
        yield "uses: a nominated node"
    for name, pattern in (COMMON_REASONS | RARE_REASONS).items():
        if re.search(pattern, theirs.message):
            yield f"refused for: {name}"
