"""Which events could let in a pod that its volumes kept out."""

from collections.abc import Collection, Hashable

from policysched._model import (
    Attachment,
    Capacity,
    Change,
    Claim,
    Driver,
    Event,
    NodeDrivers,
    Pod,
    Record,
    Storage,
    StorageClass,
    Volume,
    claims_of,
)

WAKES_ON = frozenset({Change.RECORD, Change.NODE_LABELS, Change.POD_GONE})


def could_help(event: Event, pod: Pod, storage: Storage) -> bool:
    if not pod.mounts:
        return False
    if event.record is not None:
        return _record_helps(event.record, pod, storage)
    if event.change is Change.POD_GONE:
        return _departure_helps(event.pods[0], pod, storage)
    return bool(claims_of(pod))


def contended(pod: Pod, storage: Storage) -> Collection[Hashable]:
    """What it may have to share with other pods: disks, claims, free volumes and attach limits."""
    if not pod.mounts:
        return ()
    return {
        *(("disk", lock.disk) for mount in pod.mounts for lock in mount.disk_locks()),
        *(("claim", key) for key in claims_of(pod)),
        *(("class", claim.storage_class) for claim in _claims(pod, storage) if not claim.bound),
        *(("driver", driver) for driver in storage.handles_of(pod)),
    }


def _record_helps(record: Record, pod: Pod, storage: Storage) -> bool:
    claims = _claims(pod, storage)
    unbound = [claim for claim in claims if not claim.bound]
    classes = {claim.storage_class for claim in unbound}
    match record:
        case Claim():
            return record.key in claims_of(pod) or _is_counted(record, pod, storage)
        case Volume():
            return (
                any(claim.volume_name == record.name or record.is_for(claim) for claim in claims)
                or (record.free and any(record.suits(claim.want) for claim in unbound))
                or (record.name not in storage.volumes and _is_limited(record, pod, storage))
            )
        case StorageClass():
            return record.name in classes
        case Capacity():
            return any(
                claim.storage_class == record.storage_class and claim.want.size <= record.size
                for claim in unbound
            )
        case Driver():
            known = filter(None, map(storage.classes.get, classes))
            provisions = any(each.provisioner == record.name for each in known)
            return provisions or record.name in storage.handles_of(pod)
        case NodeDrivers():  # the limit that mattered may be the one that it no longer lists
            return bool(storage.handles_of(pod))
        case Attachment():
            return not storage.is_attached(record) and record.driver in _limited(pod, storage)
    return False


def _departure_helps(gone: Pod, pod: Pod, storage: Storage) -> bool:
    if not gone.mounts:
        return False
    rivals = {
        rival for mount in pod.mounts for lock in mount.disk_locks() for rival in lock.rivals()
    }
    theirs = _claims(gone, storage)
    # A volume that was only chosen for the other pod is free again.
    released = {claim.storage_class for claim in theirs if not claim.bound}
    return (
        any(lock in rivals for mount in gone.mounts for lock in mount.disk_locks())
        or any(
            (claim.exclusive and claim.key in claims_of(gone))
            or (not claim.bound and claim.storage_class in released)
            for claim in _claims(pod, storage)
        )
        or not _limited(pod, storage).isdisjoint(storage.handles_of(gone))
    )


def _is_counted(claim: Claim, pod: Pod, storage: Storage) -> bool:
    """A placed pod's claim counts under its class until it is bound, perhaps to another driver."""
    return claim.key in storage.users and bool(_limited(pod, storage))


def _is_limited(volume: Volume, pod: Pod, storage: Storage) -> bool:
    return volume.handle is not None and volume.handle.driver in _limited(pod, storage)


def _limited(pod: Pod, storage: Storage) -> set[str]:
    """The pod's drivers that some node limits."""
    return storage.handles_of(pod).keys() & storage.limits.keys()


def _claims(pod: Pod, storage: Storage) -> list[Claim]:
    return [claim for key in claims_of(pod) if (claim := storage.claims.get(key))]
