"""A storm in which some failures never end, so that the scheduler must work around them."""

from collections import defaultdict
from datetime import UTC, datetime
from enum import Enum, auto

from policysched._engine import Bind, Engine, Evict, Release, Settings
from tests.support.storm.cluster import is_terminating, node_of
from tests.support.storm.gangs import Fault
from tests.support.storm.run import Storm

RELEASE_AFTER = 40
# Neither kind changes in a storm, so there is no news of it to hold back.
CLASSES, BUDGETS = "StorageClass", "PodDisruptionBudget"


class Trouble(Enum):
    NONE = auto()
    DENIED = auto()  # its bind is refused on every node
    UNDELETABLE = auto()
    LINGERING = auto()  # once deleted, it stays Terminating


class LastingStorm(Storm):
    settings = Settings(hold_after=20, release_after=RELEASE_AFTER)

    def __init__(self, seed, engine_class=Engine):
        self.unavailable = set()
        self.notes = {}  # by UID: what its latest Binding carries
        self.first_placed = {}  # by gang
        self.have_run = set()  # the pods that were bound while their gang had its minimum
        self.restarted_after_a_deletion = set()  # gangs
        self.restarted_while_short = set()
        self.passed_over = defaultdict(set)  # by preemptor: its victims that did not leave
        self.preemptors = {}  # by victim
        super().__init__(seed, engine_class)
        draw = self.draw
        self.priorities = (0, 0, 5, 9)
        self.denied_node = draw.choice((None, None, "n0"))
        self.troubles = defaultdict(lambda: draw.choices(list(Trouble), (8, 2, 3, 3))[0])

    def _actions(self):
        return super()._actions() | {self.toggle_kind: 1.5, self.delete_pod: 2, self.create_pod: 8}

    def calm_down(self):
        """Long enough for every release, and less than the longest parking."""
        self.relist()
        for tick in range(9):
            self.tick(self.draw.uniform(15, 20))
            if tick == 1 and self.draw.random() < 0.5:
                self.restart()
            for _ in range(1000):
                if not (self.decide() or self.writes or self.preparing or self.news):
                    break
                self.prepare_volumes(reliably=True)
                self.finish_a_write(reliably=True)
                while self.news:
                    self._tell(*self.news.pop(0))
            else:
                raise AssertionError("the engine never comes to rest")
            due = self.engine.next_deadline()
            assert due is None or due > self.now, "the live loop would spin"

    def create_pod(self):
        """Priorities rise as the storm goes on, so that later pods have victims."""
        self.cluster.create_pod(
            cpu=self.draw.randint(1, 4),
            priority=self.draw.choice((0, len(self.cluster.pods) // 4)),
            with_claim=self.draw.random() < 0.15,
        )

    def toggle_kind(self):
        kind = self.draw.choice((CLASSES, CLASSES, BUDGETS))
        self.unavailable ^= {kind}
        self.engine.set_unavailable(kind, "403 Forbidden" if kind in self.unavailable else None)

    def restart(self):
        super().restart()
        for kind in self.unavailable:
            self.engine.set_unavailable(kind, "403 Forbidden")
        for name, history in self.gangs.items():
            if history.deleted:
                self.restarted_after_a_deletion.add(name)
            if 0 < len(self.bound_members(name)) < history.minimum:
                self.restarted_while_short.add(name)

    def bound_members(self, name):
        return {uid for uid, each in self.cluster.members(name).items() if node_of(each)}

    def _carry_out(self, decision, free):
        match decision:
            case Bind(placements):
                self.notes |= {each.pod.uid: decision.annotations for each in placements}
                if history := self._gang_of(placements[0].pod):
                    self.first_placed.setdefault(history.name, self.now)
                if CLASSES in self.unavailable:
                    assert not any(each.allocations for each in placements), "it chose a volume"
                self.seen["placed while a kind was unavailable"] += bool(self.unavailable)
            case Evict(victims, preemptor):
                assert BUDGETS not in self.unavailable, "it evicted without the budgets"
                self.preemptors |= {each.pod.uid: preemptor.uid for each in victims}
            case Release(members):
                name = self._gang_of(members[0].pod).name
                uids = [each.pod.uid for each in members]
                assert self.have_run.isdisjoint(uids), f"{name} ran, and is released"
                # The note on the pods gives the time in whole seconds.
                waited = self.now - self.first_placed[name]
                assert waited >= RELEASE_AFTER - 0.5, f"{name} is released early"
                self.seen["released after a restart"] += name in self.restarted_while_short
                self.writes += [("evict", uid, None) for uid in uids]
        super()._carry_out(decision, free)

    def finish_a_write(self, reliably=False):
        if not self.writes:
            return
        action, uid, target = self.writes.pop(self.draw.randrange(len(self.writes)))
        manifest, history = self.cluster.pods.get(uid), self._history_of(uid)
        if manifest is None or (action == "bind" and node_of(manifest)):
            return
        if is_terminating(manifest):
            if action == "bind":
                self.engine.forget(uid, "the pod is being deleted")
        elif action == "evict":
            self._evict(uid, history)
        elif self.troubles[uid] is Trouble.DENIED or target == self.denied_node:
            self.seen[
                "denied everywhere" if target != self.denied_node else "denied on a node"
            ] += 1
            self.engine.forget(uid, "denied")
            if history:
                history.strike(uid, Fault.REFUSED)
        else:
            manifest["metadata"]["annotations"] = dict(self.notes[uid])
            self.cluster.bind_pod(uid, target)
            self.seen["bound after its victim stayed"] += uid in self.passed_over
            if history and len(bound := self.bound_members(history.name)) >= history.minimum:
                self.have_run |= bound

    def _evict(self, uid, history):
        trouble = self.troubles[uid]
        if trouble in (Trouble.UNDELETABLE, Trouble.LINGERING) and uid in self.preemptors:
            self.seen[f"victim {trouble.name.lower()}"] += 1
            self.passed_over[self.preemptors[uid]].add(uid)
        if trouble is Trouble.UNDELETABLE:
            self.engine.eviction_failed(uid)
            if history:
                history.eviction_cut_short = True
            return
        if trouble is Trouble.LINGERING:
            self.cluster.terminate_pod(uid, datetime.fromtimestamp(self.now, UTC))
        else:
            self.cluster.delete_pod(uid)
        if history:
            history.evicted += 1
            history.placed_on.pop(uid, None)

    def _free_as_the_engine_sees_it(self):
        return None

    def _note_room_taken(self, taker, node, free, *, bound=True):
        """A gang's room is not followed here: one that cannot be repaired must be released."""
