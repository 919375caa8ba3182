"""Random well-typed policy text, and random clusters for it to read.

Names, keys and values come from a few short lists, so that comparisons often hold.
"""

import re
from datetime import UTC, datetime

from policysched._model import Change, Event, Standing
from tests.support import objects
from tests.support.compiled import NOW, Twin

KEYS = ["a", "b", "n"]
TEXTS = ["a", "b", "n", "", "2", "500m", "1Gi", "1.2", "v1.10.0", "1h30m", "2026-01-05T11:00:00Z"]
NODES = [f"node-{index}" for index in range(5)]
PODS = [f"pod-{index}" for index in range(12)]
NAMESPACES = ["a", "b", "default"]
NUMERIC = ["number", "bytes", "duration"]
TYPES = ["bool", "string", "version", *NUMERIC]
QUEUES = {  # and `n` has no declaration
    "a": {
        "guarantee": {"cpu in a": "200m", "cpu in b": "300m", "memory": "1Gi"},
        "limit": {"gpu": "2", "gpu in b": "1"},
        "weight": 2,
        "parent": "2",
    },
    "b": {"guarantee": {}, "limit": {"memory": "4G"}, "weight": 0},
    "2": {"guarantee": {}, "limit": {}, "weight": 1},  # no pod is in it, since it is a parent
}
POOLS = {"a": ("a", TEXTS[:5]), "b": ("b", TEXTS[2:])}  # a label, and the values that it may have
SHARES = {"a": {"gpu": 1.5, "cpu": 2}, "n": {"gpu": 4}}
LOAD = [("usage", "cpu"), ("usage", "memory"), ("metrics", "a"), ("metrics", "cpu")]

LITERALS = {
    "bool": ["true", "false"],
    "number": ["0", "1", "2", "4", "0.5", "100m", "300m"],
    "bytes": ["1Gi", "512Mi", "0.1Gi", "4G"],
    "duration": ["30s", "1min", "2h"],
    "string": [f'"{text}"' for text in TEXTS],
    "version": ['version("1.2.0")', 'version("1.9")'],
}
# <TYPE> is a hole for an expression; T is the form's own type, and X any one type throughout.
POD_FIELDS = {
    "bool": "tolerates(<key>) borrowing",
    "number": "priority requests.cpu requests.gpu requests.pods limits.cpu limits.gpu",
    "bytes": "requests.memory limits.memory requests.storage",
    "duration": "age runtime",
    "string": "labels[<key>] " * 4 + "annotations[<key>] namespaceLabels[<key>] name namespace "
    "namespaceAnnotations[<key>] gang qos owner.kind owner.name "
    "schedulerName serviceAccountName priorityClassName",
}
FIELDS = {
    "pod": POD_FIELDS,
    "p": POD_FIELDS
    | {
        "bool": "tolerates(<key>) borrowing ready terminating",
        "string": POD_FIELDS["string"] + " node.labels[<key>] namespaceLabels[<key>]" * 3,
    },
    "node": {
        "number": "allocatable.cpu allocatable.gpu requested.cpu requested.pods free.cpu free.gpu "
        'free.pods free["amd.com/gpu"] free["example.com/none"] '
        'usage.cpu usage.cpu metrics["a"] metrics["cpu"]',
        "bytes": "allocatable.memory requested.memory free.memory usage.memory",
        "duration": "age",
        "string": "labels[<key>] labels[<key>] annotations[<key>] taints[<key>] name pool "
        "conditions[<key>]",
    },
    "cluster": {
        "number": "allocatable.cpu requested.cpu requested.gpu",
        "bytes": "allocatable.memory requested.memory",
    },
    "gang": {"number": "size minAvailable requests.cpu requests.gpu", "bytes": "requests.memory"},
    "queue": {
        "number": "weight guarantee.cpu limit.gpu requested.cpu requested.gpu usage.gpu "
        "share.cpu share.gpu",
        "bytes": "guarantee.memory limit.memory requested.memory",
        "string": "name parent",
    },
    "preemptor": {"bool": "borrowing", "number": "priority", "string": "queue"},
    "now": {"number": "hour weekday"},
}
ANY_TYPE = ["if <bool> then <T> else <T>", "<T> ?? <T>", '{"a": <T>, "2": <T>, "n": <T>}[<string>]']
ARITHMETIC = [
    *ANY_TYPE,
    *("<T> + <T>", "<T> - <T>", "<T> * <number>", "<number> * <T>", "<T> / <number>", "-<T>"),
    *("min(<T>, <T>)", "max(<T>, <T>, <T>)", "clamp(<T>, <T>, <T>)"),
    *("abs(<T>)", "floor(<T>)", "ceil(<T>)", "<T> % <T>"),
]
FORMS = {
    "bool": [
        *ANY_TYPE,
        *("<T> and <T>", "<T> or <T>", "not <T>", "has(<X>)", "<X> == <X>", "<X> != <X>"),
        *("<string> == <string>", "<string> != <string>", "<version> < <version>"),
        *(f"<{each}> {sign} <{each}>" for each in NUMERIC for sign in ("<", ">=")),
        *("<number> <= <number>", "<number> > <number>", '<string> in ["a", "2", <string>]'),
        *("<X> not in [<X>, <X>]", "<X> in (if <bool> then [<X>] else [])"),
        *('matches(<string>, "*1*")', 'matches(<string>, <string> + "*")'),
        '<string> in {"a": <X>, "b": <X>}',
    ],
    "number": [*ARITHMETIC, "number(<string>)", "number(<string>)", "<bytes> / <bytes>"],
    "bytes": [*ARITHMETIC, "bytes(<string>)"],
    "duration": [*ARITHMETIC, "duration(<string>)", "age(<string>)"],
    "string": [*ANY_TYPE, "<T> + <T>", "string(<X>)"],
    "version": [*ANY_TYPE, "version(<string>)", "version(<string>)"],
}
ANYWHERE = ("node", "node", "node", "pod", "pod", "cluster", "gang", "now", "queue")
IN_A_LOOP = ("p",) * 8 + ("pod", "pod", "cluster", "gang", "queue")


