"""What is really in a storm's cluster, whatever the engine has been told."""

import copy
import itertools

from tests.support.objects import node, pod
from tests.support.storage import claim, storage_class, user, volume

NODE, POD, CLAIM, VOLUME = "Node", "Pod", "PersistentVolumeClaim", "PersistentVolume"


class TrueCluster:
    """Manifests by the engine's keys. `announce(kind, key)` is called after each change."""

    def __init__(self, sizes, volume_counts, announce):
        self.sizes = sizes
        self.nodes, self.pods, self.claims, self.volumes = {}, {}, {}, {}
        self.objects = {
            "StorageClass": {"local": storage_class()},
            VOLUME: self.volumes,
            CLAIM: self.claims,
            NODE: self.nodes,
            POD: self.pods,
        }
        self.volume_nodes = {}
        self._serials = itertools.count(1)
        self._announce = lambda kind, key: None
        for name in sizes:
            self.toggle_node(name)
            for _ in range(volume_counts[name]):
                self._create_volume(name)
        self._announce = announce

    def toggle_node(self, name):
        if self.nodes.pop(name, None) is None:
            self.nodes[name] = node(name, self.sizes[name], labels={"rack": rack_of(name)})
        self._announce(NODE, name)

    def create_pod(self, *, with_claim=False, **fields):
        uid = f"u{next(self._serials)}"
        # Few names, so that new pods often take the name of an old one.
        taken = {each["metadata"]["name"] for each in self.pods.values()}
        name = next(name for i in itertools.count() if (name := f"p{i}") not in taken)
        fields = copy.deepcopy(fields)
        self.pods[uid] = user(name, uid, **fields) if with_claim else pod(name, **fields)
        self.pods[uid]["metadata"]["uid"] = uid
        if with_claim:
            self.claims[claim_key(uid)] = claim(uid)
            self._announce(CLAIM, claim_key(uid))
        self._announce(POD, uid)

    def delete_pod(self, uid):
        """Its claim and its volume go with it, and the node gets a new, empty volume."""
        used = self.volume_of(uid)
        del self.pods[uid]
        self._announce(POD, uid)
        if self.claims.pop(claim_key(uid), None):
            self._announce(CLAIM, claim_key(uid))
        if used:
            del self.volumes[used]
            self._announce(VOLUME, used)
            self._create_volume(self.volume_nodes[used])

    def bind_pod(self, uid, target):
        self.pods[uid]["spec"]["nodeName"] = target
        self._announce(POD, uid)
        assert self.free(target) >= 0, f"{target} is overcommitted"
        assert sum(map(is_shy, self.on(target))) <= 1, f"{target} breaks anti-affinity"
        if claim_key(uid) in self.claims:
            reached = self.volume_nodes.get(self.volume_of(uid)) == target
            assert reached, f"{uid} has no volume on {target}"

    def terminate_pod(self, uid, when):
        self.pods[uid]["metadata"]["deletionTimestamp"] = when.isoformat()
        self._announce(POD, uid)

    def bind_claim(self, uid, name):
        """False where the API server would refuse: one of the two is gone, or is taken."""
        if self.volume_of(uid) == name:
            return True
        if uid not in self.pods or self.volume_of(uid) or name not in self.free_volumes():
            return False
        self.volumes[name]["spec"]["claimRef"] = {"namespace": "default", "name": uid}
        self.volumes[name]["status"]["phase"] = "Bound"
        self.claims[claim_key(uid)] = claim(uid, volume=name)
        self._announce(VOLUME, name)
        self._announce(CLAIM, claim_key(uid))
        return True

    def volume_of(self, uid):
        return self.claims.get(claim_key(uid), {}).get("spec", {}).get("volumeName")

    def free_volumes(self):
        return [name for name, each in self.volumes.items() if "claimRef" not in each["spec"]]

    def on(self, name):
        return [each for each in self.pods.values() if node_of(each) == name]

    def free(self, name):
        return self.sizes[name] - sum(map(cpu_of, self.on(name)))

    def members(self, group):
        return {
            uid: each
            for uid, each in self.pods.items()
            if group_of(each) == group and not is_terminating(each)
        }

    def how_many_fit(self, uids, nodes):
        """Of waiting pods that are alike but for their claims."""
        sample = self.pods[uids[0]]
        if is_shy(sample):
            nodes = [name for name in nodes if not any(map(is_shy, self.on(name)))]
        tied_to = [self.volume_nodes[name] for name in map(self.volume_of, uids) if name]
        with_free_volume = [self.volume_nodes[name] for name in self.free_volumes()]
        tied = untied = 0
        for name in nodes:
            slots = self.free(name) // cpu_of(sample)
            tied += min(slots, tied_to.count(name))
            slots = max(slots - tied_to.count(name), 0)
            if claim_key(uids[0]) in self.claims:
                slots = min(slots, with_free_volume.count(name))
            untied += slots
        return tied + min(untied, len(uids) - len(tied_to))

    def _create_volume(self, on):
        name = f"v{next(self._serials)}"
        self.volumes[name] = volume(name, on=on)
        self.volume_nodes[name] = on
        self._announce(VOLUME, name)


def claim_key(uid):
    """A pod's claim is named after the pod's UID."""
    return f"default/{uid}"


def rack_of(name):
    return f"r{int(name[1:]) % 2}"


def node_of(manifest):
    return manifest["spec"].get("nodeName")


def cpu_of(manifest):
    return int(manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def label_of(manifest, key):
    return manifest["metadata"].get("labels", {}).get(key)


def group_of(manifest):
    return label_of(manifest, "groupName")


def is_terminating(manifest):
    return "deletionTimestamp" in manifest["metadata"]


def is_shy(manifest):
    return label_of(manifest, "shy") is not None
