"""A pod's claims, sorted by what scheduling must do about each."""

from collections.abc import Hashable
from typing import NamedTuple

from policysched._model import Claim, Mount, Pod, Storage, Volume, claims_of


class Claims(NamedTuple):
    bound: list[Volume | None]  # None where the volume does not exist
    zoned: list[Volume]  # those of `bound` whose zone labels count
    waiting: list[Claim]  # for their first pod; the smallest first
    exclusive: list[Claim]


def sort_claims(pod: Pod, storage: Storage) -> Claims | str:
    """Or what keeps the pod off every node, in kube-scheduler's order of precedence."""
    mounted = [
        (mount, name, storage.claims.get(f"{pod.namespace}/{name}"))
        for mount in pod.mounts
        if (name := mount.claim_name(pod.name)) is not None
    ]
    for mount, name, claim in mounted:
        if claim is None and mount.ephemeral is None:
            return f'persistentvolumeclaim "{name}" not found'
    claims: dict[str, Claim] = {}
    named: list[Claim] = []
    for mount, name, claim in mounted:
        if claim is None:
            maker = "ephemeral volume controller"
            return f'waiting for {maker} to create the persistentvolumeclaim "{name}"'
        if fault := _fault(pod, mount, claim):
            return fault
        claims[name] = claim
        if mount.ephemeral is None:
            named.append(claim)
    waiting = [claim for claim in claims.values() if not claim.bound]
    if not all(waits_for_pod(claim, storage) for claim in waiting):
        return "pod has unbound immediate PersistentVolumeClaims"
    for claim in named:
        if claim.bound and claim.volume_name not in storage.volumes:
            return f'persistentvolume "{claim.volume_name}" not found'
    return Claims(
        bound=[storage.volumes.get(each.volume_name) for each in claims.values() if each.bound],
        zoned=[storage.volumes[each.volume_name] for each in named if each.bound],
        waiting=sorted(waiting, key=lambda claim: claim.want.size),
        exclusive=[each for each in named if each.exclusive],
    )


def waits_for_pod(claim: Claim, storage: Storage) -> bool:
    storage_class = storage.classes.get(claim.storage_class)
    return not claim.volume_name and storage_class is not None and storage_class.waits_for_pod


def private_needs(pod: Pod, storage: Storage) -> Hashable | None:
    """Equal for pods whose own claims ask for the same, as a StatefulSet's do.

    None unless the claims' names are all that would tell two such pods apart. The caller must
    know that no other waiting pod mounts them.
    """
    claims = sort_claims(pod, storage)
    if isinstance(claims, str) or any(
        storage.is_used_by_others(key, pod.uid) for key in claims_of(pod)
    ):
        return None
    if any(each.selected_node or storage.earmarked_for(each) for each in claims.waiting):
        return None
    return (
        tuple(each and (each.reach, each.migration) for each in claims.bound),
        tuple(each.zones for each in claims.zoned),
        tuple(each.want for each in claims.waiting),
        frozenset((driver, len(names)) for driver, names in storage.handles_of(pod).items()),
        tuple(mount for mount in pod.mounts if mount.claim_name(pod.name) is None),
    )


def _fault(pod: Pod, mount: Mount, claim: Claim) -> str | None:
    subject = f'persistentvolumeclaim "{claim.name}"'
    if claim.lost:
        return f'{subject} bound to non-existent persistentvolume "{claim.volume_name}"'
    if claim.terminating:
        return f"{subject} is being deleted"
    if mount.ephemeral is not None and claim.controller_uid != pod.uid:
        return f"PVC {claim.key} was not created for pod {pod.full_name} (pod is not owner)"
    return None
