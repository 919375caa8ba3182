"""A stand-in has the room of a replacement that a victim's controller has yet to create."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from policysched._model import AssignedPod, DeviceClaim, Pod, PodClaim, device_choices

_PREFIX = "+"  # no UID begins with it


def lineage(pod: Pod) -> str:
    """The same for a pod and its replacement."""
    return pod.owner.uid if pod.owner else pod.full_name


def replaces(new: AssignedPod, victim: AssignedPod) -> bool:
    """Whether it is of the same job, and was created since the victim was deleted."""
    is_kin = (new.gang or lineage(new.pod)) == (victim.gang or lineage(victim.pod))
    is_new = new.pod.created >= victim.pod.grace_ends - victim.pod.spec.grace
    return is_kin and is_new and not (new.pod.terminating or is_stand_in(new.pod.uid))


def stand_in_uid(uid: str) -> str:
    return _PREFIX + uid


def is_stand_in(uid: str) -> bool:
    return uid.startswith(_PREFIX)


def stand_in_for(
    pod: Pod, now: float, known: Mapping[str, DeviceClaim], is_shared: Callable[[str], bool]
) -> Pod:
    """A claim that only its victim uses gets new devices, which are reserved under another name."""

    def gets_new_devices(own: PodClaim) -> bool:
        claim = known.get(key := f"{pod.namespace}/{own.claim}")
        outlives_pod = claim is not None and claim.is_of_group(pod.spec.pod_group)
        return not outlives_pod and (own.is_generated or not is_shared(key))

    claims = [
        replace(each, claim=_PREFIX + each.claim, is_generated=True, like=each.claim)
        if gets_new_devices(each)
        else each
        for each in pod.claims
    ]
    return Pod(
        uid=stand_in_uid(pod.uid),
        namespace=pod.namespace,
        name=pod.name,
        spec=pod.spec,
        resources=pod.spec.resources,
        created=now,
        active_deadline=pod.active_deadline,
        labels=pod.labels,
        annotations=pod.annotations,
        owner=pod.owner,
        workload=pod.workload,
        mounts=pod.mounts,
        claims=tuple(claims),
    )


def is_alike(stand_in: Pod, pod: Pod) -> bool:
    """Whether it asks for the same room. The pod's claims may not exist yet."""
    return stand_in.spec.resources == pod.spec.resources and len(stand_in.claims) == len(pod.claims)


def handed_to(room: AssignedPod, uid: str, gang: str | None) -> AssignedPod:
    """It keeps the stand-in's claims, since the replacement's own may not exist yet."""
    extended = (each.claim.partition("/")[2] for each in device_choices(room) if each.is_extended)
    pod = replace(room.pod, uid=uid, extended_claim=next(extended, ""))
    return room._replace(pod=pod, gang=gang)
