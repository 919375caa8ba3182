"""Random pods that mix every feature that kube-scheduler reads."""

from tests.conformance import dice as names
from tests.conformance.dice import NAMESPACE_LABELS, NODE_LABELS, POD_LABELS, TOPOLOGY_KEYS
from tests.support import objects

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
OWNERS = {"ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "ReplicationController": "v1"}
CPUS = ["0", "50m", "100m", "250m", "333m", "0.5", "700m", "1", "1500m", "100500u"]
MEMORIES = ["0", "64Mi", "200M", "0.3Gi", "512Mi", "1Gi", "1e9", "2Gi", "123456789", "1500m"]
_IMAGES = [*names.IMAGES, "app", "host:5000/model", "small", "absent:1"]


def random_pod(dice, name, node_names, *, placed):
    """A placed pod has fewer hard constraints, or it would shut every probe out."""
    rate = 0.35 if placed else 1
    labels = dice.labels(POD_LABELS, 0.75)
    pod = objects.pod(
        name,
        labels=labels,
        namespace=dice.choice(names.NAMESPACES),
        scheduler="default-scheduler",
        **dice.fields(
            tolerations=(0.5, lambda: dice.several(lambda: _toleration(dice), 3)),
            nodeSelector=(0.1, lambda: dice.labels(NODE_LABELS, 0.4)),
            topologySpreadConstraints=(0.4 * rate, lambda: _spread(dice)),
        ),
        affinity=dice.fields(
            nodeAffinity=(0.35, lambda: _node_affinity(dice, node_names)),
            podAffinity=(0.25, lambda: _pod_affinity(dice, 0.5, placed)),
            podAntiAffinity=(
                0.25,
                lambda: _pod_affinity(dice, 0.7 if not placed else 0.35, placed),
            ),
        ),
    )
    pod["spec"] |= _containers(dice, rate)
    if not placed:
        _sharpen(dice, pod)
    if dice.chance(0.4):
        kind = dice.choice(list(OWNERS))
        owner = {"apiVersion": OWNERS[kind], "kind": kind, "name": dice.choice(POD_LABELS["app"])}
        pod["metadata"]["ownerReferences"] = [owner | {"uid": "1", "controller": dice.chance(0.9)}]
    return pod


def _sharpen(dice, pod):
    """Some rules seldom decide anything among many random ones, so some pods have little else."""
    spec, metadata = pod["spec"], pod["metadata"]
    if dice.chance(0.15):
        constraint = {
            "topologyKey": dice.choice(TOPOLOGY_KEYS),
            "whenUnsatisfiable": "DoNotSchedule",
            "maxSkew": dice.choice([1, 1, 2]),
            "labelSelector": {"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]},
            "nodeTaintsPolicy": dice.choice(["Honor", "Honor", "Ignore"]),
            "nodeAffinityPolicy": dice.choice(["Honor", "Ignore"]),
        } | dice.fields(minDomains=(0.4, dice.choice([2, 3, 4, 6, 30])))
        metadata["namespace"] = "default"
        spec |= {"affinity": {}, "tolerations": [], "topologySpreadConstraints": [constraint]}
        spec["nodeSelector"] = dice.fields(disk=(0.3, "ssd"))
    elif dice.chance(0.05):  # perhaps the first of its kind
        own = {"matchLabels": metadata.get("labels", {})}
        term = {"topologyKey": dice.choice(TOPOLOGY_KEYS), "labelSelector": own}
        spec["affinity"] = {"podAffinity": {REQUIRED: [term]}}


def _requests(dice, rare=1):
    amounts = dice.fields(cpu=(0.75, dice.choice(CPUS)), memory=(0.75, dice.choice(MEMORIES)))
    if dice.chance(0.06 * rare):
        amounts[objects.GPU] = dice.choice("0112")
    if dice.chance(0.06 * rare):
        amounts["ephemeral-storage"] = dice.choice(["1Gi", "6Gi"])
    if "cpu" in amounts and dice.chance(0.03 * rare):
        amounts["hugepages-2Mi"] = dice.choice(["64Mi", "512Mi"])
    return amounts


def _containers(dice, rate):
    pod_level = dice.chance(0.1)
    ports = dice.sample([80, 443, 53], 3)

    def container(name, **fields):
        amounts = _requests(dice, rare=not pod_level)
        if pod_level:  # a pod's own request may not be below its containers'
            amounts = dice.fields(cpu=(0.4, "50m"), memory=(0.4, "32Mi"))
        made = objects.container(name, amounts, image=dice.choice(_IMAGES), **fields)
        if dice.chance(0.1):
            made["resources"] = {"limits": amounts}
        if ports and dice.chance(0.15):
            port = ports.pop()
            address = dice.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2", "::"])
            extras = dice.fields(protocol=(0.2, "UDP"), hostIP=(0.4, address), hostPort=(0.9, port))
            made["ports"] = [{"containerPort": port, **extras}]
        return made

    spec = {"containers": [container(f"app-{i}") for i in range(dice.choice([1, 1, 1, 2, 3]))]}
    if dice.chance(0.3):
        spec["initContainers"] = [
            container(f"init-{i}", **dice.fields(restartPolicy=(0.5, "Always")))
            for i in range(dice.randint(1, 3))
        ]
    if pod_level:
        amounts = dice.fields(cpu=(0.7, dice.choice(["400m", "2"])), memory=(0.7, "1500Mi"))
        spec["resources"] = {dice.choice(["requests", "requests", "limits"]): amounts}
    overhead = dice.fields(cpu=(0.8, "120500u"), memory=(0.8, "100Mi"))
    return spec | dice.fields(overhead=(0.1, overhead), hostNetwork=(0.05 * rate, True))


def _toleration(dice):
    effect = dice.fields(effect=(0.4, dice.choice(names.EFFECTS)))
    if dice.chance(0.15):
        return {"operator": "Exists", **effect}
    key = dice.choice([*names.TAINT_KEYS, "node.kubernetes.io/unschedulable"])
    if dice.chance(0.5):
        return {"key": key, "operator": "Exists", **effect}
    return {"key": key, **effect, **dice.fields(operator=(0.5, "Equal"), value=(0.7, "yes"))}


def _node_affinity(dice, node_names):
    def expression():
        if dice.chance(0.25):
            operator = dice.choice(["Gt", "Lt"])
            return {"key": "size", "operator": operator, "values": [dice.choice("258")]}
        return dice.requirement(NODE_LABELS)

    def by_name():
        operator, name = dice.choice(["In", "In", "NotIn"]), dice.choice([*node_names, "absent"])
        return {"key": "metadata.name", "operator": operator, "values": [name]}

    def term():
        return dice.fields(
            matchExpressions=(0.85, lambda: dice.several(expression)),
            matchFields=(0.25, lambda: dice.several(by_name)),
        )

    def weighted():
        return {"weight": dice.randint(1, 100), "preference": term()}

    required = {REQUIRED: {"nodeSelectorTerms": dice.several(term, 3)}} if dice.chance(0.6) else {}
    return required | dice.fields(**{PREFERRED: (0.8, lambda: dice.several(weighted, 4))})


def _pod_affinity(dice, required_rate, placed):
    def namespace_selector():
        selector = dice.selector(NAMESPACE_LABELS)
        operators = {each["operator"] for each in selector.get("matchExpressions", ())}
        if not placed and operators and operators <= {"NotIn", "DoesNotExist"}:
            # Alone, these match every namespace upstream, which we deliberately do not copy.
            exists = {"key": "kubernetes.io/metadata.name", "operator": "Exists"}
            selector["matchExpressions"].append(exists)
        return selector

    def term():
        return {
            "topologyKey": dice.choice(TOPOLOGY_KEYS),
            **_pod_selector(dice, dice.choice(["matchLabelKeys", "mismatchLabelKeys"])),
            **dice.fields(
                namespaces=(0.2, lambda: dice.some(["default", "blue", "green"])),
                namespaceSelector=(0.25, namespace_selector),
            ),
        }

    def weighted():
        return {"weight": dice.randint(1, 100), "podAffinityTerm": term()}

    return dice.fields(
        **{
            REQUIRED: (required_rate, lambda: dice.several(term)),
            PREFERRED: (0.6, lambda: dice.several(weighted, 3)),
        }
    )


def _pod_selector(dice, keys_field):
    if dice.chance(0.04):
        return {}
    selector = dice.selector({key: POD_LABELS[key] for key in ("app", "tier")})
    return {"labelSelector": selector, **dice.fields(**{keys_field: (0.2, ["rev"])})}


def _spread(dice):
    def constraint(key, when):
        return {
            "topologyKey": key,
            "whenUnsatisfiable": when,
            "maxSkew": dice.choice([1, 1, 1, 2, 3]),
            **_pod_selector(dice, "matchLabelKeys"),
            **dice.fields(
                minDomains=(0.3 * (when == "DoNotSchedule"), dice.randint(1, 5)),
                nodeAffinityPolicy=(0.4, dice.choice(["Honor", "Ignore"])),
                nodeTaintsPolicy=(0.5, dice.choice(["Honor", "Honor", "Ignore"])),
            ),
        }

    keys = dict.fromkeys(TOPOLOGY_KEYS)
    pairs = [(key, when) for key in keys for when in ("DoNotSchedule", "ScheduleAnyway")]
    return [constraint(*pair) for pair in dice.some(pairs, 3)]
