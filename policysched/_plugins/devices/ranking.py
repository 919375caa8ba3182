"""Ranks the devices that a pod could be given, and values each node by its best choice."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from policysched._model import ALL, NO_ROWS, Floats, Mask, Offers, Rows, place_in_group
from policysched._plugins.devices.demands import Supply
from policysched._plugins.devices.fitting import Fitting, fitting_of
from policysched._plugins.protocols import Attempt, DeviceScore, Offered


class _Ranked(NamedTuple):
    offered: Offered
    keys: list[Floats]  # by offer, the weightiest first; higher is better
    values: dict[DeviceScore, Floats]


class Chosen(NamedTuple):
    """The offers that each node would use for one alternative, with the rules' values."""

    offered: Offered
    rows: Rows  # of `offered`
    values: dict[DeviceScore, Floats]


def node_values(attempt: Attempt, rule: DeviceScore, among: Mask) -> Floats | None:
    """The mean over the devices that each node would give. NaN where it would give none."""
    if not (chosen := best_choices(attempt, among)):
        return None
    sums, counts = np.zeros(attempt.nodes.size), np.zeros(attempt.nodes.size)
    for offered, rows, values in chosen:
        nodes = offered.nodes.take(rows)
        sums += np.bincount(nodes, values[rule].take(rows), len(sums))
        counts += np.bincount(nodes, minlength=len(sums))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def best_choices(attempt: Attempt, among: Mask) -> list[Chosen]:
    """Constraints between requests are left aside here. The final choice keeps to them."""

    def compute() -> Iterator[Chosen]:
        fitting = fitting_of(attempt)
        if not isinstance(fitting, Fitting):
            return
        for supply, nodes in _first_alternatives(fitting, among):
            offered, keys, values = _ranked(fitting, supply, nodes)
            if len(offered.rows):
                yield Chosen(offered, _best(offered.nodes, keys, supply.alternative.count), values)

    return attempt.once((best_choices, among.tobytes()), lambda: list(compute()))


def alternative_ranks(attempt: Attempt) -> Floats | None:
    """Higher on the nodes that have the earlier of a request's `firstAvailable` alternatives."""
    fitting = fitting_of(attempt)
    if not isinstance(fitting, Fitting) or all(len(e.supplies) == 1 for e in fitting.demands()):
        return None
    ranks = np.zeros(attempt.nodes.size)
    for supply, nodes in _first_alternatives(fitting, attempt.nodes.present):
        ranks -= nodes * supply.request.alternatives.index(supply.alternative)
    return ranks


def packing_ranks(attempt: Attempt, among: Mask) -> Floats | None:
    """Higher on the nodes that would cut the pod's partitions from fuller cards."""
    fitting = fitting_of(attempt)
    if not isinstance(fitting, Fitting) or (cards := _cards(fitting)) is None:
        return None
    fullness, ranks = cards[0], np.zeros(attempt.nodes.size)
    is_split = np.zeros_like(among)
    for _, _, offers, usable in (e for demand in fitting.demands() for e in demand.supplies):
        is_split[offers.nodes[usable & (fullness.take(offers.devices) > 0)]] = True
    for offered, rows, _ in best_choices(attempt, among & is_split):
        own = fullness.take(offered.devices.take(rows))
        ranks += np.bincount(offered.nodes.take(rows), own, len(ranks))
    return np.round(ranks, 9) if ranks.any() else None


def merits_on(fitting: Fitting, row: int) -> dict[Offers, Floats]:
    """For `solve`. Without a rule to rank them, devices that are free now come first."""
    attempt, merits = fitting.attempt, {}
    here = np.arange(attempt.nodes.size) == row
    actual = (
        None
        if attempt.view.is_actual
        else attempt.cluster.devices.occupancy(NO_ROWS, NO_ROWS, NO_ROWS)
    )
    for supply in (each for demand in fitting.demands() for each in demand.supplies):
        offered, keys, _ = _ranked(fitting, supply, here)
        if actual is not None:
            is_yet_to_free = (actual.in_use & ~fitting.occupancy.in_use).take(offered.devices)
            keys.insert(0, np.where(is_yet_to_free, 0.0, 1.0))
        if keys:
            ranks = merits[supply.offers] = np.zeros(len(supply.usable))
            ranks[offered.rows[np.lexsort([-each for each in reversed(keys)])]] = range(
                len(keys[0])
            )
    return merits


