"""What it means for a pod that one of its selectors fails on some devices."""

from collections.abc import Iterator

import numpy as np

from policysched._model import ALL, Mask, Offers, Rows
from policysched._plugins.devices.demands import DeviceDemand, Supply
from policysched._plugins.devices.fitting import Fitting, fitting_of
from policysched._plugins.protocols import Attempt, Verdict


def selector_failures(fitting: Fitting) -> Iterator[Verdict]:
    """As in kube-scheduler, a failure stops the pod if first fit comes to that device.

    That is judged as if all devices were free, so that it does not come and go with other pods.
    A device further on is passed over, and named on the nodes that have no other left.
    """
    for demand in fitting.demands(()):
        if not any(each.offers.doubtful for each in demand.supplies):
            continue
        unserved = _eligible(fitting.attempt, demand)
        for supply in demand.supplies:
            offers, fails = supply.offers.doubtful or (supply.offers, np.zeros_like(supply.usable))
            allowed, count = _allowed(fitting.attempt, supply, offers), supply.alternative.count
            suits = allowed & ~fails
            fails = fails & unserved.take(offers.nodes)
            if count == ALL:
                is_met = fails
            else:
                fails &= allowed
                before: Rows = np.cumsum(suits) - suits
                is_met = fails & (before - before.take(offers.starts.take(offers.nodes)) < count)
            if is_met.any():
                yield Verdict(False, _message(fitting, demand, supply, offers.devices[is_met][0]))
            elif fails.any():
                message = _message(fitting, demand, supply, offers.devices[fails][0])
                yield Verdict(fitting.nodes(()) | (offers.by_node(fails) == 0), message, True)
            unserved &= offers.by_node(suits) < max(count, 1)


def is_stopped_by_a_selector(attempt: Attempt) -> bool:
    fitting = fitting_of(attempt) if attempt.cluster.devices.catalogue.has_seen_failure else None
    found = selector_failures(fitting) if isinstance(fitting, Fitting) else ()
    return any(each.passes is False for each in found)


def _eligible(attempt: Attempt, demand: DeviceDemand) -> Mask:
    """The nodes that the pod could use if they were empty."""
    eligible = attempt.nodes.present & (True if demand.only_on is None else demand.only_on)
    for rule in attempt.device_rules.node_filters:
        for verdict in rule.verdicts(attempt):
            eligible &= verdict.passes
    return eligible


def _allowed(attempt: Attempt, supply: Supply, offers: Offers) -> Mask:
    allowed = offers.is_tolerated.copy()
    for rule in attempt.device_rules.filters:
        allowed &= rule.passing_devices(attempt, supply.request, supply.alternative, offers)
    return allowed


def _message(fitting: Fitting, demand: DeviceDemand, supply: Supply, row: int) -> str:
    catalogue = fitting.attempt.cluster.devices.catalogue
    claim = fitting.unallocated[demand.claim].key.partition("/")[2]
    selector, error = catalogue.inventory.failure(catalogue.selectors_of(supply.offers.wanted), row)
    place = f'resourceclaim "{claim}", request {supply.alternative.name}'
    return f"{place}: {selector}: on device {catalogue.inventory.device(row).id}: {error}"
