"""How far a pod is with its work, and how much of that outlasts an interruption."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_ROUNDING = 1e-6  # seconds; a checkpoint that is due at the very moment of a fault is saved


class Recovery(NamedTuple):
    checkpoint: float = 0.0  # the seconds of work between two saves; 0 is never
    restart: float = 0.0  # the seconds that each start after the first costs


@dataclass(slots=True)
class Work:
    """In seconds. A pod that has a node is not always at work: its gang may lack a member."""

    total: float
    recovery: Recovery
    done: float = 0.0  # as of `since`
    since: float | None = None  # when it gets to work, which a restart puts off; None if halted
    has_begun: bool = False

    def resume(self, now: float) -> float:
        """Returns when it will end."""
        self.since = now + self.recovery.restart * self.has_begun
        self.has_begun = True
        return self.since + (self.total - self.done)

    def halt(self, now: float) -> float:
        """Goes back to the last checkpoint. Returns how much was saved since it resumed."""
        if self.since is None:
            return 0.0
        before, every = self.done, self.recovery.checkpoint
        reached = before + max(now - self.since, 0) + _ROUNDING
        self.done = reached - math.fmod(reached, every) if every else 0.0
        self.since = None
        return max(self.done - before, 0)
