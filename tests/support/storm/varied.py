"""Random small clusters with many kinds of constraint, for the audit to find missed wake-ups in.

The storm itself checks that no job is tried before an earlier one that fits.
"""

import itertools
import random
from collections import Counter

from policysched._engine import Bind, Evict, Settings
from tests.support.constraints import HOSTNAME, ZONE, apart, near, spread, term
from tests.support.objects import container, gang, namespace, node, pod
from tests.support.storm.observed import ObservedEngine, fits
from tests.support.world import World, bundle_of

NAMESPACES, APPS, ZONES, NODES = ("default", "a", "b"), "xy", "uv", ("n0", "n1", "n2", "n3")
_FAIR_SHARE = "policy fair { order -count(p in cluster.pods if p.namespace == pod.namespace) }"
_POLICIES = (
    "policy quota { filter count(p in cluster.pods if p.namespace == pod.namespace) < 4 }",
    """policy cores when pod.namespace == "a" { filter
      sum(p.requests.cpu for p in cluster.pods if p.namespace == "a") + pod.requests.cpu <= 5 }""",
    f"""policy zonal when pod.labels["app"] == "y" {{ filter
      count(p in cluster.pods if p.namespace == pod.namespace
        and p.node.labels["{ZONE}"] == "v") < 1 }}""",
    'policy few { filter count(p in node.pods if p.labels["app"] == pod.labels["app"]) < 2 }',
    'policy slack when pod.labels["app"] == "x" { filter node.free.cpu >= 2 }',
    f"""policy tier when pod.namespaceLabels["tier"] == "low" {{
      filter node.labels["{ZONE}"] == "u" }}""",
    'policy gold { order pod.namespaceLabels["tier"] == "none" }',
    'policy patient when pod.labels["app"] == "y" { filter pod.age > 20s or node.name == "n0" }',
    'policy young when pod.age < 20s { filter node.name != "n1" }',
    f'policy close when pod.namespace == "b" {{ gang within "{ZONE}" }}',
    "policy pack { score -node.free.cpu }",
    _FAIR_SHARE,
)
_SETTLING_SECONDS = 11  # for rules that read the clock, and for messages that may be put off


