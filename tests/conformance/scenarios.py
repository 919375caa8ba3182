"""A random cluster and the probes to hold against it, all from one seed."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from policysched._model import WireSelector, read_selector
from tests.conformance import dice as names
from tests.conformance.dice import NAMESPACE_LABELS, NODE_LABELS, POD_LABELS, Dice
from tests.conformance.pods import CPUS, MEMORIES, OWNERS, REQUIRED, random_pod
from tests.conformance.storage import Storage
from tests.support import objects

_PRIORITIES = [-5, 0, 0, 10, 10, 100]
_NEW_YEAR = 1_735_689_600


class Scenario(NamedTuple):
    """Manifests as they should end up: with their status, and marked if they are being deleted."""

    objects: list
    probes: list


def random_scenario(seed, probe_count):
    """Every other cluster is crowded, for preemption, and two in three have storage."""
    dice = Dice(seed)
    crowded = seed % 2 == 1
    node_count = dice.choice([2, 4, 6, 8] if crowded else [3, 6, 10, 16, 24])
    node_names = [f"node-{index}" for index in range(node_count)]
    storage = Storage(dice, node_names) if seed % 3 else None

    def pod(name, *, placed, mounts=0.45):
        made = random_pod(dice, name, node_names, placed=placed)
        made["spec"]["priority"] = dice.choice(_PRIORITIES)
        if storage and dice.chance(mounts):
            storage.mount(made, placed=placed)
        return made

    placed_count = node_count * (5 if crowded else dice.choice([1, 2, 2]))
    placed = [pod(f"placed-{index}", placed=True) for index in range(placed_count)]
    # Distinct start times leave upstream no arbitrary choice among victims or nodes.
    for each, second in zip(placed, dice.sample(range(10_000), placed_count), strict=True):
        # We hold a departed node's pod to its claims until it is gone, and upstream does not.
        homes = node_names if "volumes" in each["spec"] else [*node_names * 15, "departed"]
        _place(dice, each, dice.choice(homes), _NEW_YEAR + second)
    _drop_clashing_ports(placed)

    nominees = [pod(f"nominee-{i}", placed=True, mounts=0) for i in range(dice.choice([0, 1, 3]))]
    for each in nominees:
        each["status"] = {"nominatedNodeName": dice.choice(node_names)}
        # We always honour a nominee's anti-affinity. Upstream does only for some newcomers.
        each["spec"]["affinity"].get("podAntiAffinity", {}).pop(REQUIRED, None)
        if storage and dice.chance(0.5):
            storage.mount_for_nominee(each)

    nodes = [_node(dice, name, crowded) for name in node_names]
    for each in nodes if storage else ():
        storage.label(each)
    fixed = nodes + _surroundings(dice)
    probes = [pod(f"probe-{index}", placed=False) for index in range(probe_count)]
    for each in probes:
        _vary_probe(dice, each, node_names, crowded)
        _avoid_miscounts(each, placed, nominees)
    return Scenario([*fixed, *(storage.objects if storage else ()), *placed, *nominees], probes)


def _vary_probe(dice, probe, node_names, crowded):
    spec = probe["spec"]
    if crowded and dice.chance(0.6):
        spec["priority"] = dice.choice([50, 500, 1000])
        if "resources" not in spec:
            spec["containers"].append(objects.container("ballast", {"cpu": dice.choice("123")}))
    spec |= dice.fields(preemptionPolicy=(0.04, "Never"))
    # No scheduler nominates a node that the pod rules out by name.
    if dice.chance(0.06) and "matchFields" not in str(spec):
        probe["status"] = {"nominatedNodeName": dice.choice(node_names)}


def _avoid_miscounts(probe, placed, nominees):
    """Upstream's what-ifs add and subtract pods that its spread does not count; ours do not."""
    for constraint in probe["spec"].get("topologySpreadConstraints", ()):
        if constraint["whenUnsatisfiable"] != "DoNotSchedule":
            continue
        if nominees and constraint.get("labelSelector") == {}:
            constraint["labelSelector"] = {"matchLabels": {"app": "web"}}
        selector = read_selector(msgspec.convert(constraint.get("labelSelector", {}), WireSelector))
        if any(
            "deletionTimestamp" in each["metadata"]
            and each["metadata"]["namespace"] == probe["metadata"]["namespace"]
            and each["spec"]["priority"] < probe["spec"]["priority"]
            and selector.matches(each["metadata"].get("labels", {}))
            for each in placed
        ):
            probe["spec"]["preemptionPolicy"] = "Never"


