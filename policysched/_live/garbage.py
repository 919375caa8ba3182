"""Keeps the garbage collector's pauses short, since it stops the loop as it scans."""

import asyncio
import gc
import sys

_SECONDS_BETWEEN_COLLECTIONS = 1.0
_NEVER = 2**30


async def collect_in_small_steps() -> None:
    """For when the first lists have come. What they brought is never scanned.

    Python collects only once objects have grown in number. Where each replaces another, as a pod
    does with every update, the unscanned ones would pile up for one long pause.
    """
    gc.freeze()
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    blocks = sys.getallocatedblocks()
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_COLLECTIONS)
        gc.collect(1)
        if sys.getallocatedblocks() > 2 * blocks:
            gc.collect()
            blocks = sys.getallocatedblocks()
