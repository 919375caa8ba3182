"""What an attempt concludes. Making a plan changes nothing; `apply.py` carries it out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from policysched._engine.decisions import Reason
from policysched._engine.gangs.holds import HoldPlan
from policysched._engine.placement.placer import Assignment
from policysched._engine.queue.demand import Demand
from policysched._engine.queue.hints import Watch
from policysched._model import Pod


@dataclass(slots=True)
class Failure:
    reason: Reason
    message: str
    rules: tuple[str, ...] = ()  # those that refused some node
    watches: Sequence[Watch] = ()
    retry_at: float = math.inf
    nominated: Sequence[Assignment] = ()
    victims: Sequence[str] = ()
    hold: HoldPlan | None = None
    demands: Sequence[Demand] = ()  # if it lacks room; the watches cover everything else
    is_personal: bool = False  # it says nothing about other jobs of the same shape
    gave_up: bool = False  # the search ran out of work, so a placement may exist
    # The message for an equal gang, from its name and its members in the same order.
    message_for: Callable[[str, Sequence[Pod]], str] | None = None

    @property
    def held(self) -> Sequence[Assignment]:
        return self.hold.assignments if self.hold else ()


Plan = list[Assignment] | Failure
