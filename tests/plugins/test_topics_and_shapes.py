"""What the queue relies on: no topic is missing, and pods of one shape get one verdict."""

from collections import Counter
from random import Random

import pytest

from policysched._model import AssignedPod, Change, VolumeChoice, claims_of
from policysched._plugins import FILTERS, passing
from tests.support import objects, storage
from tests.support.compiled import Twin, decode
from tests.support.constraints import ZONE, apart, app, near, spread, term, zoned
from tests.support.neighbours import NAMESPACES, NODES, random_cluster, random_pod

CLAIMS = ["only-one", "bound-1", "bound-2", "unbound-1", "unbound-2"]
STORAGE = [
    storage.storage_class(),
    *storage.bound_pair("only-one", "ReadWriteOncePod"),
    *storage.bound_pair("bound-1"),
    *storage.bound_pair("bound-2"),
    storage.claim("unbound-1"),
    storage.claim("unbound-2"),
    storage.volume("free-1", on=NODES[0]),
    storage.volume("free-2", on=NODES[1]),
    storage.attach_limit(NODES[2], 1),
]


def with_ports(random, name):
    address = random.choice(["", "10.0.0.1", "10.0.0.2"])
    port = {"hostPort": random.choice([80, 81, 82]), "hostIP": address}
    return objects.pod(name, containers=[objects.container("main", ports=[port])])


def with_volumes(random, name):
    if random.random() < 0.4:
        disk = {"gcePersistentDisk": {"pdName": random.choice("ab")}}
        return objects.pod(name, volumes=[{"name": "disk"} | disk])
    return storage.user(name, random.choice(CLAIMS))


MAKERS = {
    "podAffinity": random_pod,
    "spread": random_pod,
    "ports": with_ports,
    "volumes": with_volumes,
}


def nodes_passing(twin, plugin, manifest):
    return passing(twin.attempt(manifest), [plugin]).tolist()


@pytest.mark.parametrize("name", MAKERS)
def test_a_pod_that_changes_a_verdict_shares_a_topic_with_it(name):
    plugin, make, seen = FILTERS[name], MAKERS[name], Counter()
    for seed in range(30):
        random, twin = Random(seed), random_cluster()
        cluster = twin.cluster
        for each in STORAGE:
            cluster.put_record(decode(each))
        waiting = [make(random, f"waiting-{index}") for index in range(4)]
        topics = [set(plugin.topics(twin.attempt(each))) for each in waiting]
        for _ in range(25):
            before = [nodes_passing(twin, plugin, each) for each in waiting]
            other, node = decode(make(random, f"pod-{random.randrange(4)}")), random.choice(NODES)
            if cluster.placed(other.uid):
                event = cluster.unplace(other.uid)
            else:
                event = cluster.place(AssignedPod(other, node, None, chosen(other, node)))
            theirs = set(plugin.topics_of(event.pods[0], event.node_row, cluster))
            for manifest, own, old in zip(waiting, topics, before, strict=True):
                changed, told = nodes_passing(twin, plugin, manifest) != old, bool(own & theirs)
                assert told or not changed, (seed, manifest, event)
                seen[changed, told] += 1
    assert seen[True, True] > 50
    assert seen[False, False] > 500


def chosen(pod, node):
    """The free volume on that node, for a claim that waits for one."""
    claims = [key for key in claims_of(pod) if "unbound" in key]
    volume = {NODES[0]: "free-1", NODES[1]: "free-2"}.get(node)
    return tuple(VolumeChoice(key, volume) for key in claims if volume)


@pytest.mark.parametrize("name", ["podAffinity", "spread"])
def test_pods_of_one_spec_and_shape_get_one_verdict(name):
    plugin, shared = FILTERS[name], 0
    for seed in range(60):
        random, twin = Random(seed), random_cluster()
        for index in range(6):
            twin.put(random_pod(random, f"pod-{index}", node=random.choice(NODES)))
        spec, verdicts = random_pod(random, "template")["spec"], {}
        for index in range(10):
            manifest = random_pod(random, f"waiting-{index}") | {"spec": spec}
            manifest["metadata"]["namespace"] = NAMESPACES[0]
            shape = plugin.shape(twin.attempt(manifest), in_gang=False)
            shared += shape is not None and shape in verdicts
            verdict = nodes_passing(twin, plugin, manifest)
            assert verdicts.setdefault(shape, verdict) == verdict, seed
    assert shared > 50


@pytest.mark.parametrize("in_gang", [False, True])
@pytest.mark.parametrize("name", ["podAffinity", "spread"])
def test_an_index_label_does_not_split_a_shape(name, in_gang):
    fields = {
        "affinity": near(term("cache")) | apart(term("db", ZONE)),
        "topologySpreadConstraints": [spread("db")],
    }
    twin = Twin(zoned("a1"), app("db-0", "a1", **fields))
    attempts = [twin.attempt(app(f"db-{i}", labels={"index": i}, **fields)) for i in "12"]
    assert len({FILTERS[name].shape(each, in_gang=in_gang) for each in attempts}) == 1


@pytest.mark.parametrize(
    ("name", "waiting", "new"),
    [
        ("podAffinity", app("web", affinity=near(term("db"))), "a2"),
        ("spread", app("web", topologySpreadConstraints=[spread("web", minDomains=2)]), "b1"),
    ],
)
def test_a_new_node_can_let_a_pod_onto_another(name, waiting, new):
    twin = Twin(zoned("a1"), app("web-0", "a1"), app("web-1", new), app("db", new))
    plugin, row = FILTERS[name], twin.cluster.nodes.row_of["a1"]
    assert not nodes_passing(twin, plugin, waiting)[row]
    (event,) = twin.put(zoned(new))
    assert nodes_passing(twin, plugin, waiting)[row]
    assert Change.NODE_ADDED in plugin.wakes_on
    assert plugin.could_help(event, decode(waiting), twin.cluster)
