"""What room a job that failed is waiting for."""

from dataclasses import dataclass

from policysched._model import Amounts, Mask


@dataclass(frozen=True, slots=True, eq=False)
class Demand:
    """Room for `count` pods of one size on some nodes, counting what the job may evict.

    Freed room wakes a job only if it is on one of the nodes of one of the job's demands, and that
    demand is then met. So each placement of the job must meet at least one of its demands.
    """

    requests: Amounts
    nodes: Mask
    count: int = 1
    topology_key: str = ""  # if set, the room must be within one domain of this label
