"""A queue gets a shared claim back only once all of its pods have gone.

One of them, the *payer*, counts the claim, and the others are its *guests*. They go with it.
"""

from collections.abc import Sequence

import numpy as np

from policysched._model import AssignedPod, Cluster, Floats, Rows


class Guests:
    """A pair of rows for each guest of each payer. Pods that are terminating are left out."""

    def __init__(self, cluster: Cluster) -> None:
        self._pods = cluster.pods
        pairs = np.array(list(cluster.devices.guests()), np.intp).reshape(-1, 2)
        self.payers, self.rows = pairs.T

    def __bool__(self) -> bool:
        return bool(len(self.rows))

    def of(self, payers: Rows) -> Rows:
        return np.unique(self.rows[np.isin(self.payers, payers)])

    def along_with(self, victims: Rows, column: Floats) -> Floats:
        """For each victim, the sum over its guests that are not among the victims themselves."""
        further = ~np.isin(self.rows, victims)
        sums = np.bincount(self.payers[further], column[self.rows[further]], len(column))
        return sums.take(victims).astype(np.float64)

    def among(self, victims: Sequence[AssignedPod]) -> tuple[set[str], set[str]] | None:
        """The UIDs of the guests that go with their payer, and of those that go without.

        None if a payer would leave a guest behind, which would only inherit the claim.
        """
        going, along, alone = {each.pod.uid for each in victims}, set[str](), set[str]()
        for rows in zip(self.payers.tolist(), self.rows.tolist(), strict=True):
            payer, guest = (self._pods.assigned(row).pod.uid for row in rows)
            if guest in going:
                (along if payer in going else alone).add(guest)
            elif payer in going:
                return None
        return along, alone - along
