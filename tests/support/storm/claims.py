"""A storm of device claims: watches lag, slices come and go, writes fail and releases are late."""

import copy
import itertools
import math
from collections import Counter, defaultdict, deque

from msgspec.structs import replace

from policysched._engine import Bind, Deallocate, Engine, Evict, Fault, PodState, Settings, Wait
from tests.support.dra.reference import Reference, allocation_of, claims_of
from tests.support.dra.scenes import Scene
from tests.support.objects import gang
from tests.support.storm.cluster import POD, group_of, node_of
from tests.support.world import START, bundle_of, decode

CLAIM, SLICE = "ResourceClaim", "ResourceSlice"
_BACKLOG = 4
_BUNDLES = [bundle_of(each) for each in ("", 'policy p { score -device.free["memory"] }')]


class ClaimStorm:
    """Writes are generators, which yield wherever the real ones would let other things happen."""

    def __init__(self, seed):
        scene = self.scene = Scene(seed)
        self.priorities = scene.choice([(0,), (0, 0, 5, 9)])
        self.settings = Settings(hold_after=scene.choice([20, math.inf, math.inf]), release_after=0)
        self.bundle = scene.choice(_BUNDLES)
        self.reference = Reference(scene.objects)
        self.pods, self.claims = {}, {}
        self.slices = {each["metadata"]["name"]: each for each in scene.slices}
        self.seen, self.now, self.is_calm = Counter(), START, False
        self.evicted = []
        self._serials = itertools.count()
        self.restart()

    def play(self, steps=200):
        actions = {
            self.create_pod: 8,
            self.create_gang: 3,
            self.delete_job: 4,
            self.toggle_slice: 1.5,
            self.release_a_claim: 5,
            self.deliver: 30,
            self.decide: 25,
            self.advance_a_write: 45,
            self.tick: 4,
            self.restart: 1,
        }
        for action in self.scene.choices(list(actions), list(actions.values()), k=steps):
            action()
        self.is_calm = True
        for _ in range(4):
            self.top_up_the_backlog()
            self.calm_down()
            self.check_waiting_pods()
            self.scene.choice([self.delete_job, self.delete_job, self.toggle_slice])()
        self.calm_down()
        self.check_a_preemptor()
        return self.seen

    def top_up_the_backlog(self):
        """Or a roomy cluster would leave no waiting pod to check."""
        waiting = sum(not (node_of(each) or group_of(each)) for each in self.pods.values())
        for _ in range(_BACKLOG - waiting):
            self.create_pod(priority=0)

    def calm_down(self):
        """Less time passes than the longest parking, so a missed wake-up stays missed."""
        for _ in range(2):
            self.tick(11)
            for turn in itertools.count():
                assert turn < 5000, "it never comes to rest"
                steps = (self.deliver, self.decide, self.advance_a_write, self.release_a_claim)
                if not any([step() for step in steps]):  # noqa: C419
                    break

    # What users, drivers and the controller do.

    def create_pod(self, **fields):
        uid = f"p{next(self._serials)}"
        fields.setdefault("priority", self.scene.choice(self.priorities))
        pod, claims = self.scene.claimant(uid, is_modest=True, **fields)
        singles = [each for each in self.pods.values() if not group_of(each)]
        if singles and "labels" not in fields and self.scene.chance(0.12):
            pod["spec"]["resourceClaims"] = self.scene.choice(singles)["spec"]["resourceClaims"]
            claims = []
        for each in claims:
            self.reference.claims[each["metadata"]["name"]] = each
            self._set_claim(each["metadata"]["name"], decode(each))
        pod["metadata"]["uid"] = uid
        self.pods[uid] = pod
        self._announce_pod(uid)
        return uid

    def create_gang(self):
        size, priority = self.scene.randint(2, 3), self.scene.choice(self.priorities)
        labels = gang(f"g{next(self._serials)}", size)
        for _ in range(size):
            self.create_pod(labels=labels, priority=priority)

    def delete_job(self):
        for uid in self.scene.choice(self._jobs() or [()]):
            self._delete(uid)

    def toggle_slice(self):
        piece = self.scene.choice(self.scene.slices)
        name = piece["metadata"]["name"]
        if self.slices.pop(name, None) is None:
            self.slices[name] = piece
        self.news[SLICE].append((name, decode(piece) if name in self.slices else None))

    def release_a_claim(self):
        stale = [name for name, each in self.claims.items() if set(each.reserved) - set(self.pods)]
        if stale:
            self.seen["released late"] += 1
            name = self.scene.choice(stale)
            self._unreserve(name, set(self.claims[name].reserved) - set(self.pods))
        return bool(stale)

    def tick(self, seconds=None):
        self.now += seconds or self.scene.choice((0.1, 1, 8))
        self.engine.advance(self.now)

    def _delete(self, uid):
        del self.pods[uid]
        self._announce_pod(uid)

    def _unreserve(self, name, uids):
        claim = self.claims[name]
        left = tuple(each for each in claim.reserved if each not in uids)
        self._set_claim(name, replace(claim, reserved=left, given=claim.given if left else None))

    # What the engine is told. Each kind has a watch of its own.

    def _announce_pod(self, uid):
        self.news[POD].append((uid, decode(self.pods[uid]) if uid in self.pods else None))

    def _set_claim(self, name, claim):
        self.claims[name] = claim
        self.news[CLAIM].append((claim.key, claim))

    def deliver(self):
        if not (kinds := [kind for kind, events in self.news.items() if events]):
            return False
        events = self.news[kind := self.scene.choice(kinds)]
        for _ in range(min(len(events), self.scene.randint(1, 4))):
            key, item = events.popleft()
            if item is None:
                self.engine.remove(kind, key)
            else:
                self.engine.upsert(item)
        return True

    def restart(self):
        self.engine = Engine(self.bundle, self.settings, self.now)
        self.news, self.writes, self.waits = defaultdict(deque), [], {}
        items = [*map(decode, [*self._published(), *self.pods.values()]), *self.claims.values()]
        self.scene.shuffle(items)
        for each in items:
            self.engine.upsert(each)

    # What it decides, and what becomes of that.

    def decide(self):
        decisions = self.engine.step()
        for decision in decisions or ():
            self.seen[type(decision).__name__] += 1
            match decision:
                case Bind(placements):
                    self.writes.append(self._bind(placements))
                case Deallocate(key, pods):
                    self.writes.append(self._deallocate(_name(key), [each.uid for each in pods]))
                case Evict(victims, preemptor):
                    assert all(each.pod.priority < preemptor.priority for each in victims)
                    self.evicted += [each.pod.uid for each in victims]
                    self.writes += [self._evict(each.pod.uid) for each in victims]
                case Wait(pod):
                    assert "internal error" not in decision.message, decision.message
                    self.waits[pod.uid] = decision
                case Fault(_, error):
                    raise error
        return decisions is not None

    def advance_a_write(self):
        if not self.writes:
            return False
        write = self.scene.choice(self.writes)
        if next(write, "done") == "done":
            self.writes.remove(write)
        return True

    def _fails(self):
        return not self.is_calm and self.scene.chance(0.12)

    def _bind(self, placements):
        for choice in (each for placed in placements for each in placed.allocations):
            if not (yield from self._allocate(choice)):
                self.seen["allocation failed"] += 1
                self.engine.abandon([each.pod.uid for each in placements], "cannot allocate")
                return
        for placed in placements:
            yield
            if self._fails():
                self.seen["bind failed"] += 1
                self.engine.forget(placed.pod.uid, "refused")
            elif (pod := self.pods.get(placed.pod.uid)) and not node_of(pod):
                self._check_bind(pod, placed.node)
                pod = self.pods[placed.pod.uid] = copy.deepcopy(pod)
                pod["spec"]["nodeName"] = placed.node
                self._announce_pod(placed.pod.uid)

    def _allocate(self, choice):
        name, uid = _name(choice.claim), choice.pod_uid
        assert choice.given is not None
        if self.engine.pod(uid) is None:
            return False
        self.engine.pin_devices(choice, 1)
        yield
        claim = self.claims[name]
        is_written = claim.given in (None, choice.given) and not self._fails()
        if is_written:
            reserved = tuple(dict.fromkeys([*claim.reserved, uid]))
            self._set_claim(name, replace(claim, given=choice.given, reserved=reserved))
            assert self.reference.go_together(self._held().values()), f"{name} takes what is taken"
            self.seen["share"] += any(each.consumed for each in choice.given.results)
            while any(key == choice.claim for key, _ in self.news[CLAIM]):
                yield
        self.engine.pin_devices(choice, -1)
        return is_written and uid in self.claims[name].reserved

    def _deallocate(self, name, uids):
        yield
        self._unreserve(
            name,
            [
                uid
                for uid in uids
                if not (uid in self.pods and node_of(self.pods[uid]))
                and self.engine.state(uid) is not PodState.ASSUMED
            ],
        )

    def _evict(self, uid):
        yield
        if uid in self.pods:
            self._delete(uid)

    # What must hold.

    def _check_bind(self, pod, node):
        for claim in map(self.claims.get, claims_of(pod)):
            assert pod["metadata"]["uid"] in claim.reserved
            devices = filter(
                None, (self.reference.devices.get(e.device) for e in claim.given.results)
            )
            assert all(self.reference.reaches(each, node) for each in devices)

    def check_waiting_pods(self):
        reference, held = self._reference_now(), self._held()
        running = [each for each in self.pods.values() if node_of(each)]
        in_use = {name for each in running for name in claims_of(each)}
        waiting = [uid for uid, each in self.pods.items() if not node_of(each)]
        holders = {each.removeprefix("default/") for each in self.engine.holders().values()}
        nominated = [uid for uid in waiting if holders & {uid, group_of(self.pods[uid])}]
        assert held.keys() == in_use, "a job that did not start has devices"
        for job in self._jobs():
            pods = [self.pods[uid] for uid in job if uid in waiting]
            own = [use for pod in pods for name in claims_of(pod) for use in held.get(name, ())]
            if not pods or len(job) < int(
                pods[0]["metadata"].get("labels", {}).get("minAvailable", 1)
            ):
                continue
            if set(nominated) - set(job):
                self.seen["excused: another job holds room"] += 1
            elif any(use.device not in reference.devices for use in own):
                self.seen["excused: its device is no longer published"] += 1
            else:
                self.seen["waiting job"] += 1
                self.seen["waiting gang" if job[1:] else "waiting pod"] += 1
                assert not reference.can_place(pods, held), f"{job} fits: {self.waits[job[0]]}"

    def check_a_preemptor(self):
        """It starts if it evicts, and while the controller is slow it evicts nobody more."""
        self.evicted = []
        uid = self.create_pod(priority=100, labels=None)
        while any([self.deliver(), self.decide()]):
            pass
        victims = [each for each in self.evicted if self.waits[uid].nominated_node]
        for _ in range(3):
            self.tick(11)
            while any([self.deliver(), self.decide(), self.advance_a_write()]):
                pass
        assert not victims or self.evicted == victims
        self.calm_down()
        if victims:
            self.seen["preemptor started"] += 1
            assert node_of(self.pods[uid]), f"{victims} went in vain: {self.waits[uid]}"

    def _jobs(self):
        jobs = defaultdict(list)
        for uid, pod in self.pods.items():
            jobs[group_of(pod) or uid].append(uid)
        return list(jobs.values())

    def _held(self):
        return {name: allocation_of(each.given) for name, each in self.claims.items() if each.given}

    def _published(self):
        others = [each for each in self.scene.objects if each["kind"] != SLICE]
        return [*others, *self.slices.values()]

    def _reference_now(self):
        return Reference([*self._published(), *self.reference.claims.values()])


def _name(key):
    return key.partition("/")[2]
