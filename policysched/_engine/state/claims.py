"""Keeps pods in step with their device claims, and frees the claims of pods that do not start."""

from collections.abc import Iterable

from policysched._engine.decisions import Deallocate
from policysched._engine.state.pod_states import PodState
from policysched._engine.state.store import PodStore
from policysched._model import Cluster, Event, claim_keys


def recount(store: PodStore, cluster: Cluster) -> tuple[list[Event], list[str]]:
    """Goes over the pods whose claims or devices have changed, and lists those to queue afresh."""
    events = cluster.devices.settle()
    keys, may_be_any = cluster.devices.take_miscounted()
    if may_be_any:
        store.claimants.changed |= dict.fromkeys(_miscounted(store, cluster))
    for key in sorted(keys):
        store.claimants.claim_changed(key)
    uids, store.claimants.changed, waiting = store.claimants.changed, {}, []
    for uid in filter(store.pods.__contains__, uids):
        events += store.reindex(uid)
        if uid in store.waiting:
            waiting.append(uid)
    return events, waiting


def _miscounted(store: PodStore, cluster: Cluster) -> Iterable[str]:
    """After a change of devices, classes or nodes. Of pods that count alike, one is checked."""
    is_wrong: dict[object, bool] = {}
    devices = cluster.devices
    for uid in store.claimants.pods:
        keys = store.claimants.pods.keys_of(uid) or ()
        pod, is_waiting = store.pods[uid], uid in store.waiting
        specs = [each.spec for each in map(devices.claims.get, keys) if each]
        likeness = (pod.spec, pod.resources, is_waiting, *specs)
        if likeness not in is_wrong:
            is_wrong[likeness] = store.counted(pod) is not pod
        if is_wrong[likeness]:
            yield uid


def deallocations(store: PodStore, cluster: Cluster, uids: Iterable[str]) -> list[Deallocate]:
    """For the claims of these pods that are allocated with none but waiting pods to use them."""
    devices = cluster.devices

    def waits(uid: str) -> bool:
        return store.states.get(uid) is PodState.PENDING

    users: dict[str, list[str]] = {}
    for uid in filter(waits, uids if devices.claims else ()):
        for key in claim_keys(store.pods[uid]):
            users.setdefault(key, []).append(uid)
    return [
        Deallocate(key, tuple(store.pods[uid] for uid in dict.fromkeys([*own, *claim.reserved])))
        for key, own in users.items()
        if (claim := devices.claims.get(key)) and claim.given
        if not devices.holdings.users_of(key) and all(map(waits, claim.reserved))
    ]
