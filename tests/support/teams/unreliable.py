"""A site's cluster with PodGroups and device claims, whose writes take a while and may fail."""

import dataclasses
import random
from collections import Counter
from functools import partial

from msgspec.structs import replace

from policysched._engine import Deallocate, PodState, Wait
from tests.support import devices, objects
from tests.support.teams.cluster import Cluster, manifest_of
from tests.support.world import decode

_FAILING_SHARE = 0.12


class UnreliableCluster(Cluster):
    """The site shows what the engine has decided. A pod's manifest shows what has been written.

    No time passes while a write is in flight.
    """

    def __init__(self, site, hold_after, *, preamble, write_seed, **settings):
        self.draw = random.Random(write_seed)
        self.has_claims = self.draw.random() < 0.5  # else GPUs are an extended resource
        self.is_calm = False
        self.seen = Counter()
        self._holders = set()  # the UIDs of pods that have been told of a hold of theirs
        self._groups, self._claims, self._edited_limits = {}, {}, {}
        self._writes, self._binding, self._evicting = [], {}, set()
        super().__init__(site, hold_after, preamble, **settings)

    # What users do.

    def create(self, template):
        if template.gang and template.gang not in self._groups:
            self.set_minimum(template.gang, template.minimum)
        return super().create(template)

    def delete(self, pod):
        self._binding.pop(pod, None)
        self._evicting.discard(pod)
        super().delete(pod)
        if pod.uid in self._claims:
            self._writes.append(partial(self._delete_claim, pod.uid))

    def set_minimum(self, gang, minimum):
        self.note("minimum of", gang, "is", minimum)
        self.observer.disturb()
        for each in self.site.pods.values():
            if each.gang == gang:
                each.minimum = minimum
        api, spec = "scheduling.x-k8s.io/v1alpha1", {"minMember": minimum}
        group = objects.manifest(api, "PodGroup", gang, namespace="default", spec=spec)
        self._groups[gang] = decode(group)
        self.engine.upsert(self._groups[gang])

    def set_time_limit(self, pod, seconds):
        """The site keeps the shortest that it has had, to which it may be held."""
        self.note("time limit of", pod, "is", seconds)
        self.observer.disturb()
        self._edited_limits[pod] = seconds
        pod.time_limit = min(pod.time_limit, seconds)
        self._tell(pod)

    def crash(self):
        self.seen["write lost in a crash"] += len(self._binding) + len(self._evicting)
        for pod in self._binding:
            pod.node = pod.started = None
        for pod in self._evicting:
            pod.gone_at = None
        self._binding, self._evicting = {}, set()
        gone = [uid for uid in self._claims if uid not in self.site.pods]
        self._writes = [partial(self._delete_claim, uid) for uid in gone]
        self.start_engine()

    # What the engine is told.

    def _objects(self):
        yield from self._groups.values()
        if not self.has_claims:
            yield from super()._objects()
            return
        yield decode(devices.device_class())
        for name, node in self.site.nodes.items():
            yield self._node(name)
            yield decode(devices.resource_slice(name, devices.gpus(node.size["gpu"])))
        yield from self._claims.values()

    def _node(self, name):
        return super()._node(name, gpu=None) if self.has_claims else super()._node(name)

    def _tell(self, pod):
        self.engine.upsert(decode(self._manifest(pod)))

    def _manifest(self, pod):
        claimed = pod.size["gpu"] if self.has_claims else 0
        written = dataclasses.replace(
            pod,
            gang=None,
            size=pod.size - Counter(gpu=claimed),
            node=None if pod in self._binding else pod.node,
            gone_at=None if pod in self._evicting else pod.gone_at,
            time_limit=self._edited_limits.get(pod, pod.time_limit),
        )
        manifest = manifest_of(written)
        if pod.gang:
            labels = manifest["metadata"].setdefault("labels", {})
            labels["scheduling.x-k8s.io/pod-group"] = pod.gang
        if claimed:
            manifest["spec"] |= devices.using(pod.uid)
            if pod.uid not in self._claims:
                self._put_claim(decode(devices.claim(pod.uid, devices.wanted(count=claimed))))
        return manifest

    def _put_claim(self, claim):
        self._claims[claim.name] = claim
        self.engine.upsert(claim)

    # What it decides.

    def decide(self, *, finishing=True):
        """Unless `finishing`, it may leave writes in flight."""
        for _ in range(500):
            if (decisions := self._step()) is not None:
                self._carry_out(decisions)
            elif not (self._writes and (finishing or self.draw.random() < 0.7)):
                return
            if self._writes and (decisions is None or self.draw.random() < 0.3):
                self._writes.pop(self.draw.randrange(len(self._writes)))()
        raise AssertionError("the engine never comes to rest")

    def decide_without_writing(self):
        while (decisions := self._step()) is not None:
            self._carry_out(decisions)

    def _carry_out(self, decisions):
        # The news of a failed bind may come after its pod has gone.
        pods = self.site.pods
        super()._carry_out([e for e in decisions if not isinstance(e, Wait) or e.pod.uid in pods])
        for each in decisions:
            if isinstance(each, Wait) and each.hold:
                self._holders.add(each.pod.uid)
            elif isinstance(each, Deallocate):
                self._writes.append(partial(self._deallocate, each.pods[0].uid))

    def _bind(self, placements, decision):
        self.note("bind", placements)
        self.observer.bind(placements)
        self.binds += 1
        if (first := next(iter(placements))).uid in self._holders:
            self.seen[f"{'gang' if first.gang else 'lone pod'} started after a hold"] += 1
        histories = self.engine._store.reservations.histories.values()
        for placed, (pod, node) in zip(decision.placements, placements.items(), strict=True):
            self._check_devices(pod, placed)
            self.seen["backfilled"] += any(pod.uid in each.guests for each in histories)
            pod.node, pod.started, pod.nominated = node, self.site.now, ""
            self._binding[pod] = placed.allocations
            self._writes.append(partial(self._write_binding, pod, decision.annotations))

    def _check_devices(self, pod, placed):
        if pod.uid not in self._claims:
            return
        given = {uid: claim.given for uid, claim in self._claims.items() if claim.given}
        for choices in (*self._binding.values(), placed.allocations):
            given |= {each.pod_uid: each.given for each in choices}
        own = {each.device for each in given.pop(pod.uid).results}
        taken = {each.device for other in given.values() for each in other.results}
        assert own.isdisjoint(taken), f"{pod} gets a device that is taken"
        assert [each.pool for each in own] == [placed.node] * pod.size["gpu"], f"{pod} gets {own}"
        self.seen["given devices"] += 1

    def _take_down(self, victim):
        self._evicting.add(victim)
        self._writes.append(partial(self._write_eviction, victim))

    # What becomes of that.

    def _fails(self, what, pod):
        if self.is_calm or self.draw.random() >= _FAILING_SHARE:
            return False
        self.note(what, pod)
        self.seen[what] += 1
        self.observer.disturb()
        return True

    def _write_binding(self, pod, annotations):
        if pod not in self._binding:
            return
        for choice in self._binding[pod]:
            self._put_claim(replace(self._claims[pod.uid], given=choice.given, reserved=(pod.uid,)))
        del self._binding[pod]
        if not self._fails("bind failed", pod):
            pod.annotations = dict(annotations)
            self._tell(pod)
            return
        pod.node = pod.started = None
        self.engine.forget(pod.uid, "refused")
        if pod in self._evicting:  # with no node, it goes at once
            self._end(pod)

    def _write_eviction(self, pod):
        if pod not in self._evicting:
            return
        if pod in self._binding:
            self._writes.append(partial(self._write_eviction, pod))
            return
        self._evicting.remove(pod)
        if self._fails("eviction failed", pod):
            self._spare(pod)
            self.engine.eviction_failed(pod.uid)
        else:
            self._show_terminating(pod)

    def _spare(self, pod):
        pod.gone_at = None
        if pod in self.site.missed:
            self.site.missed.remove(pod)
        else:  # a pod like it has been taken for its replacement
            self.site.replace_victim(pod)

    def _show_terminating(self, pod):
        self._tell(pod)

    def _deallocate(self, uid):
        if self.engine.state(uid) is PodState.PENDING:
            self.observer.disturb()
            self.seen["deallocated"] += 1
            self._put_claim(replace(self._claims[uid], given=None, reserved=()))

    def _delete_claim(self, uid):
        self.observer.disturb()
        self.engine.remove("ResourceClaim", self._claims.pop(uid).key)
