"""An engine with a pretend cluster around it, for tests that need no API server."""

import copy
import json
from datetime import UTC, datetime

from msgspec.structs import replace

from policysched._compiler import compile_bundle
from policysched._engine import Bind, Deallocate, Engine, Evict, Expel, Fault, Settings, Wait
from policysched._model import KINDS, DeviceChoice

START = datetime(2026, 1, 5, 12, tzinfo=UTC).timestamp()


def decode(manifest):
    group = manifest["apiVersion"].rpartition("/")[0]
    kind = KINDS.get(f"{manifest['kind']}.{group}") or KINDS[manifest["kind"]]
    return kind.decode(json.dumps(manifest).encode())


def bundle_of(text):
    return compile_bundle({"test.pol": text} if text else {})


class World:
    """Pods go by their name, or `namespace/name` outside the default namespace."""

    def __init__(self, *manifests, policy="", **settings):
        self.now = START
        self.engine = Engine(bundle_of(policy), Settings(**settings), self.now)
        self.pods = {}
        self.waits = {}
        self.evicted = []
        self.decisions = []
        self.attempts = 0
        self._created = 0
        self.add(*manifests)

    def add(self, *manifests):
        for given in manifests:
            manifest = copy.deepcopy(given)
            metadata = manifest["metadata"]
            self._created += 1
            metadata.setdefault("uid", f"uid-{self._created}")
            moment = datetime.fromtimestamp(self.now + self._created / 1e6, UTC)
            if manifest["kind"] == "Pod":
                metadata.setdefault("creationTimestamp", moment.isoformat())
                self.pods[_name(metadata["namespace"], metadata["name"])] = manifest
            self.engine.upsert(decode(manifest))
        return self

    def update(self, name, **sections):
        for section, fields in sections.items():
            self.pods[name].setdefault(section, {}).update(fields)
        self.engine.upsert(decode(self.pods[name]))
        return self

    def confirm(self, name, node, annotations):
        """What the API server does with a Binding."""
        metadata = self.pods[name]["metadata"]
        metadata["annotations"] = {**metadata.get("annotations", {}), **annotations}
        return self.update(name, spec={"nodeName": node})

    def terminate(self, name):
        return self.update(name, metadata={"deletionTimestamp": "2026-01-05T12:00:00Z"})

    def delete(self, *names):
        for name in names:
            self.engine.remove("Pod", self.pods.pop(name)["metadata"]["uid"])
            self.waits.pop(name, None)
        return self

    def release_claims(self):
        """What the resource-claim controller does, some time after pods have left."""
        alive = {each["metadata"]["uid"] for each in self.pods.values()}
        for claim in list(self.engine.cluster.devices.claims.values()):
            if not alive.issuperset(claim.reserved):
                left = tuple(filter(alive.__contains__, claim.reserved))
                self.engine.upsert(
                    replace(claim, reserved=left, given=claim.given if left else None)
                )
        return self

    def devices_of(self, claim, namespace="default"):
        given = self.engine.cluster.devices.claims[f"{namespace}/{claim}"].given
        return given and [each.device.name for each in given.results]

    def holder(self, queue=None):
        owners = [each for slot, each in self.engine.holders().items() if slot.queue == queue]
        assert len(owners) <= 1, owners
        return next(iter(owners), None)

    def uid(self, name):
        return self.pods[name]["metadata"]["uid"]

    def wait(self, seconds):
        self.now += seconds
        self.engine.advance(self.now)
        return self.run()

    def run(self, confirm=True):
        """Steps until nothing is ready. Victims stay until the test deletes them."""
        self.decisions, self.attempts = [], 0
        while self.step(confirm):
            assert self.attempts < 50_000, "the engine never comes to rest"
        for waits in iter(self.engine.reword, None):
            self.decisions += waits
            for wait in waits:
                self._apply(wait, confirm)
        return self

    def step(self, confirm=True):
        """Whether the engine had anything to do."""
        if (decisions := self.engine.step()) is None:
            return False
        self.attempts += 1
        self.decisions += decisions
        for decision in decisions:
            self._apply(decision, confirm)
        return True

    def node_of(self, name):
        return self.pods[name]["spec"].get("nodeName")

    def nodes_of(self, *names):
        return [self.node_of(name) for name in names]

    @property
    def bind_order(self):
        binds = [each for each in self.decisions if isinstance(each, Bind)]
        return [placed.pod.name for bind in binds for placed in bind.placements]

    def _allocate(self, placed):
        for choice in placed.allocations:
            if isinstance(choice, DeviceChoice) and not choice.is_extended:
                claim = self.engine.cluster.devices.claims[choice.claim]
                reserved = (*claim.reserved, choice.pod_uid)
                self.engine.upsert(replace(claim, given=choice.given, reserved=reserved))

    def _apply(self, decision, confirm):
        match decision:
            case Bind(placements):
                for placed in placements:
                    name = _name(placed.pod.namespace, placed.pod.name)
                    self.waits.pop(name, None)
                    if confirm:
                        self._allocate(placed)
                        self.confirm(name, placed.node, decision.annotations)
            case Wait(pod):
                assert "internal error" not in decision.message, decision.message
                self.waits[_name(pod.namespace, pod.name)] = decision
            case Deallocate(key):
                claim = self.engine.cluster.devices.claims[key]
                self.engine.upsert(replace(claim, given=None, reserved=()))
            case Fault(_, error):
                raise error
            case Evict(victims) | Expel(victims):
                self.evicted += [_name(each.pod.namespace, each.pod.name) for each in victims]


def _name(namespace, name):
    return name if namespace == "default" else f"{namespace}/{name}"
