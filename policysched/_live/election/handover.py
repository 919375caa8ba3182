"""How a new leader comes to know every bind of the old one before it decides.

A watch delivers the changes to pods in order. So a leader that leaves in good order waits until
its own watch has shown it all its binds, and names the newest version that it has seen; a
successor whose watch has reached that version has seen them too. In every other case the successor
lists the pods again. Listing only the unbound ones would miss a pod that was both created and
bound while its watch lagged.
"""

import asyncio
import logging
from collections.abc import Callable

from policysched._kube import Reflector
from policysched._live.scheduler import Scheduler

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.0
_LOOKS = 50


async def version_to_hand_over(scheduler: Scheduler) -> str | None:
    """For a leader that had caught up, and whose binds are all settled."""
    if not await _soon(lambda: not scheduler.has_unseen_binds()):
        return None
    versions = [pod.version for pod in scheduler.engine.pods()]
    return max(versions, key=int, default="0") if all(map(str.isdecimal, versions)) else None


async def catch_up(pods: Reflector, handed_over: str | None) -> None:
    """On return the pods are up to date, or being listed, which itself pauses the scheduler."""
    if handed_over is None or not await _soon(lambda: pods.has_reached(handed_over)):
        log.info("listing the pods again, to see every bind of the last leader")
        await pods.list_again()


async def _soon(condition: Callable[[], bool]) -> bool:
    for _ in range(_LOOKS):
        if condition():
            return True
        await asyncio.sleep(_PATIENCE_SECONDS / _LOOKS)
    return condition()
