"""Counts the decisions and binds in progress, so that conditions and events can give way."""

import asyncio
from contextlib import suppress


class UrgentWork:
    def __init__(self) -> None:
        self._count = 0
        self._idle = asyncio.Event()

    def begin(self) -> None:
        self._count += 1
        self._idle.clear()

    def end(self) -> None:
        self._count -= 1
        if not self._count:
            self._idle.set()

    async def until_idle(self, deadline: float) -> None:
        """Returns at the deadline, in the event loop's time, at the latest."""
        if self._count and asyncio.get_running_loop().time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while self._count:
                        await self._idle.wait()
