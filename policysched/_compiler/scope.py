"""What a compiled expression is given, and what it gives back.

A value is a scalar where it is the same for every row, and otherwise a column: over the nodes, or
inside a `count` or `sum` over the pods. Columns are shared, so they are never modified.

    type                      scalar           column    missing
    bool                      bool             Mask      never
    number, bytes, duration   float            Floats    NaN
    string, version           str, int tuple   Coded     None
"""

from collections.abc import Callable, Hashable, Iterable
from math import nan
from typing import Any, NamedTuple

from policysched._language import NUMERIC, Constant, Field, Type
from policysched._model import GPU_UNITS, Mask, Move, View, decode_pod
from policysched._plugins import Attempt, Offered

Value = Any  # the checker has settled each type, so the compiled form does not ask again

# Amounts are held in thousandths, which makes `300m` and `0.1Gi` whole, and their sums exact.
MILLI = 1000.0

_NO_POD = decode_pod(b'{"metadata": {}}')


class Preemptor(NamedTuple):
    """What `protect` can read of the job that wants the room."""

    priority: int
    queue: str | None
    borrowing: bool
    entitled: bool = False
    moving: bool = False


class Scope:
    __slots__ = ("among", "attempt", "offered", "other", "preemptor")

    def __init__(
        self,
        attempt: Attempt,
        among: Mask | None = None,
        other: Move | None = None,
        offered: Offered | None = None,
        preemptor: Preemptor | None = None,
    ) -> None:
        self.preemptor = preemptor
        self.offered = offered  # what `device` stands for; with None, it is missing
        self.attempt = attempt
        self.among = among  # the feasible nodes, once they are known
        self.other = other  # the one pod that `p` stands for; None for all of them at once


def without_a_pod(view: View, now: float, preemptor: Preemptor | None = None) -> Scope:
    """For what is about no waiting pod."""
    return Scope(Attempt(_NO_POD, view, now), preemptor=preemptor)


Evaluate = Callable[[Scope], Value]


class Compiled(NamedTuple):
    evaluate: Evaluate
    # The largest subexpressions that read only the pod, its gang, its namespace and the clock.
    # Two pods for which these are equal get the same result, so they serve as a cache key.
    inputs: tuple[Evaluate, ...]


def missing(of: Type) -> Value:
    if of is Type.BOOL:
        return False
    return nan if of in NUMERIC else None


def is_missing(scalar: Value) -> bool:
    return scalar is None or bool(scalar != scalar)


def read_inputs(inputs: Iterable[Evaluate], scope: Scope) -> tuple[Hashable, ...]:
    """The values as a cache key. NaN becomes None, since NaN does not equal itself."""
    return tuple([value if (value := read(scope)) == value else None for read in inputs])


def without_local_changes(attempt: Attempt) -> Attempt:
    """The attempt without the pods that a what-if adds to or removes from single nodes."""
    view = attempt.view
    if view.is_actual or not (len(view.added) or len(view.removed)):
        return attempt
    return attempt.once(
        without_local_changes, lambda: attempt.seeing(View(view.cluster, hidden=view.hidden))
    )


class Resource(NamedTuple):
    parts: tuple[tuple[str, float], ...]  # names to add up, each with what gives thousandths
    factor: float  # the same for a queue's amounts


def resource_name(field: Field) -> str:
    """Empty for a field that takes no resource."""
    return str(field.key.value) if isinstance(field.key, Constant) else ""


def resource_of(field: Field) -> Resource:
    name = resource_name(field)
    # The model already counts CPU in thousandths.
    factor = 1.0 if name == "cpu" else MILLI
    units = GPU_UNITS if name == "gpu" else {name: 1}
    return Resource(tuple((each, factor / unit) for each, unit in units.items()), factor)
