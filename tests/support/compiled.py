"""A cluster kept twice, as manifests and as columns, for evaluating compiled rules."""

import json
from functools import partial

import numpy as np

from policysched._compiler import compile_bundle
from policysched._model import (
    KINDS,
    NO_QUEUE,
    AssignedPod,
    Cluster,
    FrozenMap,
    LoadSample,
    Usage,
    View,
)
from policysched._plugins import ALLOCATORS, NO_GANG, Attempt
from tests.support.interpreter import World

NOW = 1_767_268_800  # noon on Thursday, 1 January 2026


def decode(manifest):
    metadata = {"uid": manifest["metadata"]["name"], **manifest["metadata"]}
    return KINDS[manifest["kind"]].decode(json.dumps(manifest | {"metadata": metadata}).encode())


def bundle_of(text):
    return compile_bundle({"test.pol": text})


def policy_of(rules):
    return bundle_of(f"policy test {{ {rules} }}").policies[1]


def _declaration(name, queue):
    amounts = [
        f"{word} {resource} {amount}{keyword}{pool}"
        for word in ("guarantee", "limit")
        for quota, amount in queue[word].items()
        for resource, keyword, pool in [quota.partition(" in ")]
    ]
    parent = f'parent "{queue["parent"]}"' if "parent" in queue else ""
    return f"""queue "{name}" {{ {" ".join(amounts)} weight {queue["weight"]} {parent} }}"""


def _pool(name, label, values):
    return f'pool {name} when node.labels["{label}"] in {json.dumps(values)}'


class Twin:
    def __init__(self, *manifests):
        self.world = World(NOW)
        self.cluster = Cluster(ALLOCATORS)
        for manifest in manifests:
            self.put(manifest)

    def declare(self, queues, steady_usage, pools, shares):
        self.world.queues, self.world.usage = queues, steady_usage
        self.world.pools, self.world.shares = pools, shares
        lines = [_declaration(*each) for each in queues.items()]
        bundle = bundle_of("\n".join(lines + [_pool(name, *each) for name, each in pools.items()]))
        self.declare_pools(bundle)
        self.cluster.queues.shares = {
            name: {key: amount * (1000 if key == "cpu" else 1) for key, amount in each.items()}
            for name, each in shares.items()
        }
        self.cluster.declare_queues(bundle.queues, bundle.queue_resources)
        self.cluster.queues.past = {
            name: Usage(NOW, each, each) for name, each in steady_usage.items()
        }

    def declare_pools(self, bundle):
        view = View(self.cluster)
        self.cluster.pools.declare({name: partial(e, view) for name, e in bundle.pools.items()})

    def put(self, manifest, gang=None, standing=NO_QUEUE, since=0):
        """Returns the events that it causes; none for a namespace."""
        name, decoded = manifest["metadata"]["name"], decode(manifest)
        if manifest["kind"] == "Node":
            self.world.nodes[name] = manifest
            return self.cluster.put_node(decoded)
        if manifest["kind"] == "Pod":
            self.world.pods[name], self.world.gangs[name] = manifest, gang
            self.world.standings[name], self.world.since[name] = standing, since
            assigned = AssignedPod(decoded, decoded.node_name, gang, standing=standing, since=since)
            return self.cluster.put_assigned(assigned)
        self.world.namespaces[name] = manifest
        self.cluster.put_record(decoded)
        return []

    def sample(self, field, key, values):
        self.world.load[field, key] = values
        return self.cluster.put_load(LoadSample(key, field == "usage", values), self.world.now)

    def wait(self, seconds):
        self.world.now += seconds
        return self.cluster.expire_load(self.world.now)

    def remove_node(self, name):
        del self.world.nodes[name]
        return self.cluster.remove_node(name)

    def remove_pod(self, name):
        del self.world.pods[name]
        return [self.cluster.unplace(name)]

    def rows(self, names):
        return np.array([self.cluster.row_of(name) for name in names], np.intp)

    def attempt(self, pod, gang=NO_GANG, **what_if):
        standing = self.world.standings.get(pod["metadata"]["name"], NO_QUEUE)
        decoded = decode(pod)
        total = {name: each * gang.min_available for name, each in decoded.requests.items()}
        gang = gang._replace(requests=FrozenMap(total))
        return Attempt(decoded, View(self.cluster, **what_if), self.world.now, gang, standing)

    def by_node(self, values):
        """A scalar or a column, as plain values under each node's name. None is missing."""
        nodes = self.cluster.nodes
        column = np.broadcast_to(values, nodes.size).tolist()
        picked = {name: column[nodes.row_of[name]] for name in self.world.nodes}
        return {name: value if value == value else None for name, value in picked.items()}
