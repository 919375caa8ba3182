"""What Linux knows of a process."""

import ctypes
import re
import time
from pathlib import Path

from tests.support.api import wait_for

_IDLE_SHARE = 0.1  # of one core


def cpu_seconds(pid):
    """From the process's own clock, since /proc counts only in steps of 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def is_idle(process, seconds):
    before = cpu_seconds(process.pid)
    time.sleep(seconds)
    return cpu_seconds(process.pid) - before < seconds * _IDLE_SHARE


def wait_until_idle(process):
    wait_for(lambda: is_idle(process, 0.5), "the start-up work to end", 120)


def memory_mib(pid="self", *, peak=False):
    """The resident size."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)[1]) / 1024
