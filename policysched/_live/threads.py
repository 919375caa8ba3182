"""Work that must go on while the scheduler's own loop is busy with a long step."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress


async def run_on_own_thread(name: str, work: Callable[[], Coroutine[None, None, None]]) -> None:
    """Awaits `work` on a thread and a loop of its own. Cancelling this cancels it."""
    started: Future[asyncio.Task[None]] = Future()
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()

    async def start() -> None:
        task = asyncio.create_task(work())
        started.set_result(task)
        with suppress(asyncio.CancelledError):
            await task

    def run() -> None:
        try:
            ended.set_result(asyncio.run(start()))
        except Exception as error:
            ended.set_exception(error)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    task = started.result()
    try:
        await asyncio.wrap_future(ended)
    finally:
        with suppress(RuntimeError):  # its loop has closed already
            task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join(timeout=2.0)
