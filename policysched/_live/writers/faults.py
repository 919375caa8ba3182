"""Logs the engine's internal errors. One bug may hit every pod, so repeats are left out."""

import logging
import time
from collections.abc import Callable, Hashable
from traceback import walk_tb

from cachetools import TTLCache

from policysched._engine import Fault

log = logging.getLogger(__name__)


class FaultLog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._logged: TTLCache[Hashable, None] = TTLCache(maxsize=100, ttl=60.0, timer=clock)

    def report(self, fault: Fault) -> None:
        frames = walk_tb(fault.error.__traceback__)
        origin = type(fault.error), *((frame.f_code, line) for frame, line in frames)
        if origin not in self._logged:
            self._logged[origin] = None
            log.error("internal error for pod %s", fault.pod.full_name, exc_info=fault.error)
