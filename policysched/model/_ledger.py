"""One resource's account on every node."""

import numpy as np

from policysched.model._columns import grown


class Ledger:
    """Python integers hold the truth, so no sum overflows or drifts; the columns follow them."""

    __slots__ = (
        "_allocatable",
        "_requested",
        "allocatable",
        "free",
        "requested",
        "total_allocatable",
        "total_requested",
    )

    def __init__(self, size: int) -> None:
        self._allocatable = [0] * size
        self._requested = [0] * size
        self.allocatable = np.zeros(size)
        self.requested = np.zeros(size)
        self.free = np.zeros(size, np.int64)  # exact, and never below 0
        self.total_allocatable = 0
        self.total_requested = 0

    @property
    def unused(self) -> bool:
        return not (self.total_allocatable or self.total_requested)

    def resize(self, size: int) -> None:
        added = [0] * (size - len(self._allocatable))
        self._allocatable += added
        self._requested += added
        self.allocatable = grown(self.allocatable, size)
        self.requested = grown(self.requested, size)
        self.free = grown(self.free, size)

    def offer(self, row: int, amount: int) -> None:
        self.total_allocatable += amount - self._allocatable[row]
        self._allocatable[row] = self.allocatable[row] = amount
        self.free[row] = max(amount - self._requested[row], 0)

    def charge(self, row: int, amount: int) -> None:
        self.total_requested += amount
        requested = self._requested[row] = self._requested[row] + amount
        self.requested[row] = requested
        self.free[row] = max(self._allocatable[row] - requested, 0)
