"""What a pod asks of devices, once its claims have been looked up."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from policysched._model.devices.catalogue import Catalogue
from policysched._model.devices.claims import (
    MOST_RESERVATIONS,
    ClaimSpec,
    DeviceClaim,
    Given,
)
from policysched._model.devices.extended import extended_claim
from policysched._model.devices.holdings import Holdings
from policysched._model.objects.pod import Pod


class Needed(NamedTuple):
    key: str  # the claim's `namespace/name`
    spec: ClaimSpec
    given: Given | None
    # For extended resources: the resource of each request. A node that has it needs no device.
    resources: tuple[str, ...] = ()


def extended_claim_of(pod: Pod) -> str:
    """The name is ours to choose, and one that follows from the pod makes creating it safe."""
    name = pod.extended_claim or f"{pod.name[:200].rstrip('.-')}-extended-resources-{pod.uid[:8]}"
    return f"{pod.namespace}/{name}"


def claim_keys(pod: Pod) -> list[str]:
    keys = [f"{pod.namespace}/{each.claim}" for each in pod.claims if each.claim]
    return [*dict.fromkeys(keys), *([extended_claim_of(pod)] if pod.spec.extended else ())]


def needs_of(
    pod: Pod,
    claims: Mapping[str, DeviceClaim],
    catalogue: Catalogue,
    holdings: Holdings,
    afresh: Collection[str] = (),
) -> list[Needed] | str:
    """Or why it cannot be placed anywhere. The claims in `afresh` count as unallocated."""

    def given(key: str) -> Given | None:
        return None if key in afresh else holdings.given_to(key)

    needs: dict[str, Needed] = {}
    for each in pod.claims:
        if not each.claim:
            return f'the resourceclaim for "{each.name}" has not been created yet'
        key = f"{pod.namespace}/{each.claim}"
        if each.like and (model := claims.get(f"{pod.namespace}/{each.like}")):
            needs[key] = Needed(key, model.spec, given(key))
        elif problem := _problem(pod, each.claim, claims.get(key), holdings, each.is_generated):
            return problem
        else:
            needs[key] = Needed(key, claims[key].spec, given(key))
    resources = sorted({each.resource for each in pod.spec.extended})
    if classes := tuple((e, found.name) for e in resources if (found := catalogue.class_for(e))):
        key = extended_claim_of(pod)
        spec, served = extended_claim(pod.spec.extended, classes, maps_one=catalogue.maps_one)
        needs[key] = Needed(key, spec, given(key), served)
    return list(needs.values())


def _problem(
    pod: Pod, name: str, claim: DeviceClaim | None, holdings: Holdings, is_generated: bool
) -> str:
    if claim is None:
        return f'resourceclaim "{name}" not found'
    if claim.terminating:
        return f'resourceclaim "{name}" is being deleted'
    if is_generated and claim.owner != pod.uid and not claim.is_of_group(pod.spec.pod_group):
        return f'resourceclaim "{name}" was not created for this pod'
    if claim.spec.problem:
        return f'resourceclaim "{name}": {claim.spec.problem}'
    others = {*claim.reserved, *holdings.users_of(claim.key).values()} - {pod.uid}
    return f'resourceclaim "{name}" has as many pods as it may' * (len(others) >= MOST_RESERVATIONS)
