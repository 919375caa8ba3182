"""Whether this process may write to the cluster. Every write of a client passes through it."""

import asyncio
import math
import socket
import time
from typing import Any

import aiohttp

# Unlike `time.monotonic`, it counts the time that the machine is suspended: a Lease expires anyway.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_EVENTS = "/apis/events.k8s.io/"
_KEEPALIVE = (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3))


def uptime() -> float:
    return time.clock_gettime(_CLOCK)


class WritePermit:
    """Granted when this instance becomes the leader. Once given up or lapsed, it never returns."""

    def __init__(self, *, granted: bool = True, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self.deadline = math.inf  # in `uptime()` seconds; each renewal of the Lease extends it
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
        """Stops every write but events, which the next leader would not know to write."""
        self._is_given_up = True

    async def admit(self, path: str) -> None:
        """Returns when the write may go, which for a former leader is never."""
        await self._granted.wait()
        if self.has_lapsed or (self._is_given_up and not path.startswith(_EVENTS)):
            await asyncio.Future()


class _FencedSocket(socket.socket):
    """Checks the permit again, as the process may freeze between admitting and sending a write.

    This needs asyncio's own event loop. uvloop writes to the descriptor without calling `send`.
    """

    permit: WritePermit

    def send(self, *arguments: Any) -> int:
        self._check()
        return super().send(*arguments)

    def sendmsg(self, *arguments: Any) -> int:
        self._check()
        return super().sendmsg(*arguments)

    def _check(self) -> None:
        if self.permit.has_lapsed:
            raise ConnectionAbortedError("our Lease has run out")


def open_socket(permit: WritePermit, address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    connection = _FencedSocket(family, kind, protocol)
    connection.permit = permit
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE:
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
