"""The words for rules that are judged for each device."""

from collections.abc import Collection, Iterator

import numpy as np

from policysched._compiler import BY_OFFER, PolicyFilter, Scope
from policysched._explain.values import ValueDescriber
from policysched._language import Expr
from policysched._model import DeviceId, Mask
from policysched._plugins import Attempt, Fitting, Offered, best_choices, fitting_of, listed

_MOST_CAUSES = 4


def refused_devices(
    rule: PolicyFilter,
    describer: ValueDescriber,
    attempt: Attempt,
    row: int,
    only: Collection[DeviceId] | None = None,
) -> str:
    """Which of a node's free devices the filter refuses, and why. Empty if it refuses none."""
    inventory = attempt.cluster.devices.inventory
    causes: dict[str, dict[str, None]] = {}
    for offered in _free_on(attempt, row) if rule.plugin.filters_devices else ():
        scope = Scope(attempt, offered=offered)
        for at, device in enumerate(map(inventory.device, offered.devices.tolist())):
            if (only is None or device.id in only) and not describer.holds(
                rule.rule.expr, scope, at
            ):
                cause = describer.why_not(rule.rule.expr, scope, at)
                causes.setdefault(cause, {})[device.id.name] = None
    parts = [f"{listed(list(names))}: {cause}" for cause, names in causes.items()]
    return "; ".join(parts[:_MOST_CAUSES] + ["and more"] * (len(parts) > _MOST_CAUSES))


def value_on(describer: ValueDescriber, expr: Expr, attempt: Attempt, among: Mask, row: int) -> str:
    """That of a `prefer` or a `score`. If it reads the device, for those that rank best there."""
    chosen = best_choices(attempt, among) if expr.reads & BY_OFFER else ()
    values = {
        describer.show(expr, Scope(attempt, offered=offered), at): None
        for offered, rows, _ in chosen
        for at in rows[offered.nodes.take(rows) == row].tolist()
    }
    return listed(list(values)) or describer.show(expr, Scope(attempt, among), row)


def _free_on(attempt: Attempt, row: int) -> Iterator[Offered]:
    fitting = fitting_of(attempt)
    for demand in fitting.demands(()) if isinstance(fitting, Fitting) else ():
        if demand.only_on is None or demand.only_on[row]:
            for _, alternative, offers, usable in demand.supplies:
                if np.any(here := usable & (offers.nodes == row)):
                    yield Offered.of(alternative, offers, here)