def _first_alternatives(fitting: Fitting, among: Mask) -> Iterator[tuple[Supply, Mask]]:
    for demand in fitting.demands():
        unserved = among if demand.only_on is None else among & demand.only_on
        for supply in demand.supplies:
            served = unserved & fitting.has_enough(supply) if demand.supplies[1:] else unserved
            yield supply, served
            unserved = unserved & ~served


def _ranked(fitting: Fitting, supply: Supply, nodes: Mask) -> _Ranked:
    """As nodes are ranked: by each `prefer`, the sum of the scaled scores, and the fuller card."""
    attempt = fitting.attempt
    rules, offers = attempt.device_rules, supply.offers
    offered = Offered.of(supply.alternative, offers, supply.usable & nodes.take(offers.nodes))
    if not len(offered.rows):
        return _Ranked(offered, [], {})
    values = {
        each: each.device_values(attempt, offered) for each in (*rules.prefers, *rules.scores)
    }
    keys = [np.where(np.isnan(values[each]), -np.inf, values[each]) for each in rules.prefers]
    if rules.scores:
        total = np.zeros(len(offered.rows))
        for each in rules.scores:
            points = values[each]
            if not each.is_raw and len(rules.scores) > 1:
                # Over every free device, so that the choice on a node is the same whoever asks.
                everywhere = each.device_values(
                    attempt, Offered.of(supply.alternative, offers, supply.usable)
                )
                low, high = np.fmin.reduce(everywhere), np.fmax.reduce(everywhere)
                points = (points - low) * (100 / (high - low) if low < high else 0)
            lowest = -np.inf if len(rules.scores) == 1 and not each.is_raw else 0
            total += np.where(np.isnan(points), lowest, points * each.weight)
        keys.append(np.round(total, 9))
    if not offers.wanted.is_admin and (cards := _cards(fitting)):
        fullness, card = cards[0].take(offered.devices), cards[1].take(offered.devices)
        # Among equal cards, one is used up before the next, however the slice lists them.
        _, first, inverse = np.unique(card, return_index=True, return_inverse=True)
        keys += fullness, -first.take(inverse).astype(np.float64)
    return _Ranked(offered, keys, values)


def _cards(fitting: Fitting) -> tuple[Floats, Rows] | None:
    """By device: how much of a partition's card is in use, and a number for that card.

    None if the pod is offered no partition. Any other device is an unused card of its own.
    """
    inventory = fitting.attempt.cluster.devices.inventory
    totals = inventory.counters().totals

    def compute() -> tuple[Floats, Rows] | None:
        sets, cards = inventory.cards()
        supplies = (each for demand in fitting.demands(()) for each in demand.supplies)
        if not any((cards.take(each.offers.devices) >= 0).any() for each in supplies):
            return None
        used = (totals - fitting.occupancy.counters_left) / np.maximum(totals, 1)
        of_card = np.round(np.bincount(sets, used) / np.bincount(sets), 9)
        return np.append(of_card, 0).take(np.maximum(cards, -1)), cards

    return fitting.attempt.once((_cards, fitting), compute) if len(totals) else None


def _best(nodes: Rows, keys: list[Floats], count: int) -> Rows:
    if count == ALL:
        return np.arange(len(nodes))
    if count > 1:
        order = np.lexsort([*(-each for each in reversed(keys)), nodes])
        return order[place_in_group(nodes[order]) < count]
    rows = np.arange(len(nodes))
    for key in keys:
        is_first = np.diff(nodes[rows], prepend=-1) > 0
        tops = np.maximum.reduceat(key[rows], np.flatnonzero(is_first))
        rows = rows[key[rows] == tops[np.cumsum(is_first) - 1]]
    return rows[np.diff(nodes[rows], prepend=-1) > 0]
