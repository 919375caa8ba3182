"""The socket that the endpoints are served on, and its certificate."""

import logging
import os
import socket
import ssl
from pathlib import Path

from policysched._files import InputError
from policysched._live.options import Listen

log = logging.getLogger(__name__)


def open_listener(listen: Listen) -> socket.socket:
    """An empty host is every address of both families."""
    both = not listen.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in listen.host else socket.AF_INET
    try:
        return socket.create_server((listen.host, listen.port), family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(
            f"cannot listen on {listen}: {cause.lower()}; choose another address with --listen"
        ) from None


class Certificate:
    """A TLS certificate that is read again at the first handshake after its files change."""

    def __init__(self, certificate_file: str, key_file: str) -> None:
        self._files = (certificate_file, key_file)
        try:
            self._material = self._read()
            self.context = self._current = self._load()
        except (OSError, ValueError) as error:
            raise InputError(self._problem(error)) from None
        self._last_problem = ""
        self.context.sni_callback = self._on_handshake

    def _read(self) -> list[bytes]:
        return [Path(file).read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")  # never prompt
        return context

    def _problem(self, error: Exception) -> str:
        if isinstance(error, OSError) and error.filename:
            return f"cannot read {error.filename}: {error.strerror}"
        certificate, key = self._files
        return f"{certificate} and {key} are not a PEM certificate and its unencrypted key"

    def _on_handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        try:
            if (material := self._read()) != self._material:
                self._current, self._material, self._last_problem = self._load(), material, ""
                log.info("serving the new certificate in %s", self._files[0])
        except OSError as error:  # for example, only one of the two files is replaced yet
            if (problem := self._problem(error)) != self._last_problem:
                log.warning("keeping the certificate we have: %s", problem)
            self._last_problem = problem
        connection.context = self._current
