"""Random selectors, and pods whose affinity and spread use them."""

from tests.support import objects
from tests.support.compiled import Twin
from tests.support.constraints import HOSTNAME, ZONE, apart, near, zoned

NODES = ["a1", "a2", "b1", "c1"]
NAMESPACES = ["default", "other"]
KEYS, VALUES = ["app", "tier", "index"], ["x", "y", "z"]


def random_cluster():
    namespaces = [
        objects.namespace(name, {"tier": tier}) for name, tier in zip(NAMESPACES, "xy", strict=True)
    ]
    return Twin(*map(zoned, NODES), *namespaces)


def random_labels(random):
    return {key: random.choice(VALUES) for key in KEYS if random.random() < 0.7}


def random_selector(random):
    def requirement():
        operator = random.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = random.choices(VALUES, k=random.randint(1, 2)) if "In" in operator else None
        return {"key": random.choice(KEYS), "operator": operator, "values": values}

    count = random.choice([None, 0, 1, 1, 1, 1, 2, 2])
    return None if count is None else {"matchExpressions": [requirement() for _ in range(count)]}


def random_term(random):
    where = [{}, {}, {"namespaces": [random.choice(NAMESPACES)]}]
    where.append({"namespaceSelector": random_selector(random)})
    key = random.choice([ZONE, HOSTNAME, HOSTNAME, "no-such-label"])
    return {"topologyKey": key, "labelSelector": random_selector(random)} | random.choice(where)


def random_pod(random, name, node=None):
    affinity = {}
    for kind, chance in ((near, 0.3), (apart, 0.5)):
        if random.random() < chance:
            affinity |= kind(*(random_term(random) for _ in range(random.randint(1, 2))))
    constraint = {
        "topologyKey": random.choice([ZONE, HOSTNAME]),
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": random_selector(random),
        "matchLabelKeys": random.sample(KEYS, random.choice([0, 0, 1])),
    }
    return objects.pod(
        name,
        node=node,
        namespace=random.choice(NAMESPACES),
        labels=random_labels(random),
        affinity=affinity,
        topologySpreadConstraints=[constraint],
    )
