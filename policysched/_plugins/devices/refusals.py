"""For `explain`: what refused each device of one node."""

from collections.abc import Iterator

import numpy as np

from policysched._model import ALL, MOST_DEVICES, Device, Wanted, consumption
from policysched._plugins.amounts import show_capacity
from policysched._plugins.devices.demands import Supply, applies
from policysched._plugins.devices.fitting import Fitting

_MOST_NAMES, _MOST_CAUSES = 3, 4


def why_no_devices(fitting: Fitting, row: int) -> Iterator[str]:
    nodes, found = fitting.attempt.nodes, []
    for needed in fitting.needs:
        selector = needed.given and needed.given.node_selector
        if needed.given and selector and not nodes.matching(selector)[row]:
            held = needed.given.results[0].device
            found.append(f"claim {needed.key} already has {held}, which this node cannot reach")
    for demand in fitting.demands(()):
        if applies(demand, row) and not any(fitting.has_enough(e)[row] for e in demand.supplies):
            found += [_shortage(fitting, each, row) for each in demand.supplies]
    if not found and fitting.unallocated and not fitting.gave_up[row]:
        named = (each.attribute for e in fitting.unallocated for each in e.spec.constraints)
        also = "".join(f" with the constraint on {each}" for each in dict.fromkeys(named))
        found.append(f"each request has enough free devices, but not all of them together{also}")
        found += _constraints_on_lists(fitting, row)
    yield from found


def listed(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def _constraints_on_lists(fitting: Fitting, row: int) -> list[str]:
    inventory = fitting.attempt.cluster.devices.inventory
    offers = [each.offers for demand in fitting.demands(()) for each in demand.supplies]
    offered = [inventory.device(e).traits for own in offers for e in own.devices[own.on(row)]]
    lists = {e for own in offered for name in own.lists for e in (name, own.other_spelling(name))}
    named = {each.attribute for e in fitting.unallocated for each in e.spec.constraints}
    return [f'the attribute "{e}" is a list, which is not supported' for e in sorted(named & lists)]


def _shortage(fitting: Fitting, supply: Supply, row: int) -> str:
    devices, (_, alternative, offers, usable) = fitting.attempt.cluster.devices, supply
    rows, reached = devices.inventory.until_changed(
        "reach", lambda: devices.catalogue.reach(devices.inventory.present())
    )
    causes: dict[str, list[str]] = {}
    free = set(offers.devices[usable & (offers.nodes == row)].tolist())
    for each in rows[reached == row].tolist():
        if each not in free and (cause := _cause(fitting, supply, each)):
            causes.setdefault(cause, []).append(devices.inventory.device(each).id.name)
    parts = [f"{listed(names)}: {cause}" for cause, names in causes.items()][:_MOST_CAUSES]
    name = fitting.attempt.nodes.names[row]
    unusable = devices.inventory.unusable.items()
    parts += [
        f"pool {p[1]} is left alone, as {why}" for p, (why, at) in unusable if at & {name, ""}
    ]
    if (alternative.count or len(offers.on(row))) > MOST_DEVICES:
        parts.insert(0, f"a claim may have at most {MOST_DEVICES} devices")
    needs = "all" if alternative.count == ALL else alternative.count
    lead = f"request {alternative.name} needs {needs} of class {alternative.wanted.device_class}"
    return f"{lead}, and {len(free)} would do" + (f" ({'; '.join(parts)})" if parts else "")


def _cause(fitting: Fitting, supply: Supply, row: int) -> str:
    """Empty for a device of another class."""
    catalogue, occupancy = fitting.attempt.cluster.devices.catalogue, fitting.occupancy
    inventory, wanted = catalogue.inventory, supply.alternative.wanted
    traits, only = inventory.device(row).traits, np.arange(inventory.size) == row
    selector, error = inventory.failure(catalogue.selectors_of(wanted), row)
    if selector:
        return f"{selector} fails: {error}"
    if not inventory.selected(catalogue.classes[wanted.device_class].selectors, only)[0].any():
        return ""
    for expression in wanted.selectors:
        if not inventory.selected([expression], only)[0].any():
            return f"refused by selector `{' '.join(expression.split())}`"
    if (taken := consumption(wanted, (traits.capacities, traits.is_shareable))) is None:
        return _lack(wanted, inventory.device(row))
    if inventory.device(row).takes_node_resources:
        return "it takes some of the node's own resources, which is not supported"
    for taint, tainted in catalogue.untolerated(wanted):
        if tainted[row]:
            return f"taint {taint.key}{f'={taint.value}' * bool(taint.value)} is not tolerated"
    for name, amount in (taken[0] or {}).items():
        if (left := traits.capacities[name].value - occupancy.used(name)[row]) < amount:
            free, needed = show_capacity(left, name), show_capacity(amount, name)
            return f"{free} of {name} is free, needs {needed}"
    return "its counters are used by other partitions" if occupancy.is_blocked[row] else "in use"


def _lack(wanted: Wanted, device: Device) -> str:
    """Why it could not serve the request even if it were free."""
    capacities = device.traits.capacities
    for name, amount in wanted.capacity.items():
        if (capacity := capacities.get(name)) is None:
            return f'has no capacity "{name}"' + f", only {listed([*capacities])}" * bool(
                capacities
            )
        needed = show_capacity(amount, name)
        if amount > capacity.value:
            return f"has {show_capacity(capacity.value, name)} of {name}, needs {needed}"
        taken = capacity.consumed_by(amount) if device.traits.is_shareable else amount
        if taken is None or taken > capacity.value:
            return f"its requestPolicy allows no share as large as {needed} of {name}"
    return "its requestPolicy allows no such share"
