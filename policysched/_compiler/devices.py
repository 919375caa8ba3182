"""`device.*` and `placement.*`. With offers in the scope a column has a row for each of them."""

from collections.abc import Callable
from math import nan

import numpy as np

from policysched._compiler.scope import MILLI, Evaluate, Scope, Value, missing, resource_name
from policysched._compiler.strings import Vectorized
from policysched._language import Field, Reads, fields
from policysched._model import Coded, Device, Floats, Inventory
from policysched._plugins import Offered, stranded_by

BY_OFFER = Reads.DEVICE | Reads.PLACEMENT


def by_offer(evaluate: Evaluate) -> Evaluate:
    """For a part that reads the node but no device, within a rule that does."""

    def gather(scope: Scope) -> Value:
        value = evaluate(scope)
        if scope.offered is None:
            return value
        if type(value) is Coded:
            return value.at(scope.offered.nodes)
        return value.take(scope.offered.nodes) if isinstance(value, np.ndarray) else value

    return gather


def compile_device_field(field: Field, definition: fields.DeviceField, key: Evaluate) -> Evaluate:
    if field.path == "placement.stranded":
        return lambda scope: stranded_by(scope.attempt, scope.offered) * MILLI
    read, absent = _reader(field, definition, key), missing(field.type)
    return lambda scope: absent if scope.offered is None else read(scope, scope.offered)


def _reader(
    field: Field, definition: fields.DeviceField, key: Evaluate
) -> Callable[[Scope, Offered], Value]:
    if field.path == "device.class":
        return lambda _, offered: offered.alternative.wanted.device_class
    if definition.shape is fields.Shape.RESOURCES:
        # `storage` is short for `ephemeral-storage` only on a node.
        name, is_free = resource_name(field).removeprefix("ephemeral-"), field.path == "device.free"
        return lambda scope, offered: _amount(scope, name, is_free=is_free).take(offered.devices)
    look_up = Vectorized(definition.look_up, field.type)

    def read(scope: Scope, offered: Offered) -> Value:
        inventory = scope.attempt.cluster.devices.inventory
        column = inventory.coded(field.path, definition.get).at(offered.devices)
        return look_up(column, key(scope)) if field.key else column

    return read


def _amount(scope: Scope, name: str, *, is_free: bool) -> Floats:
    view, devices = scope.attempt.view, scope.attempt.cluster.devices
    occupancy = devices.occupancy(view.added, view.removed, view.hidden) if is_free else None
    amounts = np.full(devices.inventory.size, nan)
    for spelling, is_spelt_so in _spellings(devices.inventory, name):
        values = devices.inventory.capacity(spelling)
        if occupancy is not None:
            values = np.maximum(values - occupancy.used(spelling), 0) * ~occupancy.is_taken
        np.copyto(amounts, values, where=is_spelt_so)
    return amounts


def _spellings(inventory: Inventory, name: str) -> list[tuple[str, Value]]:
    """A driver may give a capacity its own domain, or none."""

    def spelling(device: Device) -> str | None:
        traits = device.traits
        return next(
            (e for e in (name, traits.other_spelling(name)) if e in traits.capacities), None
        )

    column = inventory.coded(("spelling", name), spelling)
    return [
        (each, column.codes == code) for code, each in enumerate(column.dictionary.values) if each
    ]