def expression(random, type_, depth, roots=ANYWHERE):
    if type_ == "key":
        if random.random() < 0.7:
            return f'"{random.choice(KEYS)}"'
        return expression(random, "string", depth, [root for root in roots if root != "node"])
    if type_ in NUMERIC and "p" not in roots and depth >= 0 and random.random() < 0.25:
        return aggregate(random, type_, roots)
    if type_ == "bool" and "p" not in roots and depth >= 0 and random.random() < 0.1:
        return aggregate(random, type_, roots)
    if depth > 0 and random.random() < 0.85:
        form = random.choice(FORMS[type_]).replace("<T>", f"<{type_}>")
        form = "(" + form.replace("<X>", f"<{random.choice(TYPES)}>") + ")"
    elif type_ == "version" and random.random() < 0.8:
        form = "version(<string>)"
    else:
        fields = {root: FIELDS[root][type_].split() for root in roots if type_ in FIELDS[root]}
        if not fields or depth < -2 or random.random() < 0.2:
            return random.choice(LITERALS[type_])
        root = random.choice([root for root in roots if root in fields])
        form = f"{root}.{random.choice(fields[root])}"
        if re.match(r"node\.(allocatable|requested|free)", form) and random.random() < 0.3:
            form = form.replace("node", "domain(<key>)", 1)
        if "p" in roots:
            form = form.replace("cluster.requested", "cluster.allocatable")
    return re.sub(r"<(\w+)>", lambda hole: expression(random, hole[1], depth - 1, roots), form)


def aggregate(random, type_, roots=ANYWHERE):
    sets = ["cluster", "node", f"domain({expression(random, 'key', -1, roots)})"]
    loop = f"p in {random.choice(sets) if 'node' in roots else 'cluster'}.pods"
    if random.random() < 0.8:
        loop += f" if {expression(random, 'bool', random.randint(1, 2), IN_A_LOOP)}"
    if type_ == "bool":
        return f"any({loop})"
    if type_ == "number" and random.random() < 0.5:
        return f"count({loop})"
    function = random.choice(["sum", "sum", "min", "max"])
    return f"{function}({expression(random, type_, random.randint(0, 1), IN_A_LOOP)} for {loop})"


def grouped_aggregate(random):
    """Its condition compares `p` with the pod, as a quota's does."""

    def conjunct():
        type_ = random.choice(["string", "string", "string", "number", "bool"])
        field = random.choice(FIELDS["pod"][type_].split())
        field = field.replace("<key>", f'"{random.choice(KEYS)}"')
        of_other = expression(random, type_, 1, ["p"])
        return random.choice(
            [
                *[f"p.{field} == pod.{field}", f"pod.{field} == p.{field}"] * 3,
                f"{of_other} == {expression(random, type_, -1, ['pod', 'gang', 'now'])}",
                expression(random, "bool", 1, random.choice([["p"], ["pod", "p"]])),
                f"has(pod.{field})",
            ]
        )

    condition = " and ".join(conjunct() for _ in range(random.choice([1, 1, 2, 3])))
    loop = f"p in {random.choice(['cluster', 'cluster', 'cluster', 'node'])}.pods if {condition}"
    if random.random() < 0.4:
        return f"count({loop})"
    return f"sum({expression(random, random.choice(NUMERIC), 1, ['p'])} for {loop})"


def labels(random):
    return {key: random.choice(TEXTS) for key in KEYS if random.random() < 0.7}


def timestamp(random):
    return datetime.fromtimestamp(NOW - random.choice([0, 30, 60, 7200]), UTC).isoformat()


