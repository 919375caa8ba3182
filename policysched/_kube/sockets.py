"""Connections to the API server, which notice a dead peer and fall silent with their permit."""

import socket
from typing import Any

import aiohttp

from policysched._kube.permit import Permit

_KEEPALIVE = (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3))


class _FencedSocket(socket.socket):
    """A process may be frozen between admitting a write and sending it, so look once more."""

    permit: Permit

    def send(self, *arguments: Any) -> int:
        self._check()
        return super().send(*arguments)

    def sendmsg(self, *arguments: Any) -> int:
        self._check()
        return super().sendmsg(*arguments)

    def _check(self) -> None:
        if self.permit.has_lapsed:
            raise ConnectionAbortedError("our Lease has run out")


def open_socket(permit: Permit, address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    connection = _FencedSocket(family, kind, protocol)
    connection.permit = permit
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE:
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
