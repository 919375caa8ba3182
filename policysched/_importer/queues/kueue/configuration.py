"""What Kueue's Configuration says about scheduling."""

import json
from dataclasses import dataclass, field

from policysched._importer.affinity import label_conditions
from policysched._importer.queues.rules import TRAINING_KINDS, one_of
from policysched._importer.settings import Setting

_OPERATIONAL = """namespace webhook leaderElection metrics health pprofBindAddress controller tls
    internalCertManagement clientConnection objectRetentionPolicies visibilityServer"""
_DROPPED = {
    "multiKueue": "jobs run only in this cluster",
    "admissionFairSharing": "the LocalQueues of one ClusterQueue share its usage",
    "featureGates": "the import takes every feature to be at its default",
}
_KINDS = {
    kind.lower(): kind
    for kind in ("Job", *TRAINING_KINDS, "Deployment", "StatefulSet", "LeaderWorkerSet")
}
_GPU_CLASSES = {"gpu.nvidia.com", "gpu.amd.com"}


@dataclass(slots=True)
class Configuration:
    """The defaults are Kueue's."""

    manages_all: bool = False
    scope: list[str] = field(default_factory=list)  # conditions on the pods that it manages
    shares_fairly: bool | None = None  # None if the input does not say
    evicts_for_shares: bool = False
    exempt_prefixes: tuple[str, ...] = ()  # of resources that need no quota
    replaced: set[str] = field(default_factory=set)  # resources whose own quota is never charged
    refuses_uncovered: bool = True
    gpus: list[str] = field(default_factory=list)  # quota names that stand for GPUs in claims
    classes: dict[str, list[str]] = field(default_factory=dict)  # other devices, by quota name


def read_configuration(root: Setting | None) -> Configuration:
    if root is None:
        return Configuration()
    root.ignore_fields(_OPERATIONAL)
    for key, reason in _DROPPED.items():
        root[key].drop(reason)
    if _is_on(ready := root["waitForPodsReady"], root):
        ready.warn("a job starts whole, but is not requeued if its pods never become ready")
    ready.ignore()
    found = Configuration(root["manageJobsWithoutQueueName"].boolean(default=False))
    if selector := root["managedJobsNamespaceSelector"]:
        found.scope = label_conditions(selector, namespace_label)
    elif found.manages_all:
        own = root["namespace"].name("kueue-system")
        found.scope = [one_of("pod.namespace", ["kube-system", own], negated=True)]
    found.scope += _integrated(root["integrations"])
    found.shares_fairly = _is_on(root["fairSharing"], root)
    strategies = [each.text() for each in root["fairSharing"]["preemptionStrategies"].items()]
    found.evicts_for_shares = found.shares_fairly and strategies != ["ReclaimOnly"]
    if found.evicts_for_shares:
        root["fairSharing"].warn(
            "shares are worked out for each resource and not for the dominant one, "
            "and a job evicts only if all of it fits its queue's share"
        )
    _read_resources(root["resources"], found)
    return found


def namespace_label(key: str) -> str:
    is_name = key == "kubernetes.io/metadata.name"
    return "pod.namespace" if is_name else f"pod.namespaceLabels[{json.dumps(key)}]"


def _is_on(feature: Setting, root: Setting) -> bool:
    is_early = root["apiVersion"].text().endswith("/v1beta1")
    return feature["enable"].boolean(default=False) if is_early else bool(feature)


def _integrated(integrations: Setting) -> list[str]:
    integrations["labelKeysToCopy"].ignore()
    integrations["externalFrameworks"].drop("their jobs are not made gangs")
    names = [each.text().rpartition("/")[2] for each in integrations["frameworks"].items()]
    if unknown := [name for name in names if name not in (*_KINDS, "pod")]:
        integrations["frameworks"].warn(
            f"the pods of {', '.join(unknown)} are not made gangs, and are queued only by a label "
            "of their own, and only if `pod` is listed"
        )
    kinds = [_KINDS[name] for name in names if name in _KINDS]
    if not names or "pod" in names:
        return []
    return [one_of("pod.workload.kind", kinds) if kinds else "false"]


def _read_resources(resources: Setting, found: Configuration) -> None:
    strategies = ("BlockUndeclared", "IgnoreUndeclared")
    strategy = resources["quotaCheckStrategy"].choice(strategies, strategies[0])
    found.refuses_uncovered = strategy == strategies[0]
    found.exempt_prefixes = tuple(e.text() for e in resources["excludeResourcePrefixes"].items())
    for each in resources["transformations"].items():
        if each["strategy"].choice(("Retain", "Replace"), "Retain") == "Replace":
            found.replaced.add(each["input"].name())
        if outputs := each["outputs"].entries():
            each.warn(f"no pod is charged {', '.join(outputs)}, so that quota does not bind")
        each.ignore()
    for each in resources["deviceClassMappings"].items():
        name, classes = each["name"].name(), [e.name() for e in each["deviceClassNames"].items()]
        if each["sources"].items():
            found.replaced.add(name)
            each["sources"].drop(f"a quota of {name} counts parts of devices, and is left out")
        elif classes and set(classes) <= _GPU_CLASSES:
            found.gpus.append(name)
        elif classes:
            found.classes[name] = classes
            each.warn(
                f"a filter holds each queue to the most {name} that it could get, "
                "but none is guaranteed, and a cohort has no total"
            )
