"""What one attempt concludes. The engine then makes it so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from policysched._engine.decisions import Reason
from policysched._engine.placement.placer import Assignment
from policysched._engine.queue.unschedulable import Watch


@dataclass(slots=True)
class Failure:
    reason: Reason
    message: str
    rules: tuple[str, ...] = ()
    watches: Sequence[Watch] = ()
    retry_at: float = math.inf
    nominated: Sequence[Assignment] = ()
    victims: Sequence[str] = ()
    held: Sequence[Assignment] = ()


Outcome = list[Assignment] | Failure
