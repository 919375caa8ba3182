"""The members of a gang that have no node yet, and what a filter can say of them together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policysched._model import Coded, Floats, Mask, Pod, Tally


@dataclass(frozen=True, slots=True, eq=False)
class Unplaced:
    """Some interchangeable members."""

    pod: Pod
    count: int
    slots: Floats  # an upper bound on how many of them each node takes
    plugins: Collection[object]  # the filters that they must pass


class Limit(NamedTuple):
    """No more than `most` of these members can be placed."""

    members: Sequence[Unplaced]
    most: Floats | float  # where it is by node: given that one of them goes to that node


class Need(NamedTuple):
    """Every placement has at least `fewest` of these members on these nodes."""

    members: Sequence[Unplaced]
    nodes: Mask
    fewest: int
    topology_key: str = ""  # if set, they are in one domain of this label


def head_count(members: Sequence[Unplaced]) -> int:
    return sum(each.count for each in members)


def slots_by_domain(
    members: Sequence[Unplaced], column: Coded, nodes: Mask | bool = True
) -> Floats:
    """By the code of a label's value. Entry 0 is for the nodes without the label."""
    total = np.zeros(len(column.dictionary))
    for each in members:
        total += np.minimum(Tally(each.slots * nodes, None).by_domain(column), each.count)
    return total
