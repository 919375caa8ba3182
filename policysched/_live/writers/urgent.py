"""Lets conditions and events give way to a burst of decisions or binds.

Only progress counts as a burst, so calls that hang hold nothing back.
"""

import asyncio
from contextlib import suppress


class UrgentWork:
    def __init__(self, quiet_seconds: float = 0.1) -> None:
        self._quiet_seconds = quiet_seconds
        self._has_progressed = False
        self._idle = asyncio.Event()
        self._idle.set()

    def note_progress(self) -> None:
        self._has_progressed = True
        if self._idle.is_set():
            self._idle.clear()
            self._check()

    async def until_idle(self, deadline: float) -> None:
        """Returns at the deadline, in the event loop's time, at the latest."""
        if not self._idle.is_set() and asyncio.get_running_loop().time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._idle.wait()

    def _check(self) -> None:
        if self._has_progressed:
            self._has_progressed = False
            asyncio.get_running_loop().call_later(self._quiet_seconds, self._check)
        else:
            self._idle.set()
