"""Tells the writes that can wait when nothing more urgent is going on."""

import asyncio
from contextlib import suppress


class Lull:
    def __init__(self) -> None:
        self._holds = 0
        self._quiet = asyncio.Event()
        self._quiet.set()

    def hold(self) -> None:
        self._holds += 1
        self._quiet.clear()

    def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._quiet.set()

    async def wait(self, deadline: float) -> None:
        """Returns in a lull, or at the deadline (in the event loop's time) at the latest."""
        if self._holds and asyncio.get_running_loop().time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while self._holds:
                        await self._quiet.wait()
