"""What an attempt concludes. Making a plan changes nothing; `apply.py` carries it out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from policysched._engine.decisions import Cause, Reason
from policysched._engine.dependencies import Demand
from policysched._engine.phrases import Phrase, reworded
from policysched._engine.planning.holds.holding import HoldPlan
from policysched._engine.planning.placement.placer import Assignment
from policysched._engine.state.pending import PendingPod
from policysched._engine.waiting.hints import Watch
from policysched._model import EMPTY, AssignedPod, Pod


@dataclass(slots=True)
class Failure:
    reason: Reason
    message: str
    rules: tuple[str, ...] = ()  # those that refused some node
    watches: Sequence[Watch] = ()
    retry_at: float = math.inf
    nominated: Sequence[Assignment] = ()
    victims: Sequence[str] = ()
    is_for_limit: bool = False  # the victims of its own queue go to keep that within its limit
    hold: HoldPlan | None = None
    demands: Sequence[Demand] = ()  # if it lacks room; the watches cover everything else
    is_personal: bool = False  # it says nothing about other jobs of the same shape
    gave_up: bool = False  # the search ran out of work, so a placement may exist
    # The message for an equal gang, from its name and its members in the same order.
    message_for: Callable[[str, Sequence[Pod]], str] | None = None
    phrases: Mapping[str, Phrase] = EMPTY  # by their text in the message
    subject: int = 0  # the position of the member that they are about

    @property
    def held(self) -> Sequence[Assignment]:
        return self.hold.assignments if self.hold else ()

    def cause_for(self, victim: AssignedPod) -> Cause:
        preemptor = self.nominated[0][0]
        if victim.pod.uid in preemptor.overrunners:
            return Cause.OVERRUN
        if victim.standing.queue == preemptor.standing.queue:
            return Cause.LIMIT if self.is_for_limit else Cause.PRIORITY
        reclaims = preemptor.precedence.entitled and victim.standing.borrowing
        return Cause.RECLAIM if reclaims else Cause.PRIORITY

    def message_to(self, name: str, members: Sequence[PendingPod], now: float) -> str:
        """For any job of the same shape."""
        message = self.message
        if self.message_for:
            message = self.message_for(name, [each.pod for each in members])
        if not self.phrases:
            return message
        reader = replace(members[self.subject], now=now)
        return reworded(message, self.phrases, lambda text: self.phrases[text].to(reader))

    def append(self, text: str) -> None:
        self.message += text
        if (wording := self.message_for) is not None:
            self.message_for = lambda name, pods: wording(name, pods) + text


Plan = list[Assignment] | Failure
