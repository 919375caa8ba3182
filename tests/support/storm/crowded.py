"""A storm whose queue never empties: every event wakes urgent jobs that can never be placed."""

import itertools
import random
from collections import Counter

from policysched._engine import Bind, Reserve, Settings, Wait
from tests.support.constraints import ZONE, apart, term
from tests.support.objects import gang, node, pod
from tests.support.storm.observed import ObservedEngine, fits
from tests.support.world import World, bundle_of

MOST_ATTEMPTS = 16  # as _engine/waiting/turns.py has it, for fewer than 512 classes
_HOPELESS_PRIORITY = 9
_POLICY = f"""
policy hopeless when pod.priority == {_HOPELESS_PRIORITY} {{
  filter count(p in cluster.pods if p.namespace == "noise") == 1000
}}
policy quota when pod.namespace == "team" {{
  filter count(p in cluster.pods if p.namespace == pod.namespace
    and p.node.labels["{ZONE}"] == "v") < 2
}}"""
_BUNDLE = bundle_of(_POLICY)


class CrowdedStorm(World):
    """Each class of jobs has a CPU request of its own, by which the storm knows it."""

    def __init__(self, seed, engine_class=ObservedEngine):
        super().__init__()
        draw = self.draw = random.Random(seed)
        self.engine = engine_class(_BUNDLE, Settings(release_after=0), self.now)
        self.engine.before_attempt = self._before_attempt
        self.seen, self.serials = Counter(), itertools.count(1)
        self.untried = {}  # UID to class, the oldest first
        self.oldest, self.overtaken = None, 0
        self.tried_at, self.created_at, self.freed_at = {}, {}, {}  # readings of `serials`
        self.owed = {}  # during an attempt out of turn: the jobs ahead that could go, and where
        self.add(
            *(node(f"n{i}", 4, labels={ZONE: "uvv"[i % 3]}) for i in range(draw.randint(2, 5)))
        )
        sizes = draw.choice(((5000,), (5000,), (3500, 5000)))  # some claim room, and never use it
        self.hopeless = [draw.choice(sizes) + i for i in range(draw.randint(20, 30))]
        for size in self.hopeless:
            self._create(size, priority=_HOPELESS_PRIORITY)
        self.run()
        self.has_arrivals = draw.random() < 0.3

    def play(self, steps=300):
        actions = {self.create_pod: 4, self.create_gang: 1, self.delete_pod: 3, self.idle: 60}
        for action in self.draw.choices(list(actions), list(actions.values()), k=steps):
            action()
            self.add(pod("x", namespace="noise", node="elsewhere")).delete("noise/x")
            if self.has_arrivals:  # the first class always has a job that is new
                self._create(self.hopeless[0], priority=_HOPELESS_PRIORITY)
            self.now += self.draw.choice((0.001, 0.01, 0.1))
            self.engine.advance(self.now)
            self.step()
        self.run()
        for name, wait in self.waits.items():
            assert wait.reason != "WaitingForTurn", f"{name} has had its turn"
        return self.seen

    def create_pod(self):
        constraints = ({}, {}, {"labels": {"app": "x"}}, {"affinity": apart(term("x"))})
        self._create(self._size(), **self._kind(), **self.draw.choice(constraints))

    def create_gang(self):
        size, kind = self._size(), self._kind()
        for _ in range(2):
            self._create(size, labels=gang(f"g{size}", 2), **kind)

    def delete_pod(self):
        victims = [name for name in dict.fromkeys(self.evicted) if name in self.pods]
        lone = [
            name
            for name, each in self.pods.items()
            if self.node_of(name) and "groupName" not in each["metadata"].get("labels", ())
        ]
        for name in victims or self.draw.sample(lone, min(len(lone), 1)):
            self.freed_at[self.node_of(name)] = next(self.serials)
            self.delete(name)

    def idle(self):
        pass

    def step(self, confirm=True):
        self.owed, start = {}, len(self.decisions)
        has_stepped = super().step(confirm)
        for decision in self.decisions[start:]:
            if isinstance(decision, Wait):
                self.untried.pop(decision.pod.uid, None)
                self.seen["told to wait for its turn"] += decision.reason == "WaitingForTurn"
            elif isinstance(decision, Bind) and not self.in_turn:
                self.seen["placed out of turn"] += 1
        for waiting, (taker, nodes) in self.owed.items():
            self._check_room_is_left(self.engine.pod(waiting), taker, nodes)
        return has_stepped

    def _size(self):
        return self.draw.choice((500, 1100, 2500)) + len(self.created_at) % 400

    def _kind(self):
        draw = self.draw
        return {"priority": draw.choice((0, 1, 1)), "namespace": draw.choice(("default", "team"))}

    def _create(self, size, **fields):
        uid = f"p{next(self.serials)}"
        manifest = pod(uid, f"{size}m", **fields)
        manifest["metadata"]["uid"] = uid
        self.add(manifest)
        self.untried[uid], self.created_at[uid] = size, next(self.serials)

    def _before_attempt(self, pods, *, in_turn):
        first, size, self.in_turn = pods[0], pods[0].requests["cpu"], in_turn
        oldest = next(iter(self.untried), None)
        if oldest != self.oldest:
            self.oldest, self.overtaken = oldest, 0
        if oldest and self.untried[oldest] == size:
            self.seen["first attempt out of turn"] += not in_turn
        elif oldest and first.uid not in self.untried:
            self.overtaken += 1
            assert self.overtaken <= MOST_ATTEMPTS, f"{oldest} is not getting its turn"
        self.untried = {uid: each for uid, each in self.untried.items() if each != size}
        self.tried_at[size] = next(self.serials)
        for other in () if in_turn else self.engine.waiting_pods():
            is_ahead = (-other.priority, other.created) < (-first.priority, first.created)
            if not is_ahead or other.priority == _HOPELESS_PRIORITY or other in pods:
                continue
            if self._is_refused_gang(other):
                self.seen["excused: a gang that a quota refused seeks no victims"] += 1
            elif nodes := self._nodes_for(other):
                self.owed[other.uid] = (first, nodes)

    def _is_refused_gang(self, waiting):
        wait = self.waits.get(waiting.full_name)
        is_refused = wait and wait.gang and wait.reason == "RefusedByPolicy"
        return is_refused and not fits(self.engine.trial(waiting))

    def _nodes_for(self, waiting):
        trial, names = self.engine.trial(waiting), self.engine.cluster.nodes.names
        is_held = isinstance(trial.outcome, Reserve)
        return [] if is_held else [names[row] for _, row in trial.outcome.assignments]

    def _check_room_is_left(self, waiting, taker, nodes):
        if self._nodes_for(waiting):
            self.seen["room left for a job ahead"] += 1
            return
        failed_at = self.tried_at.get(waiting.requests["cpu"], -1)
        is_new_room = any(self.freed_at.get(name, -1) > failed_at for name in nodes)
        has_claim = failed_at < self.created_at[taker.uid] or is_new_room
        assert not has_claim, f"{taker.name} took the room of {waiting.name}"
        self.seen["excused: it had failed since, and that room is older"] += 1
