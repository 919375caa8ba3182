"""`kube.devices`: the pod's claims can be allocated on the node, or already reach it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

import numpy as np

from policysched._model import (
    ALL,
    Change,
    Cluster,
    DeviceClaim,
    DeviceClass,
    Event,
    Floats,
    Node,
    Pod,
    Slice,
    TaintRule,
    View,
    claim_keys,
)
from policysched._plugins.devices.demands import Supply
from policysched._plugins.devices.failures import selector_failures
from policysched._plugins.devices.fitting import Fitting, fitting_of
from policysched._plugins.devices.refusals import why_no_devices
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict

_TOPIC = ("devices",)


def uses_devices(pod: Pod) -> bool:
    return bool(pod.claims or pod.resources.devices)


def frees_a_candidate(event: Event, pod: Pod, cluster: Cluster) -> bool:
    devices = cluster.devices
    needs = devices.needs(pod) if event.devices else ""
    if isinstance(needs, str):
        return uses_devices(pod)  # its claim may be gone, while the pods that are like it wait
    return any(
        not devices.catalogue.offers(alternative.wanted).offered.isdisjoint(event.devices)
        # A partition also frees the others that draw on its counters.
        or not devices.inventory.counters().of_device.keys().isdisjoint(event.devices)
        for needed in needs
        for request in needed.spec.requests
        for alternative in request.alternatives
    )


class Devices(FilterPlugin):
    name = "devices"
    wakes_on = frozenset({Change.DEVICES, Change.NODE_LABELS})
    is_about_devices = True

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        fitting = fitting_of(attempt)
        if not isinstance(fitting, Fitting):
            return (Verdict(False, fitting),) if fitting else ()
        if promised := fitting.promised_away():
            name = promised.partition("/")[2]
            return (Verdict(False, f'resourceclaim "{name}" is being freed for a nominated pod'),)
        verdicts = []
        if (reach := fitting.reach()) is not None:
            verdicts.append(Verdict(reach, "resourceclaim not available on the node"))
        if fitting.unallocated:
            verdicts += selector_failures(fitting)
            if stop := next((each for each in verdicts if each.passes is False), None):
                return (stop,)
            fits = fitting.nodes(())
            verdicts.append(
                Verdict(fits | ~fitting.gave_up, "the search for devices gave up", True)
            )
            verdicts.append(Verdict(fits, "cannot allocate all claims", resolvable=True))
        return verdicts or (Verdict(True, ""),)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        return frees_a_candidate(event, pod, cluster)

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        return _TOPIC * uses_devices(attempt.pod)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable]:
        return _TOPIC * uses_devices(other)

    def kinds_read(self, attempt: Attempt) -> Iterable[str]:
        kinds = (DeviceClaim.KIND, DeviceClass.KIND, Slice.KIND, TaintRule.KIND)
        return kinds if uses_devices(attempt.pod) else ()

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return uses_devices(pod)

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        """Pods that each have a claim from one template are alike."""
        devices = attempt.cluster.devices
        if not devices.may_serve(attempt.pod):
            return None
        needs = devices.needs(attempt.pod)
        if isinstance(needs, str):
            return needs
        return tuple((each.spec, each.given and each.key) for each in needs)

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        if not any(map(uses_devices, members)):
            return None
        users = Counter(key for pod in members for key in claim_keys(pod))
        shared = {key: index for index, key in enumerate(k for k in users if users[k] > 1)}

        def key_of(pod: Pod) -> Hashable:
            needs = cluster.devices.needs(pod)
            if isinstance(needs, str):
                return needs
            return tuple((each.spec, each.given, shared.get(each.key)) for each in needs)

        return list(map(key_of, members))

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        first, last = alike[0], alike[-1]
        fitting = fitting_of(Attempt(last, view, 0)) if uses_devices(last) else None
        if not isinstance(fitting, Fitting):
            return None
        slots = np.full(view.cluster.nodes.size, np.inf)
        for demand in fitting.demands():
            if fitting.unallocated[demand.claim].key not in claim_keys(first):
                own = sum(_copies(fitting, each) for each in demand.supplies)
                where = True if demand.only_on is None else demand.only_on
                np.minimum(slots, own, out=slots, where=where)
        slots[list(fitting.rivals())] = np.inf  # they may yet make way
        return slots

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        if isinstance(fitting := fitting_of(attempt), Fitting):
            yield from why_no_devices(fitting, row)

    def distance(self, attempt: Attempt) -> Floats:
        """A node whose suitable devices are taken is nearer than one that has none."""
        has_any = np.zeros(attempt.nodes.size, np.bool_)
        if isinstance(fitting := fitting_of(attempt), Fitting):
            for supply in (each for demand in fitting.demands(()) for each in demand.supplies):
                has_any[supply.offers.nodes] = True
        return np.where(has_any, 0.5, 1.0)


def _copies(fitting: Fitting, supply: Supply) -> Floats:
    """How many times one alternative could be served on each node, at most."""
    offers, inventory = supply.offers, fitting.attempt.cluster.devices.inventory
    shares = np.where(offers.is_share | offers.wanted.is_admin, np.inf, 1.0)
    for name, amounts in () if offers.wanted.is_admin else offers.consumed.items():
        left = (inventory.capacity(name) - fitting.occupancy.used(name)).take(offers.devices)
        np.fmin(shares, np.floor(left / np.maximum(amounts, 1)), out=shares, where=amounts > 0)
    count = supply.alternative.count
    return np.floor(
        offers.by_node(np.where(supply.usable, shares, 0)) / (1 if count == ALL else count)
    )
