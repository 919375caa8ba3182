"""A seeded run of the engine against a cluster whose news is late, repeated, reordered and lost."""

import copy
import random
from collections import Counter

from policysched._engine import Bind, Engine, Evict, Settings, Wait
from tests.support.objects import gang, node, pod
from tests.support.world import START, bundle_of, decode

_NARROWING = 'policy p { filter node.name != "n0" }'
_BUNDLES = {
    text: bundle_of(text)
    for text in (
        "",
        "policy p { score -node.free.cpu }",
        "policy p { order -count(p in cluster.pods if p.requests.cpu == pod.requests.cpu) }",
        _NARROWING,
    )
}
_APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"shy": "y"}}}
_SHY = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_APART]}}


class Storm:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.now = START
        self.sizes = {f"n{i}": self.draw.choice((4, 6, 8)) for i in range(self.draw.randint(2, 6))}
        self.priorities = self.draw.choice(((0,), (0, 0, 5, 9)))
        self.nodes = {name: node(name, cpu) for name, cpu in self.sizes.items()}
        self.pods = {}
        self.policy = ""
        self.excused = set()  # gangs that something beyond the scheduler broke
        self.seen = Counter()
        self.writes = []
        self._serial = 0
        self.restart()

    def run(self, steps=150):
        actions = {
            self.create_pod: 8,
            self.create_gang: 3,
            self.delete_pod: 5,
            self.toggle_node: 1,
            self.deliver: 25,
            self.decide: 25,
            self.finish_a_write: 20,
            self.tick: 4,
            self.relist: 1.5,
            self.reload: 1.5,
            self.restart: 0.7,
        }
        for action in self.draw.choices(list(actions), list(actions.values()), k=steps):
            action()
        self.calm_down()
        return self

    def calm_down(self):
        """Less time passes than the longest parking, so a missed wake-up stays missed."""
        for _ in range(6):
            self.relist()
            while self.decide() or self.writes:
                while self.writes:
                    self.finish_a_write(reliably=True)
                    self.relist()
            self.tick(11)
        self.relist()

    def create_pod(self, **fields):
        self._serial += 1
        shy = self.draw.random() < 0.2
        fields = fields or {
            "cpu": self.draw.randint(1, 4),
            "priority": self.draw.choice(self.priorities),
            **({"labels": {"shy": "y"}, "affinity": _SHY} if shy else {}),
        }
        # Few names, so that new pods often take the name of an old one.
        taken = {each["metadata"]["name"] for each in self.pods.values()}
        name = next(name for i in range(1000) if (name := f"p{i}") not in taken)
        manifest = pod(name, **fields)
        manifest["metadata"]["uid"] = f"u{self._serial}"
        self.pods[f"u{self._serial}"] = manifest
        self.announce("Pod", f"u{self._serial}")

    def create_gang(self):
        minimum = self.draw.randint(2, 4)
        fields = {"cpu": self.draw.randint(1, 3), "priority": self.draw.choice(self.priorities)}
        labels = gang(f"g{self._serial}", minimum)
        for _ in range(minimum + self.draw.choice((-1, 0, 0, 0, 1))):
            self.create_pod(labels=labels, **fields)

    def delete_pod(self):
        if self.pods:
            uid = self.draw.choice(list(self.pods))
            self.excused.add(group_of(self.pods.pop(uid)))
            self.announce("Pod", uid)

    def toggle_node(self):
        name = self.draw.choice(list(self.sizes))
        if self.nodes.pop(name, None) is None:
            self.nodes[name] = node(name, self.sizes[name])
        self.announce("Node", name)

    def announce(self, kind, key):
        current = (self.pods if kind == "Pod" else self.nodes).get(key)
        self.news.append((kind, key, current and decode(copy.deepcopy(current))))

    def deliver(self):
        for _ in range(min(len(self.news), self.draw.randint(1, 6))):
            fate = self.draw.random()
            position = self.draw.randrange(len(self.news)) if fate < 0.15 else 0
            kind, key, item = self.news[position]
            if not 0.15 <= fate < 0.25:  # else it comes again
                del self.news[position]
            if fate > 0.95:
                self.seen["lost"] += 1
            elif item is None:
                self.engine.remove(kind, key)
            else:
                self.engine.upsert(item)

    def relist(self):
        self.news = []
        for kind, objects in (("Node", self.nodes), ("Pod", self.pods)):
            for manifest in objects.values():
                self.engine.upsert(decode(manifest))
            self.engine.retain(kind, set(objects))

    def reload(self):
        self.policy = self.draw.choice(list(_BUNDLES))
        self.engine.set_bundle(_BUNDLES[self.policy])

    def restart(self):
        for action, uid, _ in self.writes:
            if action == "evict" and uid in self.pods:
                self.excused.add(group_of(self.pods[uid]))
        self.engine = Engine(_BUNDLES[self.policy], Settings(hold_after=20), self.now)
        self.writes, self.waits = [], {}
        self.relist()

    def tick(self, seconds=None):
        self.now += seconds or self.draw.choice((0.1, 1, 8))
        self.engine.advance(self.now)

    def decide(self):
        decisions = self.engine.step()
        for decision in decisions or ():
            self.seen[type(decision).__name__] += 1
            match decision:
                case Bind(placements):
                    self.writes += [("bind", each.pod.uid, each.node) for each in placements]
                    self._check_whole(decision)
                case Evict(victims, preemptor):
                    assert all(each.pod.priority < preemptor.priority for each in victims)
                    self.writes += [("evict", each.pod.uid, None) for each in victims]
                case Wait(waiting):
                    assert "internal error" not in decision.message, decision.message
                    self.waits[waiting.uid] = decision
        self._excuse_gangs_that_lost_their_room()
        return decisions is not None

    def finish_a_write(self, reliably=False):
        if not self.writes:
            return
        write = action, uid, target = self.writes.pop(self.draw.randrange(len(self.writes)))
        fate = 1 if reliably else self.draw.random()
        if fate < 0.1:  # no answer: it is sent again
            self.writes.append(write)
        elif uid not in self.pods or (action == "bind" and node_of(self.pods[uid])):
            pass
        elif action == "evict":
            del self.pods[uid]
            self.announce("Pod", uid)
        elif fate < 0.25:
            self.seen["refused"] += 1
            self.engine.forget(uid, "refused")
        else:
            self.pods[uid]["spec"]["nodeName"] = target
            self.announce("Pod", uid)
            assert self.free(target) >= 0, f"{target} is overcommitted"
            assert sum(map(is_shy, self.on(target))) <= 1, f"{target} breaks anti-affinity"

    def on(self, name):
        return [each for each in self.pods.values() if node_of(each) == name]

    def free(self, name):
        return self.sizes[name] - sum(map(cpu_of, self.on(name)))

    def slots_for(self, manifest):
        usable = [name for name in self.nodes if not (self.policy == _NARROWING and name == "n0")]
        if is_shy(manifest):
            usable = [name for name in usable if not any(map(is_shy, self.on(name)))]
        return sum(self.free(name) // cpu_of(manifest) for name in usable)

    def _check_whole(self, bind):
        for placement in bind.placements:
            if group := placement.pod.labels.get("groupName"):
                assigned_pods = self.engine.cluster.assigned_pods()
                placed = sum(each.pod.labels.get("groupName") == group for each in assigned_pods)
                assert placed >= int(placement.pod.labels["minAvailable"]), "part of a gang"

    def _excuse_gangs_that_lost_their_room(self):
        """Between a crash or a refused bind and the repair, a node may go or a better pod come."""
        waiting = [self.engine.pod(uid) for uid in self.engine.store.waiting]
        assigned_pods = [each.pod for each in self.engine.cluster.assigned_pods()]
        started = {each.labels.get("groupName") for each in assigned_pods}
        started |= {group_of(each) for each in self.pods.values() if node_of(each)}
        top = max((each.priority for each in assigned_pods + waiting), default=0)
        shrunk = self.policy == _NARROWING or self.engine.cluster.nodes.count < len(self.sizes)
        for each in waiting:
            if (group := each.labels.get("groupName")) in started and (
                shrunk or each.priority < top
            ):
                self.excused.add(group)


def node_of(manifest):
    return manifest["spec"].get("nodeName")


def cpu_of(manifest):
    return int(manifest["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def label_of(manifest, key):
    return manifest["metadata"].get("labels", {}).get(key)


def group_of(manifest):
    return label_of(manifest, "groupName")


def is_shy(manifest):
    return label_of(manifest, "shy") is not None
