"""Every pod we know of, and where it stands.

A pod is *waiting* (ours, unbound, ungated), *reserved* (we chose its node; the bind is not yet
confirmed), *bound*, or none of our business. A reservation ends only when the pod is seen bound or
gone, or its bind has failed for certain. Identity is the UID, never the name.
"""

import msgspec

from policysched._compiler import Bundle
from policysched._engine.gangs.index import Gang, Gangs, GangStatus, Member, State
from policysched._engine.gangs.markers import ALONE, Membership, membership_of
from policysched._engine.pending import PendingPod
from policysched._engine.settings import Settings
from policysched._model import AssignedPod, Cluster, Event, Pod, View
from policysched._plugins import NO_GANG, Attempt


class PodStore:
    def __init__(self, cluster: Cluster, bundle: Bundle, settings: Settings, now: float) -> None:
        self.bundle = bundle
        self.now = now
        self.pods: dict[str, Pod] = {}
        self.waiting: dict[str, Membership] = {}
        self.gated: set[str] = set()
        self.gangs = Gangs()
        self.changed_gangs: dict[str, None] = {}
        self._cluster = cluster
        self._view = View(cluster)
        self._settings = settings
        self._reserved: dict[str, str] = {}
        self._evicted: set[str] = set()

    def claims(self, pod: Pod) -> bool:
        return self._settings.claims(pod)

    def is_reserved(self, uid: str) -> bool:
        return uid in self._reserved

    def put(self, pod: Pod) -> list[Event]:
        old = self.pods.get(pod.uid)
        # Neither binding nor finishing can be undone, so a copy that says so is an older one.
        if old and ((old.node_name and not pod.node_name) or (old.finished and not pod.finished)):
            return []
        self.pods[pod.uid] = pod
        if pod.node_name or pod.finished:
            self._reserved.pop(pod.uid, None)
        return self.refile(pod.uid)

    def remove(self, uid: str) -> list[Event]:
        self.pods.pop(uid, None)
        self._reserved.pop(uid, None)
        self._evicted.discard(uid)
        self.waiting.pop(uid, None)
        self.gated.discard(uid)
        self._enrol(uid, None)
        return self._unplace(uid)

    def reserve(self, uid: str, node: str) -> None:
        """For a pod that has just been placed."""
        self._reserved[uid] = node
        del self.waiting[uid]
        if member := self.gangs.member(uid):
            self.gangs.enrol(uid, member._replace(state=State.PLACED))

    def unreserve(self, uid: str) -> list[Event]:
        del self._reserved[uid]
        self._evicted.discard(uid)
        return self.refile(uid)

    def mark_evicted(self, uid: str, *, evicted: bool) -> list[Event]:
        """A victim counts as leaving from the moment we decide, ahead of the API server."""
        if uid not in self.pods:
            return []
        if evicted:
            self._evicted.add(uid)
        else:
            self._evicted.discard(uid)
        return self.refile(uid)

    def refile(self, uid: str) -> list[Event]:
        pod = self.pods[uid]
        if uid in self._evicted:
            pod = msgspec.structs.replace(pod, terminating=True, preempted=True)
        node = "" if pod.finished else pod.node_name or self._reserved.get(uid, "")
        ours = self.claims(pod)
        membership = ALONE
        if ours:
            membership = membership_of(Attempt(pod, self._view, self.now), self.bundle)

        unplaced = ours and not (node or pod.finished or pod.terminating)
        self.waiting.pop(uid, None)
        self.gated.discard(uid)
        if unplaced and pod.gated:
            self.gated.add(uid)
        elif unplaced:
            self.waiting[uid] = membership
        self._enrol(uid, _as_member(pod, membership, placed=bool(node)))
        if not node:
            return self._unplace(uid)
        old = self._cluster.placed(uid) if pod.mounts else None
        volumes = self._cluster.storage.still_open(old) if old and old.node == node else ()
        return self._cluster.put_assigned(AssignedPod(pod, node, membership.gang, volumes))

    def gang_of(self, uid: str) -> Gang | None:
        return self.gangs.get(self.waiting[uid].gang)

    def pending(self, uid: str, status: GangStatus | None = None) -> PendingPod:
        pod, membership = self.pods[uid], self.waiting[uid]
        if status is None and (gang := self.gangs.get(membership.gang)):
            status = gang.status(self._cluster)
        facts = status.facts if status else NO_GANG
        return PendingPod(
            pod=pod,
            rules=self.bundle.rules_for(Attempt(pod, self._view, self.now, facts)),
            gang=facts,
            now=self.now,
            priority=status.priority if status and status.missing else pod.priority,
            within=membership.within,
            repairing=bool(status and status.repairing),
        )

    def _enrol(self, uid: str, member: Member | None) -> None:
        for name in self.gangs.enrol(uid, member):
            self.changed_gangs[name] = None
            if self.gangs.get(name) is None:
                del self.changed_gangs[name]

    def _unplace(self, uid: str) -> list[Event]:
        return [self._cluster.unplace(uid)] if self._cluster.placed(uid) else []


def _as_member(pod: Pod, membership: Membership, *, placed: bool) -> Member | None:
    if membership.gang is None or pod.gated or pod.terminating or pod.phase == "Failed":
        return None
    state = State.SUCCEEDED if pod.finished else State.PLACED if placed else State.WAITING
    return Member(membership, state, pod.priority, pod.owner.uid if pod.owner else None)
