"""How much one attempt may search. It is counted in work, so every run stops at the same place.

The unit is `Placer.work`: one pass of the filters over the nodes. Whatever else is costly adds its
equivalent. The budget is consulted only after something has failed, so a placement that takes no
backtracking is always found.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from policysched._engine.planning.placement.placer import Placer

_PASSES = 300
_PASSES_A_MEMBER = 12
_WISHES = 4  # searches that may use up their part of what there is for wishes
_NODE_VISITS = 400_000  # buys further passes, which on a small cluster are many
_OVERHEAD_IN_NODES = 20
_PODS_A_PASS = 4000


class Budget:
    def __init__(self, placer: Placer, members: int, *, is_final: bool = False) -> None:
        self._placer = placer
        self._size = (
            _PASSES
            + _PASSES_A_MEMBER * members
            + _NODE_VISITS // (placer.cluster.nodes.count + _OVERHEAD_IN_NODES)
        )
        self._end = placer.work + self._size
        self._for_wishes = _PASSES + _PASSES_A_MEMBER * members
        self._for_a_wish = self._for_wishes // _WISHES
        self.ran_out = False  # whether some search was cut short
        self._is_final = is_final  # if so, nothing extends it

    @property
    def is_half_left(self) -> bool:
        return self._end - self._placer.work > self._size // 2

    def allows_more(self, work: int = 0) -> bool:
        if self._placer.work + work < self._end:
            return True
        self.ran_out = True
        return False

    def extend(self, work: int) -> None:
        self._end += 0 if self._is_final else work

    @property
    def allows_a_wish(self) -> bool:
        return self._for_wishes > 0

    @contextmanager
    def for_a_wish(self) -> Iterator[None]:
        """A search for what is only preferred has little, and takes nothing from the others."""
        start, end, ran_out = self._placer.work, self._end, self.ran_out
        self._end = start + self._for_a_wish
        try:
            yield
        finally:
            spent = self._placer.work - start
            self._end, self.ran_out = end + spent, ran_out
            self._for_wishes -= spent


def charge_for_pods(placer: Placer, count: int) -> None:
    """For a sum over this many pods, such as a view that leaves them out must make."""
    placer.work += count // _PODS_A_PASS
