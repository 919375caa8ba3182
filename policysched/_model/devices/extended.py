"""The claim that stands for a pod's extended resources, as Kubernetes 1.35 writes it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec.structs import replace

from policysched._model.devices.claims import (
    Alternative,
    ClaimSpec,
    DeviceChoice,
    DeviceRequest,
    RequestMapping,
    Wanted,
)
from policysched._model.objects.spec import ExtendedRequest


@lru_cache(maxsize=256)
def extended_claim(
    asked: tuple[ExtendedRequest, ...], classes: tuple[tuple[str, str], ...], *, maps_one: bool
) -> tuple[ClaimSpec, tuple[str, ...]]:
    """With the resource of each request. `classes` pairs each resource with its class.

    With `maps_one`, a container has one request for each resource, as Kubernetes 1.34 demands.
    """
    requests: list[tuple[ExtendedRequest, str]] = []
    mappings: list[RequestMapping] = []
    for resource, device_class in classes:
        own = [each for each in asked if each.resource == resource]
        uses = list(_uses(own, maps_one=maps_one))
        requests += [(each, device_class) for each in dict.fromkeys(used for _, used in uses)]
        mappings += [RequestMapping(container, resource, used.name) for container, used in uses]
    requests.sort(key=lambda each: each[0].name)
    exact = (Alternative(each.name, Wanted(of), each.count) for each, of in requests)
    spec = ClaimSpec(tuple(DeviceRequest(e.name, (e,)) for e in exact), mappings=tuple(mappings))
    return spec, tuple(each.resource for each, _ in requests)


def _uses(
    asked: Sequence[ExtendedRequest], *, maps_one: bool
) -> Iterator[tuple[str, ExtendedRequest]]:
    """Each container with each request that serves it.

    A plain init container borrows from the containers that start after it has ended. One more
    request covers the most that any of them still lacks.
    """
    yield from ((each.container, each) for each in asked if each.is_long_running)
    borrowed: dict[ExtendedRequest, list[ExtendedRequest]] = {}
    lacking: dict[ExtendedRequest, int] = {}
    for position, init in enumerate(asked):
        if not init.is_long_running:
            later = [each for each in asked[position:] if each.is_long_running]
            borrowed[init], lacking[init] = [], init.count
            for each in later:
                if lacking[init] > 0 and (each.count >= init.count or not maps_one):
                    borrowed[init].append(each)
                    lacking[init] -= each.count
    for init, own in borrowed.items():
        yield from ((init.container, each) for each in own)
        if lacking[init] > 0:
            neediest = max(lacking, key=lacking.__getitem__)
            yield init.container, replace(neediest, count=lacking[neediest])


def mappings_of(choice: DeviceChoice) -> list[RequestMapping] | None:
    """For the resources that devices serve on its node. None if the devices are not those asked."""
    given = Counter(each.request for each in choice.given.results) if choice.given else Counter()
    served = {each.resource for each in choice.spec.mappings if each.request in given}
    mappings = [each for each in choice.spec.mappings if each.resource in served]
    counts = {each.name: each.alternatives[0].count for each in choice.spec.requests}
    return mappings if given == {e.request: counts[e.request] for e in mappings} else None
