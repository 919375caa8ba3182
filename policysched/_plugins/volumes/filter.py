"""`kube.volumes`: kube-scheduler's four volume filters, in its order."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from policysched._model import (
    ANYWHERE,
    ZONE_LABELS,
    Attachment,
    Capacity,
    Claim,
    Cluster,
    Driver,
    Event,
    Floats,
    Mask,
    NodeDrivers,
    NodeTable,
    Pod,
    StorageClass,
    View,
    Volume,
    claims_of,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict
from policysched._plugins.volumes import hints as _volume_waking
from policysched._plugins.volumes.binding import Matching, reached_by
from policysched._plugins.volumes.claims import Claims, private_needs, sort_claims
from policysched._plugins.volumes.limits import attachable, required_drivers, within_limits

_DISK_IN_USE = "node(s) had no available disk"
_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)
_TOO_MANY = "node(s) exceed max volume count"
_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NONE_TO_BIND = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_NO_SUCH_VOLUME = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_WRONG_ZONE = "node(s) had no available volume zone"


class Volumes(FilterPlugin):
    name = "volumes"
    wakes_on = _volume_waking.WAKES_ON

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not attempt.pod.mounts:
            return ()
        claims = sort_claims(attempt.pod, attempt.cluster.storage)
        if isinstance(claims, str):
            return (Verdict(False, claims),)
        verdicts = []
        crowded = np.zeros(attempt.nodes.size, np.bool_)
        for passes, reason in _contention(attempt, claims):
            verdicts.append(Verdict(passes, reason, resolvable=True))
            crowded |= ~passes
        # A node gives every one of these that applies, unless it has failed already.
        for passes, reason in _binding(attempt, claims):
            verdicts.append(Verdict(passes | crowded, reason, also=True))
        zones = [each for volume in claims.zoned for each in volume.zones]
        if zones:
            verdicts.append(Verdict(_in_zones(zones, attempt.nodes), _WRONG_ZONE))
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        return _volume_waking.could_help(event, pod, cluster.storage)

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        return _volume_waking.contended(attempt.pod, attempt.cluster.storage)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Collection[Hashable]:
        return _volume_waking.contended(other, cluster.storage)

    def kinds_read(self, attempt: Attempt) -> Iterator[str]:
        storage, keys = attempt.cluster.storage, claims_of(attempt.pod)
        if keys:
            yield from (Claim.KIND, Volume.KIND)
        if not all(key in storage.claims and storage.claims[key].bound for key in keys):
            yield from (StorageClass.KIND, Capacity.KIND)
        if drivers := storage.handles_of(attempt.pod):
            yield from (Driver.KIND, NodeDrivers.KIND)
        if not storage.limits.keys().isdisjoint(drivers):
            yield Attachment.KIND

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return bool(pod.mounts)

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        pod = attempt.pod
        # An ephemeral volume's claim is named after the pod, and must belong to it.
        owner = pod.uid if any(mount.ephemeral is not None for mount in pod.mounts) else None
        return (pod.namespace, pod.mounts, owner) if pod.mounts else None

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        """Members that each have claims of their own are alike if those ask for the same."""
        if not any(pod.mounts for pod in members):
            return None
        users = Counter(key for pod in members for key in claims_of(pod))

        def key_of(pod: Pod) -> Hashable:
            is_private = pod.mounts and all(users[key] == 1 for key in claims_of(pod))
            needs = private_needs(pod, cluster.storage) if is_private else None
            return needs or (pod.mounts, tuple(claims_of(pod)))

        return [key_of(pod) for pod in members]

    def order_matters(self, pod: Pod, members: Sequence[Pod], cluster: Cluster) -> bool:
        """It does where claims that differ in more than size compete for existing volumes."""
        if not pod.mounts:
            return False
        storage = cluster.storage
        claims = (storage.claims.get(key) for each in members for key in claims_of(each))
        wants = {each.want._replace(size=0) for each in claims if each and not each.bound}
        formats = [
            each.format for each in wants if each.format.storage_class in storage.free_volumes
        ]
        return len(set(formats)) < len(formats)

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        # Interchangeable members mount either the same claims or wholly different ones. The last
        # is asked, because one that is placed already is tied to its node by its volumes.
        first, last = alike[0], alike[-1]
        if claims_of(first) == claims_of(last):
            return None
        return _slots(last, view)


def _slots(pod: Pod, view: View) -> Floats:
    """The most pods like this one that each node could serve, if no two share a claim."""
    storage = view.cluster.storage
    claims = sort_claims(pod, storage)
    if isinstance(claims, str):
        return np.zeros(view.cluster.nodes.size)
    slots = Matching(claims.waiting, view, in_gang=True).supply()
    handles = {storage.handle_of(storage.claims[key]) for key in claims_of(pod)}
    for driver, count in Counter(each.driver for each in handles if each).items():
        if driver in storage.limits:
            np.minimum(slots, np.floor(attachable(driver, view) / count), out=slots)
    return slots


def _contention(attempt: Attempt, claims: Claims) -> Iterator[tuple[Mask, str]]:
    """What kube-scheduler tries preemption on. All but a missing driver are other pods' doing."""
    view, users = attempt.view, attempt.cluster.storage.users
    if locks := [lock for mount in attempt.pod.mounts for lock in mount.disk_locks()]:
        rows = np.concatenate([users.rows(rival) for lock in locks for rival in lock.rivals()])
        yield view.tally(rows).on_node() == 0, _DISK_IN_USE
    if claims.exclusive:
        rows = np.concatenate([users.rows(claim.key) for claim in claims.exclusive])
        yield np.full(attempt.nodes.size, view.tally(rows).in_cluster() == 0), _CLAIM_IN_USE
    for driver, installed in required_drivers(attempt.pod, view):
        yield installed, f"{driver} CSI driver is not installed on the node"
    if (room := within_limits(attempt.pod, view)) is not None:
        yield room, _TOO_MANY


def _binding(attempt: Attempt, claims: Claims) -> Iterator[tuple[Mask, str]]:
    reached = np.ones(attempt.nodes.size, np.bool_)
    for volume in claims.bound:
        if volume is None:
            yield ~reached, _NO_SUCH_VOLUME
            break
        if volume.reach != ANYWHERE or volume.migration:
            reached &= _within_reach(volume, attempt)
    yield reached, _OUT_OF_REACH
    if claims.waiting:
        in_gang = attempt.gang.name is not None
        found, space = Matching(claims.waiting, attempt.view, in_gang=in_gang).outcome()
        yield found, _NONE_TO_BIND
        yield space, _NO_SPACE


def _within_reach(volume: Volume, attempt: Attempt) -> Mask:
    """`Volume.reach_with`, for every node."""
    reached = reached_by(volume.reach, attempt.nodes)
    if migration := volume.migration:
        rows = attempt.cluster.storage.migrated.rows(migration.plugin)
        reached[rows] = reached_by(migration.reach, attempt.nodes).take(rows)
    return reached


def _in_zones(zones: list[tuple[str, frozenset[str]]], nodes: NodeTable) -> Mask:
    inside = np.ones(nodes.size, np.bool_)
    for key, names in zones:
        own, newer = nodes.label(key), nodes.label(ZONE_LABELS[key])
        inside &= np.where(own.present(), own.among(names), newer.among(names))
    has_a_zone: Mask = np.any([nodes.label(key).present() for key in ZONE_LABELS], axis=0)
    return inside | ~has_a_zone
