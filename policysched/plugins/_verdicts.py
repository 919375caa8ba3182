"""Running filters."""

from collections.abc import Iterable

from policysched.model._columns import Mask
from policysched.plugins._attempt import Attempt
from policysched.plugins._protocols import Filter


def passing(attempt: Attempt, filters: Iterable[Filter], among: Mask | None = None) -> Mask:
    mask = (attempt.nodes.present if among is None else among).copy()
    for each in filters:
        for verdict in each.verdicts(attempt):
            if verdict.passes is not True:
                mask &= verdict.passes
    return mask
