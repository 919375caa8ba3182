"""A seeded run of the engine against a cluster whose news is late, repeated, reordered and lost."""

import copy
import itertools
import random
from collections import Counter

from policysched._engine import Bind, Cause, Engine, Evict, Settings, Wait
from tests.support.objects import gang
from tests.support.storm.cluster import (
    CLAIM,
    NODE,
    VOLUME,
    TrueCluster,
    claim_key,
    group_of,
    node_of,
    rack_of,
)
from tests.support.storm.gangs import Fault, GangHistory, Loss
from tests.support.world import START, bundle_of, decode

_WITHIN = 'policy close when pod.labels["close"] == "y" { gang within "rack" }\n'
_NARROWING = 'policy p { filter node.name != "n0" }'
_BUNDLES = {
    text: bundle_of(_WITHIN + text)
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
    settings = Settings(hold_after=20, release_after=0)

    def __init__(self, seed, engine_class=Engine):
        draw = self.draw = random.Random(seed)
        sizes = {f"n{i}": draw.choice((4, 6, 8)) for i in range(draw.randint(2, 6))}
        self.cluster = TrueCluster(sizes, {n: draw.randint(0, 3) for n in sizes}, self.announce)
        self.priorities = draw.choice(((0,), (0, 0, 5, 9)))
        self.now = START
        self.policy = ""
        self.gangs = {}
        self.seen = Counter()
        self.writes = []
        self.preparing = []  # decisions to bind that wait for their volumes
        self._engine_class = engine_class
        self._versions = itertools.count()
        self.restart()

    def run(self, steps=150):
        actions = self._actions()
        for action in self.draw.choices(list(actions), list(actions.values()), k=steps):
            action()
        self.calm_down()
        return self

    def _actions(self):
        return {
            self.create_pod: 8,
            self.create_gang: 5,
            self.delete_pod: 4,
            self.toggle_node: 1,
            self.deliver: 25,
            self.decide: 25,
            self.finish_a_write: 20,
            self.prepare_volumes: 8,
            self.tick: 4,
            self.relist: 1.5,
            self.reload: 1.5,
            self.restart: 1.5,
        }

    def calm_down(self):
        """Less time passes than the longest parking, so a missed wake-up stays missed."""
        for _ in range(6):
            self.relist()
            while self.decide() or self.writes or self.preparing:
                while self.writes or self.preparing:
                    self.prepare_volumes(reliably=True)
                    self.finish_a_write(reliably=True)
                    self.relist()
            self.tick(11)
        self.relist()

    def retry_every_pod(self):
        """The UIDs of those that then find a node."""
        self.engine.set_bundle(_BUNDLES[self.policy])
        while self.decide():
            pass
        return set(self._binds_in_flight())

    # What users do.

    def create_pod(self):
        shy = self.draw.random() < 0.2
        self.cluster.create_pod(
            cpu=self.draw.randint(1, 4),
            priority=self.draw.choice(self.priorities),
            with_claim=self.draw.random() < 0.2,
            **({"labels": {"shy": "y"}, "affinity": _SHY} if shy else {}),
        )

    def create_gang(self):
        history = GangHistory(
            name=f"g{len(self.gangs)}",
            minimum=self.draw.randint(2, 4),
            cpu=self.draw.randint(1, 3),
            priority=self.draw.choice(self.priorities),
            in_one_rack=self.draw.random() < 0.3,
            with_claims=self.draw.random() < 0.3,
        )
        self.gangs[history.name] = history
        for _ in range(history.minimum + self.draw.choice((-1, 0, 0, 0, 1))):
            self._create_member(history)

    def _create_member(self, history):
        labels = gang(history.name, history.minimum)
        labels["close"] = "y" if history.in_one_rack else "n"
        self.cluster.create_pod(
            labels=labels,
            cpu=history.cpu,
            priority=history.priority,
            with_claim=history.with_claims,
        )

    def delete_pod(self):
        if not self.cluster.pods:
            return
        uid = self.draw.choice(list(self.cluster.pods))
        history = self._history_of(uid)
        self.cluster.delete_pod(uid)
        if history:
            history.strike(uid, Fault.DELETED)
            if self.draw.random() < 0.5:
                self._create_member(history)
            else:
                history.unreplaced += 1

    def toggle_node(self):
        self.cluster.toggle_node(self.draw.choice(list(self.cluster.sizes)))

    def reload(self):
        self.policy = self.draw.choice(list(_BUNDLES))
        self.engine.set_bundle(_BUNDLES[self.policy])

    def tick(self, seconds=None):
        self.now += seconds or self.draw.choice((0.1, 1, 8))
        self.engine.advance(self.now)

    # What the engine is told.

    def announce(self, kind, key):
        self.news.append(self._event(kind, key))

    def _event(self, kind, key):
        return kind, key, copy.deepcopy(self.cluster.objects[kind].get(key)), next(self._versions)

    def deliver(self):
        for _ in range(min(len(self.news), self.draw.randint(2, 10))):
            fate = self.draw.random()
            position = self.draw.randrange(len(self.news)) if fate < 0.15 else 0
            event = self.news[position]
            if not 0.15 <= fate < 0.25:  # else it comes again
                del self.news[position]
            if fate > 0.95:
                self.seen["lost"] += 1
            else:
                self._tell(*event)

    def _tell(self, kind, key, manifest, version):
        # Like a watch, we never take a volume or a claim back to before it was bound.
        if kind in (VOLUME, CLAIM) and version < self._told_versions.get((kind, key), 0):
            return
        self._told_versions[kind, key] = version
        if manifest is None:
            self.told[kind].pop(key, None)
            self.engine.remove(kind, key)
        else:
            self.told[kind][key] = manifest
            self.engine.upsert(decode(manifest))

    def relist(self):
        self.news = []
        self.told = copy.deepcopy({kind: self.cluster.objects[kind] for kind in (VOLUME, NODE)})
        for kind, objects in self.cluster.objects.items():
            self.told.setdefault(kind, dict(objects))
            for manifest in objects.values():
                self.engine.upsert(decode(manifest))
            self.engine.retain(kind, set(objects))

    def restart(self):
        for uid in self._binds_in_flight():
            if history := self._history_of(uid):
                history.strike(uid, Fault.CRASH)
        for uid in self._evictions_in_flight():
            if history := self._history_of(uid):
                history.eviction_cut_short = True
        self.engine = self._engine_class(_BUNDLES[self.policy], self.settings, self.now)
        self.writes, self.preparing, self.waits, self._told_versions = [], [], {}, {}
        self.relist()

    # What the engine decides.

    def decide(self):
        self._note_unusable_nodes()
        free = self._free_as_the_engine_sees_it()
        decisions = self.engine.step()
        for decision in decisions or ():
            self.seen[type(decision).__name__] += 1
            self._carry_out(decision, free)
        return decisions is not None

    def _carry_out(self, decision, free):
        match decision:
            case Bind(placements):
                self._check_volumes(placements)
                for each in placements:
                    self._note_room_taken(each.pod, each.node, free)
                if history := self._gang_of(placements[0].pod):
                    self._check_gang(history, placements)
                    history.place(
                        {each.pod.uid: each.node for each in placements}, self.cluster.pods
                    )
                if self._ahead_of(decision) or any(each.allocations for each in placements):
                    self.preparing.append(decision)
                else:
                    self._send(decision)
            case Evict(victims, preemptor):
                for each, cause in zip(victims, decision.causes, strict=True):
                    if cause is Cause.BROKEN:
                        assert self._gang_of(each.pod).is_broken, f"{each.pod.name}'s gang is whole"
                    else:
                        assert each.pod.priority < preemptor.priority
                self.writes += [("evict", each.pod.uid, None) for each in victims]
            case Wait(waiting):
                assert "internal error" not in decision.message, decision.message
                self.waits[waiting.uid] = decision
                if decision.nominated_node:
                    self._note_room_taken(waiting, decision.nominated_node, free, bound=False)

    def _check_gang(self, history, placements):
        assigned = self.engine.cluster.assigned_pods()
        assert sum(self._gang_of(each.pod) is history for each in assigned) >= history.minimum, (
            f"part of {history.name} is placed"
        )
        if history.in_one_rack:
            self.seen["within"] += 1
            leaving = self._evictions_in_flight()
            nodes = {each.node for each in placements} | {
                node
                for uid, node in history.placed_on.items()
                if node in self.told[NODE] and uid not in leaving
            }
            assert len(set(map(rack_of, nodes))) == 1, f"{history.name} is split between racks"

    def _check_volumes(self, placements):
        given = {
            name: claim_key(each["spec"]["claimRef"]["name"])
            for name, each in self.told[VOLUME].items()
            if "claimRef" in each["spec"]
        }
        earlier = [each for bind in self.preparing for each in bind.placements]
        for each in earlier:
            if each.pod.uid in self.cluster.pods:
                given |= {choice.volume: choice.claim for choice in each.allocations}
        for each in placements:
            for choice in each.allocations:
                self.seen["volume"] += 1
                owner = given.setdefault(choice.volume, choice.claim)
                assert owner == choice.claim, f"{choice.volume} is given twice"

    # What becomes of the decisions.

    def prepare_volumes(self, reliably=False):
        """As in `run`, no pod of a decision is bound until all of its claims are seen bound."""
        if not self.preparing:
            return
        bind = self.draw.choice([each for each in self.preparing if not self._ahead_of(each)])
        chosen = [
            (each.pod.uid, one.volume) for each in bind.placements for one in each.allocations
        ]
        if all(
            (reliably or self.draw.random() > 0.1) and self.cluster.bind_claim(uid, name)
            for uid, name in chosen
        ):
            for uid, name in chosen:
                self._tell(*self._event(VOLUME, name))
                self._tell(*self._event(CLAIM, claim_key(uid)))
            self.preparing.remove(bind)
            self._send(bind)
            return
        self.seen["volume failed"] += 1
        for failed in [each for each in self.preparing if each is bind or self._akin(each, bind)]:
            self.preparing.remove(failed)
            uids = [each.pod.uid for each in failed.placements]
            self.engine.abandon(uids, "binding volumes failed")
            for uid in uids:
                if history := self._history_of(uid):
                    history.strike(uid, Fault.VOLUME)

    def _ahead_of(self, bind):
        """Whether an earlier decision for the same gang still waits for its volumes."""
        earlier = itertools.takewhile(lambda each: each is not bind, self.preparing)
        return any(self._akin(each, bind) for each in earlier)

    def _akin(self, one, other):
        history = self._gang_of(one.placements[0].pod)
        return history is not None and history is self._gang_of(other.placements[0].pod)

    def _send(self, bind):
        self.writes += [("bind", each.pod.uid, each.node) for each in bind.placements]

    def finish_a_write(self, reliably=False):
        if not self.writes:
            return
        write = action, uid, target = self.writes.pop(self.draw.randrange(len(self.writes)))
        fate = 1 if reliably else self.draw.random()
        manifest, history = self.cluster.pods.get(uid), self._history_of(uid)
        if fate < 0.1:  # no answer: it is sent again
            self.writes.append(write)
        elif manifest is None or (action == "bind" and node_of(manifest)):
            pass
        elif action == "evict" and fate < 0.3:
            self.seen["eviction failed"] += 1
            self.engine.eviction_failed(uid)
            if history:
                history.eviction_cut_short = True
        elif action == "evict":
            self.cluster.delete_pod(uid)
            if history:
                history.evicted += 1
                history.placed_on.pop(uid, None)
        elif fate < 0.3:
            self.seen["refused"] += 1
            self.engine.forget(uid, "refused")
            if history:
                history.strike(uid, Fault.REFUSED)
        else:
            self.cluster.bind_pod(uid, target)

    def _binds_in_flight(self):
        sent = [uid for action, uid, _ in self.writes if action == "bind"]
        return sent + [each.pod.uid for bind in self.preparing for each in bind.placements]

    def _evictions_in_flight(self):
        return [uid for action, uid, _ in self.writes if action == "evict"]

    # What all this does to each gang.

    def _gang_of(self, pod):
        return self.gangs.get(pod.labels.get("groupName"))

    def _history_of(self, uid):
        manifest = self.cluster.pods.get(uid)
        return manifest and self.gangs.get(group_of(manifest))

    def is_closed(self, node):
        return self.policy == _NARROWING and node == "n0"

    def _note_unusable_nodes(self):
        for history in self.gangs.values():
            for node, _ in history.vacancies.values():
                if node not in self.told[NODE]:
                    history.lose(node, Loss.NODE_REMOVED)
                elif self.is_closed(node):
                    history.lose(node, Loss.NODE_CLOSED)

    def _free_as_the_engine_sees_it(self):
        free = dict(self.cluster.sizes)
        for each in self.engine.cluster.assigned_pods():
            free[each.node] -= _cores(each.pod)
        return free

    def _note_room_taken(self, taker, node, free, *, bound=True):
        """Only the pod that makes a vacancy too small counts as having taken it."""
        before = free[node]
        free[node] -= _cores(taker)
        rival = self._gang_of(taker)
        for history in self.gangs.values():
            fitted = min(before // history.cpu, len(history.vacancies_on(node)))
            if history is rival or max(free[node], 0) // history.cpu >= fitted:
                continue
            members = self.cluster.members(history.name)
            faults = {each.fault for each in history.vacancies_on(node)}
            is_started = any(map(node_of, members.values()))
            if taker.priority > history.priority:
                history.lose(node, Loss.HIGHER_PRIORITY)
            elif sum(self.engine.pod(uid) is not None for uid in members) < history.minimum:
                history.lose(node, Loss.REPLACEMENT_UNSEEN)
            elif (
                faults != {Fault.REFUSED}
                and rival
                and rival.is_broken
                and taker.priority == history.priority
            ):
                history.lose(node, Loss.OTHER_REPAIR)
            elif bound and is_started and history.must_keep_its_room():  # a nominee has victims
                raise AssertionError(f"{taker.name} took the room of {history}")


def _cores(pod):
    return pod.requests["cpu"] // 1000
