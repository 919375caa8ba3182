"""From the model's units to those that expressions compute in."""

from typing import NamedTuple

from policysched.compiler._scope import MILLI
from policysched.language._checked import Constant, Field
from policysched.model._resources import GPU_RESOURCES


class Resource(NamedTuple):
    names: tuple[str, ...]  # their amounts are added up
    factor: float


def resource_of(field: Field) -> Resource:
    assert isinstance(field.key, Constant)
    name = str(field.key.value)
    # The model already counts CPU in thousandths.
    factor = 1.0 if name == "cpu" else MILLI
    return Resource(GPU_RESOURCES if name == "gpu" else (name,), factor)


def milliseconds(seconds: float) -> float:
    return float(round(seconds * MILLI))