def node(random, name):
    manifest = objects.node(
        name,
        cpu=random.choice(["1", "2", "4"]),
        memory=random.choice(["1Gi", "4Gi", "4G"]),
        gpu=random.choice([None, 1, 4]),
        resources={"amd.com/gpu": random.choice([None, 2])},
        labels=labels(random),
        annotations=labels(random),
        taints=[f"{key}={value}" for key, value in labels(random).items()],
    )
    manifest["metadata"]["creationTimestamp"] = timestamp(random)
    manifest["status"]["conditions"] = [
        {"type": key, "status": random.choice(["True", "False"])} for key in labels(random)
    ]
    return manifest


def sample(random, twin, field, key):
    unit = 2**30 if key == "memory" else 1
    values = {
        name: (random.choice([0, 0.5, 2]) * unit, twin.world.now - random.choice([0, 90, 180, 181]))
        for name in NODES
        if random.random() < 0.8
    }
    return twin.sample(field, key, values)


def pod(random, name, on=None):
    requests = {"cpu": random.choice(["100m", "300m", "1"]), "memory": random.choice(["1Gi", "1G"])}
    qos, resources = random.choice(
        [
            ("BestEffort", {}),
            ("Burstable", {"requests": requests | {"ephemeral-storage": "1Gi"}}),
            ("Guaranteed", {"requests": requests, "limits": requests}),
        ]
    )
    if gpu := random.choice([None, "nvidia.com/gpu", "amd.com/gpu"]):
        resources = {key: resources.get(key, {}) | {gpu: "1"} for key in ("requests", "limits")}
    toleration = random.choice([{"operator": "Exists"}, {"key": "a"}, {"key": "b", "value": "2"}])
    manifest = objects.pod(
        name,
        namespace=random.choice(NAMESPACES),
        node=on,
        labels=labels(random),
        annotations=labels(random),
        priority=random.choice([None, 1, -2]),
        scheduler=random.choice(["a", "b"]),
        containers=[{"name": "main", "resources": resources}],
        tolerations=[toleration] * random.randint(0, 1),
        **random.choice([{}, {"serviceAccountName": "a"}, {"priorityClassName": "b"}]),
    )
    owner = {"kind": "Job", "name": random.choice(KEYS), "controller": random.random() < 0.7}
    manifest["metadata"] |= {"creationTimestamp": timestamp(random), "ownerReferences": [owner]}
    if random.random() < 0.3:
        manifest["metadata"]["deletionTimestamp"] = timestamp(random)
    ready = {"type": "Ready", "status": random.choice(["True", "False"])}
    return manifest | {"status": {"qosClass": qos, "conditions": [ready]}}


def standing(random):
    queue = random.choice([None, "a", "a", "b", "n"])
    return Standing(queue, queue is not None and random.random() < 0.5)


def place(random, twin, name):
    manifest, since = (
        pod(random, name, random.choice(NODES)),
        NOW - random.choice([0, 30, 150, 7200]),
    )
    return twin.put(manifest, random.choice([None, "a"]), standing(random), since)


def cluster(random):
    """The last of the nodes is absent, though pods may be on it."""
    twin = Twin(*(node(random, name) for name in NODES[:-1]))
    for name in NAMESPACES[:-1]:
        twin.put(objects.namespace(name, labels(random)))
    twin.declare(QUEUES, steady_usage={"a": {"gpu": 3}}, pools=POOLS, shares=SHARES)
    for name in PODS[:7]:
        place(random, twin, name)
    for field, key in LOAD:
        sample(random, twin, field, key)
    return twin


def change(random, twin):
    """Makes one change, and returns its events."""
    world, chance = twin.world, random.random()
    if random.random() < 0.1:
        return sample(random, twin, *random.choice(LOAD))
    if chance < 0.1:
        twin.put(objects.namespace(random.choice(NAMESPACES), labels(random)))
        return [Event(Change.NAMESPACE)]
    if chance < 0.35:
        name = random.choice(NODES)
        if name not in world.nodes:
            return twin.put(node(random, name))
        if chance < 0.15:
            return twin.remove_node(name)
        return twin.put(_edited(random, world.nodes[name], node(random, name)))
    name = random.choice(PODS)
    if name not in world.pods:
        return place(random, twin, name)
    if chance < 0.65:
        return twin.remove_pod(name)
    old = world.pods[name]
    new = _edited(random, old, pod(random, name, old["spec"]["nodeName"]))
    gang = random.choice([world.gangs[name], "b"])
    return twin.put(
        new, gang, random.choice([world.standings[name], standing(random)]), world.since[name]
    )


def _edited(random, old, new):
    """`old` with one part taken from `new`."""
    part = random.choice(["labels", "annotations", "spec", "status"])
    if part in ("labels", "annotations"):
        return old | {"metadata": old["metadata"] | {part: new["metadata"].get(part, {})}}
    if old["kind"] == "Pod":  # the class of service in its status follows from its spec
        return old | {"spec": new["spec"], "status": new["status"]}
    return old | {part: new[part]}