def _node(dice, name, crowded):
    def taint(key):
        value = dice.fields(value=(0.7, dice.choice(["yes", "yes", "no"])))
        return {"key": key, "effect": dice.choice(names.EFFECTS), **value}

    more_labels = {"size": ["1", "5", "9", "010", "big"], names.REGION: ["one", "two"]}
    node = objects.node(
        name,
        cpu=dice.choice(["4", "5", "6500m"] if crowded else ["2", "3900m", "8", "16", "64"]),
        memory=dice.choice(["6Gi", "7777777Ki", "16G", "64Gi", "1Ti"]),
        gpu=dice.choice([None, 0, 2, 4]),
        pods=dice.choice([3, 5, *[110] * 8]),
        resources=dice.fields(
            **{"ephemeral-storage": (0.8, "10Gi"), "hugepages-2Mi": (0.6, "1Gi")}
        ),
        labels=dice.labels(NODE_LABELS, 0.87) | dice.labels(more_labels, 0.7),
        taints=[taint(key) for key in names.TAINT_KEYS if dice.chance(0.15)],
        unschedulable=dice.chance(0.07),
    )
    if dice.chance(0.05):
        node["status"]["allocatable"][dice.choice(["cpu", "memory"])] = "0"
    if dice.chance(0.05):
        del node["metadata"]["labels"][names.HOSTNAME]
    elif dice.chance(0.05):
        node["metadata"]["labels"][names.HOSTNAME] = "node-0"
    node["status"]["images"] = [
        {"names": [f"{image}-alias", image], "sizeBytes": size * 2**20 + 12345}
        for image, size in names.IMAGES.items()
        if dice.chance(0.4)
    ]
    return node


def _place(dice, pod, node, started):
    pod["spec"]["nodeName"] = node
    status = pod["status"] = {
        "phase": dice.choice(["Succeeded", "Failed", "Pending", *["Running"] * 27]),
        "startTime": datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    if dice.chance(0.08):
        pod["metadata"]["deletionTimestamp"] = "set by deleting it"
        pod["spec"]["terminationGracePeriodSeconds"] = 3600
    if not dice.chance(0.2):
        return

    def resizing(container):
        def amounts():
            return dice.fields(cpu=(0.8, dice.choice(CPUS)), memory=(0.8, dice.choice(MEMORIES)))

        actual = dice.fields(
            resources=(0.85, {"requests": amounts()}), allocatedResources=(0.6, amounts)
        )
        return {"name": container["name"], "image": container["image"], **actual}

    status["containerStatuses"] = [resizing(each) for each in pod["spec"]["containers"]]
    # Before 1.36 only a sidecar can be resized, and kube-scheduler ignores the others' statuses.
    inits = [(each, resizing(each)) for each in pod["spec"].get("initContainers", ())]
    status["initContainerStatuses"] = [
        reported for each, reported in inits if each.get("restartPolicy") == "Always"
    ]
    if dice.chance(0.5):
        reason = dice.choice(["Infeasible", "Deferred"])
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]


def _drop_clashing_ports(placed):
    """No kubelet admits two pods with one host port, and upstream frees it when either goes."""
    taken = set()
    for pod in placed:
        spec = pod["spec"]
        for container in (*spec["containers"], *spec.get("initContainers", ())):
            for port in container.get("ports", ()):
                if (key := (spec["nodeName"], port["containerPort"])) in taken:
                    del container["ports"]
                taken.add(key)


def _surroundings(dice):
    made = [
        objects.namespace(name, dice.labels(NAMESPACE_LABELS, 0.8)) for name in ("blue", "green")
    ]
    for app in POD_LABELS["app"]:
        namespace = dice.choice(names.NAMESPACES)
        selector = dice.choice([{"app": app}, {"app": app}, {"tier": "front"}, None])
        spec = {"clusterIP": "None", "selector": selector}
        made.append(objects.manifest("v1", "Service", app, namespace=namespace, spec=spec))
        made += [_owner(dice, kind, app) for kind in OWNERS if dice.chance(0.6)]
    for index in range(dice.choice([0, 2, 3, 4])):
        disrupted = {f"placed-{dice.randrange(20)}": "2025-01-01T00:00:00Z" for _ in range(3)}
        made.append(
            objects.manifest(
                "policy/v1",
                "PodDisruptionBudget",
                f"budget-{index}",
                namespace=dice.choice(names.NAMESPACES),
                spec=dice.fields(selector=(0.95, dice.selector(POD_LABELS))),
                status={"disruptionsAllowed": dice.choice([0, 0, 1, 2])}
                | dice.fields(disruptedPods=(0.4, disrupted)),
            )
        )
    return made


def _owner(dice, kind, app):
    labels = {"app": app} | dice.fields(rev=(0.3, "1"))
    selector = labels if kind == "ReplicationController" else {"matchLabels": labels}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [objects.container("main")]}}
    spec = {"selector": selector, "template": template}
    return objects.manifest(OWNERS[kind], kind, app, namespace="default", spec=spec)
