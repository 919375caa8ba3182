"""An unreliable cluster whose nodes fail too, with controllers and a disruption budget."""

import dataclasses
from functools import partial

from policysched._engine import Expel, Release
from tests.support.controlled import budget
from tests.support.teams.unreliable import UnreliableCluster
from tests.support.world import decode

RULES = """
policy upkeep {
  expel sick: node.labels["sick"] == "yes"
  expel old: pod.runtime > duration(pod.annotations["expelled-after"]) ?? 1000h
}
policy racks when pod.annotations["close"] == "yes" { gang within "rack" }
"""
MOVABLE = 'policy moves { movable pod.annotations["movable"] == "yes" }\n'


class FailingCluster(UnreliableCluster):
    def __init__(self, site, hold_after, *, most_disrupted, **options):
        self.most_disrupted = most_disrupted
        self._teams = {}  # of the pods that no longer count for their queues
        self._abandoned = {}  # the pods on unreachable nodes, with when each is to be deleted
        self._replaced, self._deleted, self._succeeded = set(), set(), set()
        self._marks = {}  # victims' destinations
        self._unrehearsed = set()
        super().__init__(site, hold_after, **options)

    # What happens to nodes and jobs.

    def change_node(self, name, *, toleration=0, **changes):
        site = self.site
        self.note("node", name, changes)
        site.nodes[name] = node = dataclasses.replace(site.nodes[name], **changes)
        self.observer.disturb()
        self.observer.node_changed(name)
        self._review_abandoned(toleration)
        self.engine.upsert(self._node(name))
        self.seen["node came back to hanging pods"] += changes == {"is_down": False} and any(
            each.node == name for each in self._teams
        )
        for each in [each for each in self._teams if each.node == name and not node.is_down]:
            each.queue = self._teams.pop(each)

    def succeed(self, member):
        """It stays, and counts towards its gang's minimum."""
        self.note("succeed", member)
        self.observer.disturb()
        self.observer.finishing.add(member.gang)
        self._succeeded.add(member)
        del self.site.pods[member.uid]
        for each in self.site.pods.values():
            each.minimum -= each.gang == member.gang
        self._tell(member)
        if member.uid in self._claims:
            self._delete_claim(member.uid)

    def create(self, template):
        is_replacement = bool(template.uid)
        if is_replacement:
            queue = self._teams.get(template, template.queue)
            self._replaced.add(victim := template)
            template = dataclasses.replace(template, queue=queue, expelled_after=None)
        pod = super().create(template)
        if is_replacement:
            self.observer.replaced(victim, pod)
        return pod

    def delete(self, pod):
        super().delete(pod)
        self._abandoned.pop(pod, None)
        self._tell_budget()

    def _review_abandoned(self, toleration):
        site = self.site
        self._abandoned = {
            each: self._abandoned.get(each, site.now + toleration)
            for each in site.bound()
            if site.nodes[each.node].is_down and each not in self._replaced
        }

    def _ends(self, pods_end):
        self._review_abandoned(toleration=5)
        hanging = {
            each: each.gone_at
            for each in self.site.terminating()
            if each.gone_at > self.site.now  # it then leaves its queue
        }
        return super()._ends(pods_end) | hanging | self._abandoned

    def _end(self, pod):
        if not (pod.node and self.site.nodes[pod.node].is_down):
            self.delete(pod)
        elif pod.gone_at is None:
            self.note("abandon", pod)
            self.seen["pod lost with its node"] += 1
            pod.gone_at = self.site.now + pod.grace
            self._deleted.add(pod)
            self.observer.lost(pod)
            self._tell_budget()
            self._tell(pod)
        if pod.gone_at is not None and pod not in self._replaced:
            self.create(pod)

    def _discharge_the_lost(self):
        site = self.site
        for each in site.terminating():
            is_past_grace = each.gone_at <= site.now and each not in self._evicting
            if each.queue and is_past_grace and site.nodes[each.node].is_down:
                site.missed = [dataclasses.replace(e) if e is each else e for e in site.missed]
                self._teams[each], each.queue = each.queue, None
                self.seen["lost pod left its queue"] += 1

    def _step(self):
        self._discharge_the_lost()
        return super()._step()

    def crash(self):
        site, pace = self.site, self.engine.expelled()
        self.observer.crashed({*self._binding, *self._evicting})
        self._unrehearsed.clear()
        super().crash()
        for each in self._succeeded:
            self._tell(each)
        self.engine.restore_expelled(pace)
        marks = {e.uid: self._marks[e] for e in site.terminating() if self._marks.get(e)}
        self.engine.resume_moves(marks)
        self.seen["new leader found a move"] += bool(marks)
        self.seen["new leader found the pace in use"] += bool(pace)

    # What the engine is told.

    def _objects(self):
        yield from super()._objects()
        yield self._budget()

    def _budget(self):
        return decode(budget(max(self._allowed(), 0), {"matchLabels": {"budgeted": "yes"}}))

    def _allowed(self):
        written = (each for each in self.site.leaving() if each not in self._evicting)
        return self.most_disrupted - sum(each.is_budgeted for each in written)

    def _tell_budget(self):
        self.engine.upsert(self._budget())

    def _manifest(self, pod):
        manifest = super()._manifest(pod)
        metadata, status = manifest["metadata"], manifest.setdefault("status", {})
        labels = {"team": self._teams.get(pod), "budgeted": "yes" * pod.is_budgeted}
        notes = {"movable": "yes" * pod.is_movable, "close": "yes" * pod.keeps_to_a_rack}
        notes["expelled-after"] = pod.expelled_after and f"{pod.expelled_after}s"
        for field, more in (("labels", labels), ("annotations", notes)):
            metadata.setdefault(field, {}).update({k: v for k, v in more.items() if v})
        metadata["name"] = pod.uid
        if pod.has_controller:
            name = pod.gang or pod.name
            owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": name, "uid": name}
            metadata["ownerReferences"] = [owner | {"controller": True}]
        if pod in self._deleted:
            status["conditions"][-1]["reason"] = "DeletionByTaintManager"
        if pod in self._succeeded:
            status["phase"] = "Succeeded"
        elif "conditions" in status:
            status["conditions"].append({"type": "Ready", "status": "True"})
        return manifest

    # What it decides.

    def _carry_out(self, decisions):
        super()._carry_out(decisions)
        for each in decisions:
            if isinstance(each, Expel):
                victims = self._victims(each.victims)
                self.note("expel", victims, each.rule)
                self.observer.expel(victims)
                self._rehearse_first(victims)
                self._terminate(victims)
            elif isinstance(each, Release):
                self.note("release", members := self._victims(each.pods))
                self.observer.release(members)
                self._terminate(members)

    def _victims(self, placements):
        victims = {self.site.pods[each.pod.uid]: each.destination for each in placements}
        self._marks |= victims
        return list(victims)

    def _evict(self, decision, nominations):
        site, victims = self.site, self._victims(decision.victims)
        preemptor = site.pods[decision.preemptor.uid]
        destinations = {each: self._marks[each] for each in victims if self._marks[each]}
        reserved = self.engine.reserved_nodes()
        assert all(each in reserved for each in destinations.values()), "it is not reserved"
        if not {"move", "restart"} & set(decision.causes):
            super()._evict(decision, nominations)
            return
        job = site.waiting_job(preemptor, nominations)
        if "restart" in decision.causes:
            job = [each for each in site.waiting() if each.gang == preemptor.gang]
        placed = {e: node for e in job if (node := nominations.get(e, e.nominated))}
        self.note("evict", victims, "to", destinations, "for", placed, *decision.causes)
        if "move" in decision.causes:
            assert set(decision.causes) == {"move"}, "a move comes with evictions"
            self.observer.move(placed, victims, destinations)
            self._rehearse_first(victims)
        else:
            self.observer.restart(placed, victims, decision.causes, destinations)
        self._terminate(victims)

    # What becomes of that.

    def _rehearse_first(self, victims):
        self._unrehearsed.update(victims)
        self._writes.append(partial(self._rehearse, victims))

    def _rehearse(self, victims):
        """If the Eviction API would refuse one, none goes."""
        self._unrehearsed.difference_update(victims)
        victims = [each for each in victims if each in self._evicting]
        if victims and self._fails("eviction refused", victims[0]):
            for each in victims:
                self._evicting.remove(each)
                self._spare(each)
            self.observer.refused(victims[0])
            self.engine.eviction_refused(victims[0].uid)
            for each in victims[1:]:
                self.engine.eviction_cancelled(each.uid)

    def _write_eviction(self, pod):
        if pod in self._unrehearsed:
            self._writes.append(partial(self._write_eviction, pod))
        else:
            super()._write_eviction(pod)

    def _fails(self, what, pod):
        if has_failed := super()._fails(what, pod):
            self.observer.write_failed(pod)
        return has_failed

    def _spare(self, pod):
        super()._spare(pod)
        self.observer.spared(pod)

    def _show_terminating(self, pod):
        self._tell_budget()
        self._tell(pod)
        if pod.is_replaced_early:
            self.create(pod)
