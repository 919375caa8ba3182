"""What one attempt concludes. The engine then makes it so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from policysched.engine._decisions import Reason
from policysched.engine._parking import Watch
from policysched.engine._placer import Seat


@dataclass(slots=True)
class Failure:
    reason: Reason
    message: str
    rules: tuple[str, ...] = ()
    watches: Sequence[Watch] = ()
    retry_at: float = math.inf
    nominated: Sequence[Seat] = ()
    victims: Sequence[str] = ()
    held: Sequence[Seat] = ()


Outcome = list[Seat] | Failure
