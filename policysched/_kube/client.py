"""HTTP to the API server. Nothing is retried here: only the caller knows whether that is safe."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from policysched import __version__
from policysched._kube.credentials import Credentials, CredentialSource
from policysched._kube.errors import CredentialsError, KubeError, NoAnswerError, StatusError
from policysched._kube.permit import WritePermit, open_socket

log = logging.getLogger(__name__)

PROTOBUF = "application/vnd.kubernetes.protobuf"
_JSON = "application/json"
_JSON_MERGE = "application/merge-patch+json"
_APPLY = "application/apply-patch+yaml"
_STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_REFRESH_SECONDS = 60.0
_SHORTEST_REFRESH_SECONDS = 1.0
_LONGEST_RETRY_AFTER = 60.0
_TRANSPORT_ERRORS = (aiohttp.ClientError, OSError)
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


@dataclass(frozen=True, slots=True)
class Timeouts:
    connect: float = 10.0
    request: float = 30.0
    watch_silence: float = 45.0
    credentials: float = 60.0


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Client:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        source: CredentialSource,
        credentials: Credentials,
        timeouts: Timeouts,
        permit: WritePermit,
    ) -> None:
        self.permit = permit
        self.timeouts = timeouts
        self.server = credentials.server
        self._session = session
        self._source = source
        self._request_timeout = aiohttp.ClientTimeout(
            total=timeouts.request, sock_connect=timeouts.connect
        )
        self._stream_timeout = aiohttp.ClientTimeout(
            connect=timeouts.connect, sock_read=timeouts.watch_silence
        )
        self._refreshing = asyncio.Lock()
        self._refreshed = 0.0
        self._adopt(credentials)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        json_merge: bool = False,
        apply: bool = False,
        accept: str = _JSON,
    ) -> bytes:
        """The reply's body, unparsed. `path` is already quoted.

        A PATCH is a strategic merge, unless `json_merge`, which custom resources need, or a
        server-side `apply`. A body of bytes is protobuf.
        """
        if method != "GET":
            if self.permit.dry_run:
                log.info("would %s %s", method, path)
                return b"{}"
            await self.permit.admit(path)
        log.debug("%s %s", method, path)
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        patch_type = _APPLY if apply else _JSON_MERGE if json_merge else _STRATEGIC_MERGE
        whole_type = PROTOBUF if isinstance(body, bytes) else _JSON
        content_type = patch_type if method == "PATCH" else whole_type
        try:
            async with await self._open(
                method, path, data, self._request_timeout, content_type, accept
            ) as response:
                return await response.read()
        except _TRANSPORT_ERRORS as error:
            raise self._no_answer(error) from error

    async def stream(self, path: str) -> AsyncGenerator[bytes]:
        """Yields an empty chunk once the request is accepted, then the body as it arrives."""
        try:
            async with await self._open("GET", path, None, self._stream_timeout) as response:
                yield b""
                async for chunk in response.content.iter_any():
                    yield chunk
        except _TRANSPORT_ERRORS as error:
            raise self._no_answer(error) from error

    async def keep_credentials_fresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._refresh()

    async def _open(
        self,
        method: str,
        path: str,
        data: bytes | None,
        limits: aiohttp.ClientTimeout,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> aiohttp.ClientResponse:
        may_refresh = True
        while True:
            credentials = self._credentials
            response = await self._session.request(
                method,
                URL(self.server + path, encoded=True),
                data=data,
                headers=self._headers[content_type, accept],
                timeout=limits,
                allow_redirects=False,
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
            )
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            async with response:
                refusal = self._refusal(response, await response.read())
            if response.status != HTTPStatus.UNAUTHORIZED or not may_refresh:
                raise refusal
            may_refresh = False
            self._source.expire()
            await self._refresh()
            if self._credentials == credentials:
                raise refusal

    def _adopt(self, credentials: Credentials) -> None:
        self._credentials = credentials
        common = [
            ("Accept-Encoding", "identity"),
            ("User-Agent", f"policysched/{__version__}"),
            *credentials.impersonation,
        ]
        if credentials.authorization:
            common.append(("Authorization", credentials.authorization))
        self._headers = {
            (sent, accept): CIMultiDict([*common, ("Content-Type", sent), ("Accept", accept)])
            for sent in (_JSON, _APPLY, _JSON_MERGE, _STRATEGIC_MERGE, PROTOBUF)
            for accept in (_JSON, PROTOBUF)
        }

    async def _refresh(self) -> None:
        async with self._refreshing:
            if time.monotonic() - self._refreshed < _SHORTEST_REFRESH_SECONDS:
                return
            try:
                self._adopt(await _load(self._source, self.timeouts.credentials))
            except CredentialsError as error:
                log.warning("keeping the credentials we have: %s", error)
            self._refreshed = time.monotonic()

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> KubeError:
        message = f"{self.server} answered {response.status} {response.reason}"
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # a proxy's page is no Status
            detail = msgspec.json.decode(body, type=Status).message
            if detail and detail != response.reason:
                message += f": {detail}"
        pause = response.headers.get("Retry-After", "")
        retry_after = min(float(pause), _LONGEST_RETRY_AFTER) if pause.isdecimal() else 0.0
        return StatusError(message, response.status, retry_after)

    def _no_answer(self, error: Exception) -> KubeError:
        if isinstance(error, TimeoutError):
            cause = "timed out"
        elif isinstance(error, aiohttp.ClientConnectorError):
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else str(error.os_error)
        elif isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
            cause = "the connection was cut"
        else:
            cause = " ".join(str(error).split()) or type(error).__name__
        return NoAnswerError(
            f"cannot reach the API server at {self.server}: {cause}",
            sent=not isinstance(error, _NEVER_SENT),
        )


@asynccontextmanager
async def connect(
    source: CredentialSource, timeouts: Timeouts, permit: WritePermit | None = None
) -> AsyncIterator[Client]:
    permit = permit or WritePermit()
    credentials = await _load(source, timeouts.credentials)
    # No pool limit: each caller bounds its own requests, so none can starve another.
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=60, socket_factory=partial(open_socket, permit)
    )
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        client = Client(session, source, credentials, timeouts, permit)
        refresher = asyncio.create_task(client.keep_credentials_fresh())
        try:
            yield client
        finally:
            refresher.cancel()


async def _load(source: CredentialSource, seconds: float) -> Credentials:
    """On a daemon thread, since an exec plugin that hangs must not hold up our exit."""
    loaded: Future[Credentials] = Future()
    loaded.set_running_or_notify_cancel()

    def load() -> None:
        try:
            loaded.set_result(source.load())
        except CredentialsError as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name="credentials", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(loaded), seconds)
    except TimeoutError:
        raise CredentialsError(f"the credential plugin gave no answer in {seconds:g} s") from None
