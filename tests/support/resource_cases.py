"""Resources as people write them, for the offline check and the real API server alike."""

from tests.support.objects import GPU, node, pod

PAGES = "hugepages-2Mi"


def asking(requests=None, limits=None):
    sides = {"requests": requests, "limits": limits}
    return {side: amounts for side, amounts in sides.items() if amounts}


def app(requests=None, limits=None, name="main", **fields):
    return {"name": name, "image": "pause", "resources": asking(requests, limits), **fields}


def one(requests=None, limits=None, **spec):
    each = pod("p", containers=[app(requests, limits)])
    return each | {"spec": each["spec"] | spec}


def sidecar(requests):
    return [app(requests, name="side", restartPolicy="Always")]


# Each with the words of our message.
REFUSED = [
    (one(None, {GPU: "250m"}), "is 250m, but must be a whole number"),
    (one({GPU: 1.5}, {GPU: 1.5}), "is 1.5, but must be a whole number"),
    (one(initContainers=[app(None, {GPU: 0.5}, "init")]), "initContainers[0]"),
    (one({GPU: 1}), "needs an equal limit"),
    (one({GPU: 0}), "needs an equal limit"),
    (one({GPU: 1}, {GPU: 2}), "must equal its limit of 2"),
    (one({GPU: None}, {GPU: 1}), "is 0, but must equal its limit of 1"),
    (one({"cpu": 2}, {"cpu": 1}), "is 2, which is over its limit of 1"),
    (one({"memory": "1Gi"}, {"memory": "1G"}), "over its limit of 1G"),
    (one({"cpu": 1}, {"cpu": None}), "over its limit of 0"),
    (one({"cpu": -1}), "must be 0 or more"),
    (one({"gpu": 1}), "is not a resource"),
    (one({"CPU": 1}), "is not a resource"),
    (one({"pods": 1}), "is not a resource"),
    (one({"storage": "1Gi"}), "is not a resource"),
    (one(None, {"NVIDIA.com/gpu": 1}), "is not a resource"),
    (one(None, {"a.com/b/c": 1}), "is not a resource"),
    (one(None, {f"requests.{GPU}": 1}), "is not a resource"),
    (one({"cpu": 1, PAGES: "2Mi"}), "needs an equal limit"),
    (one({"cpu": 1, PAGES: "2Mi"}, {PAGES: "4Mi"}), "must equal its limit"),
    (one(None, {PAGES: "2Mi"}), "must have cpu or memory too"),
    (one({"cpu": 1}, {PAGES: "3Mi"}), "whole number of pages of size 2Mi"),
    (one({"cpu": 1}, {"hugepages-big": "2Mi"}), "whole number of pages of size big"),
    (one(resources=asking(None, {GPU: 1})), "only on a container"),
    (one(resources=asking({"ephemeral-storage": "1Gi"})), "only on a container"),
    (one(resources={"claims": [{"name": "gpu"}]}), "only on a container"),
    (one(resources=asking({"cpu": 2}, {"cpu": 1})), "over its limit of 1"),
    (one({"cpu": 2}, resources=asking({"cpu": 1})), "less than its containers' requests"),
    (one(None, {"cpu": 2}, resources=asking({"cpu": 1})), "less than its containers' requests"),
    (one({"cpu": 2}, resources=asking(None, {"cpu": 1})), "over its limit of 1"),
    (one({"cpu": 1}, {"cpu": 3}, resources=asking(None, {"cpu": 2})), "over the pod's limit of 2"),
    (
        one({"cpu": 1}, initContainers=sidecar({"cpu": 1}), resources=asking({"cpu": 1})),
        "less than its containers' requests",
    ),
    (
        one({"cpu": 1}, {PAGES: "4Mi"}, resources=asking(None, {PAGES: "2Mi"})),
        "less than its containers' limits",
    ),
    (one(resources=asking(None, {PAGES: "2Mi"})), "must have cpu or memory too"),
    (one(resources=asking({"cpu": 1, PAGES: "2Mi"})), "needs an equal limit"),
    (node("n", gpu="500m"), "must be a whole number"),
    (node("n", pods="10.5"), "must be a whole number"),
]

ACCEPTED = [
    one(None, {GPU: 1}),
    one({GPU: "2000m"}, {GPU: 2}),
    one(None, {GPU: "0.9999"}),
    one({"cpu": "0.0009"}, {"cpu": "0.0001"}),
    one({"cpu": None}, {"cpu": 2}),
    one({"cpu": None, "memory": "100m"}),
    one(None, {"cpu": None}),
    one({"ephemeral-storage": "1Gi"}, {"ephemeral-storage": "2Gi"}),
    one({"kubernetes.io/batch-cpu": "250m", "a.kubernetes.io/b": 1}, {"a.kubernetes.io/b": 2}),
    one({"memory": "1Gi"}, {PAGES: "4Mi", "hugepages-1Gi": "1Gi"}),
    one({"cpu": 1}, resources=asking(None, {PAGES: "2Mi"})),
    one({"cpu": 1}, {PAGES: "2Mi"}, resources=asking({"memory": "1Gi"})),
    one({"cpu": 1}, initContainers=[app({"cpu": 1}, name="init")], resources=asking({"cpu": 1})),
    one(initContainers=[app({"cpu": 1}, {"cpu": 3}, "init")], resources=asking(None, {"cpu": 2})),
    node("n", cpu="1500m", memory="100m", gpu=8),
]
