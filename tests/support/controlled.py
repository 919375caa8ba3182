"""A `World` whose victims leave after a grace period, and are replaced by their controllers."""

import copy
from datetime import UTC, datetime

from policysched._engine import Evict, Expel
from tests.support.objects import gang, manifest, node, pod
from tests.support.world import START, World

GRACE = 30
UNREACHABLE = "node.kubernetes.io/unreachable:NoSchedule"


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def owned(name, gpu=None, on=None, *, ran=600, by=None, cpu="1", **fields):
    """With a node, it has run there for so many seconds."""
    made = pod(name, cpu, gpu=gpu, node=on, **{"terminationGracePeriodSeconds": GRACE} | fields)
    owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": by or name, "uid": by or name}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    if on:
        made["metadata"]["creationTimestamp"] = stamp(START - ran)
        made["status"] = {"phase": "Running", "startTime": stamp(START - ran)}
    return made


def members(name, gpu, nodes, minimum=None, *, labels=None, **fields):
    labels = gang(name, minimum or len(nodes)) | (labels or {})
    return [
        owned(f"{name}{index}", gpu, each, by=name, labels=labels, **fields)
        for index, each in enumerate(nodes)
    ]


def machines(names, gpu=8, **fields):
    return [node(name, "64", gpu=gpu, **fields) for name in names]


def budget(allowed, selector, name="budget", **status):
    spec, status = {"selector": selector}, {"disruptionsAllowed": allowed, **status}
    return manifest(
        "policy/v1", "PodDisruptionBudget", name, namespace="default", spec=spec, status=status
    )


class Controlled(World):
    """A replacement has its victim's name and a `'`."""

    def __init__(self, *manifests, **options):
        self.causes, self.destinations = {}, {}
        super().__init__(*manifests, **options)

    def replace(self, *names):
        """As a Job does once its pods begin to terminate. By default, for every victim."""
        for name in names or [each for each in self._victims() if f"{each}'" not in self.pods]:
            old = self.pods[name]
            new = {key: copy.deepcopy(old[key]) for key in ("apiVersion", "kind", "spec")}
            kept = ("namespace", "labels", "ownerReferences")
            new["metadata"] = {key: old["metadata"][key] for key in kept if key in old["metadata"]}
            new["metadata"]["name"] = f"{name}'"
            del new["spec"]["nodeName"]
            ends = self.now + old["spec"]["terminationGracePeriodSeconds"]
            self.update(name, metadata={"deletionTimestamp": stamp(ends)}).add(new)
        return self.run()

    def settle(self):
        """Until no victim is left."""
        self.run()
        while victims := self._victims():
            self.replace().wait(GRACE - 1).delete(*victims).run()
        return self

    def lose(self, failed, *names):
        """The node stops answering, and its pods are deleted and never go."""
        failed = copy.deepcopy(failed)
        failed["spec"]["taints"] = node("", taints=[UNREACHABLE])["spec"]["taints"]
        return self.add(failed).replace(*names)

    def successor(self, *others, **options):
        """The same pods, as a new leader finds them."""
        after = type(self)(*others, **options)
        after.now, after._created = self.now, self._created
        after.engine.advance(self.now)
        return after.add(*self.pods.values())

    def _victims(self):
        return [name for name in dict.fromkeys(self.evicted) if name in self.pods]

    def _apply(self, decision, confirm):
        super()._apply(decision, confirm)
        if isinstance(decision, Evict | Expel):
            causes = getattr(decision, "causes", ["expel"] * len(decision.victims))
            for victim, cause in zip(decision.victims, causes, strict=True):
                self.causes[victim.pod.name] = cause
                self.destinations[victim.pod.name] = victim.destination
