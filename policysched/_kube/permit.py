"""Whether this process may write to the cluster. Every write of a client passes through it."""

import asyncio
import math
import time

# Unlike `time.monotonic`, these go on while the machine is suspended, as a rival's clock does.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_EVENTS = "/apis/events.k8s.io/"


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


class Permit:
    """Withheld, then granted, then given up or lapsed. There is no way back."""

    def __init__(self, *, granted: bool = True, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self.deadline = math.inf  # in `uptime`; the election's thread moves it
        self._granted = asyncio.Event()
        self._is_given_up = False
        if granted:
            self.grant()

    @property
    def has_lapsed(self) -> bool:
        return uptime() >= self.deadline

    @property
    def is_held(self) -> bool:
        return self._granted.is_set() and not (self._is_given_up or self.has_lapsed)

    def grant(self) -> None:
        self._granted.set()

    def give_up(self) -> None:
        """Events may still be written: they tell of the past, and no successor will."""
        self._is_given_up = True

    async def admit(self, path: str) -> None:
        """Returns when the write may go, which for a former leader is never."""
        await self._granted.wait()
        if self.has_lapsed or (self._is_given_up and not path.startswith(_EVENTS)):
            await asyncio.Future()