class Varied(World):
    def __init__(self, seed, engine_class=ObservedEngine):
        super().__init__()
        self.draw, self.seen = random.Random(seed), Counter()
        self.engine = engine_class(
            bundle_of(""), Settings(hold_after=30, release_after=0), self.now
        )
        self.engine.before_attempt = self._check_order
        self.priorities = self.draw.choice(((0,), (0, 0, 5), (0, 5, 9)))
        self.templates = [self._template() for _ in range(self.draw.randint(2, 5))]
        self.names = (f"p{i}" for i in itertools.count())
        self.reload()
        self.add(*map(namespace, NAMESPACES), *map(self._node, NODES[:3]))

    def play(self, events=40):
        actions = {
            self.create_pods: 5,
            self.create_gang: 2.5,
            self.create_stranger: 1,
            self.delete_pod: 9,
            self.finish_pod: 1,
            self.remove_victims: 3,
            self.relabel_pod: 1.5,
            self.change_node: 2,
            self.remove_node: 0.5,
            self.relabel_namespace: 1.5,
            self.reload: 0.5,
            self.pause: 2,
        }
        for action in self.draw.choices(list(actions), list(actions.values()), k=events):
            action()
            if self.draw.random() < 0.7:  # else several events come between two steps
                self._settle()
                self._check_waiting_pods()
        return self.seen

    def create_pods(self):
        template = self.draw.choice(self.templates)
        self.add(*(self._pod(template) for _ in range(self.draw.randint(1, 3))))

    def create_gang(self):
        draw, name = self.draw, next(self.names)
        first, size = draw.choice(self.templates), draw.randint(2, 3)
        labels = gang(name, size + draw.choice((-1, 0, 0, 0, 0, 1)))
        shared = {"namespace": draw.choice(NAMESPACES), "priority": first["priority"]}
        others = [first] if draw.random() < 0.6 else self.templates
        for template in [first, *draw.choices(others, k=size - 1)]:
            self.add(self._pod(template | shared, labels))

    def create_stranger(self):
        fields = {"node": self.draw.choice(NODES), "scheduler": "other"}
        self.add(self._pod(self.draw.choice(self.templates) | fields))

    def delete_pod(self):
        bound = [name for name in self.pods if self.node_of(name)]
        if names := bound if self.draw.random() < 0.8 else list(self.pods):
            self.delete(self.draw.choice(names))

    def finish_pod(self):
        if bound := [name for name in self.pods if self.node_of(name)]:
            self.update(self.draw.choice(bound), status={"phase": "Succeeded"})

    def remove_victims(self):
        self.delete(*(name for name in dict.fromkeys(self.evicted) if name in self.pods))

    def relabel_pod(self):
        if self.pods:
            name = self.draw.choice(list(self.pods))
            labels = self.pods[name]["metadata"]["labels"] | {"app": self.draw.choice(APPS)}
            self.update(name, metadata={"labels": labels})

    def change_node(self):
        self.add(self._node(self.draw.choice(NODES)))

    def remove_node(self):
        self.engine.remove("Node", self.draw.choice(NODES))

    def relabel_namespace(self):
        tier = self.draw.choice(("low", "high"))
        self.add(namespace(self.draw.choice(NAMESPACES), {"tier": tier}))

    def reload(self):
        self.policies = self.draw.sample(_POLICIES, self.draw.randint(0, 3))
        self.engine.set_bundle(bundle_of("\n".join(self.policies)))

    def pause(self):
        self.now += self.draw.choice((0.5, 5, 25))
        self.engine.advance(self.now)

    def _node(self, name):
        draw = self.draw
        taints = ["special=y"] if draw.random() < 0.15 else []
        return node(name, draw.choice((2, 4, 6)), labels={ZONE: draw.choice(ZONES)}, taints=taints)

    def _template(self):
        draw = self.draw
        app, key, cpu = draw.choice(APPS), draw.choice((ZONE, HOSTNAME)), draw.randint(1, 3)
        low_tier = {"matchLabels": {"tier": "low"}}
        ports = [{"containerPort": 80, "hostPort": 80}]
        constraints = (
            {},
            {},
            {"affinity": apart(term(app, key))},
            {"affinity": apart(term(app, key, namespaceSelector=low_tier))},
            {"affinity": near(term(app, key))},
            {"topologySpreadConstraints": [spread(app, key)]},
            {"containers": [container("main", {"cpu": cpu}, ports=ports)]},
            {"nodeSelector": {ZONE: draw.choice(ZONES)}},
            {"tolerations": [{"operator": "Exists"}]},
            {"preemptionPolicy": "Never"},
        )
        priority = draw.choice(self.priorities)
        return {"cpu": cpu, "priority": priority} | draw.choice(constraints)

    def _pod(self, template, labels=None):
        labels = {"app": self.draw.choice(APPS)} | (labels or {})
        fields = {"namespace": self.draw.choice(NAMESPACES)} | template
        return pod(next(self.names), labels=labels, **fields)

    def _settle(self):
        """Follows the engine's own deadlines, as the live loop does."""
        end = self.now + (_SETTLING_SECONDS if self.draw.random() < 0.3 else 0)
        while True:
            self.run()
            self.seen.update(type(e).__name__ for e in self.decisions if type(e) in (Bind, Evict))
            due = self.engine.next_deadline()
            assert due is None or due > self.now, "the live loop would spin"
            if self.now == end:
                return
            self.now = min(due or end, end)
            self.engine.advance(self.now)

    def _is_exact(self):
        """Rules that read the clock, and costly searches, are retried only after a while."""
        reads_clock = any("age >" in each or "age <" in each for each in self.policies)
        return not reads_clock and not self.engine.pending()["backoff"]

    def _check_waiting_pods(self):
        waits = {each.pod.uid: each for each in self.waits.values()}
        for each in self.engine.waiting_pods():
            assert each.uid in waits, f"{each.name} does not say why it waits"
            assert waits[each.uid].reason != "WaitingForTurn", f"{each.name} has had its turn"
            self.seen["waiting"] += 1

    def _check_order(self, pods, *, in_turn):
        engine = self.engine
        if not (in_turn and self._is_exact() and fits(own := engine.trial(pods[0]))):
            return
        rank = min(map(self._rank, own.members))
        for other in engine.waiting_pods():
            if other not in pods and self._rank(engine.what_if().pending(other)) < rank:
                self.seen["passed over"] += 1
                assert not fits(engine.trial(other)), f"{pods[0].name} went before {other.name}"

    def _rank(self, pending):
        waiting, share = pending.pod, 0
        if _FAIR_SHARE in self.policies:
            placed = self.engine.cluster.assigned_pods()
            share = sum(each.pod.namespace == waiting.namespace for each in placed)
        return -pending.precedence.priority, not pending.repairing, share, waiting.created
