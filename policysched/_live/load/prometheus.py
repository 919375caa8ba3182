"""`node.metrics`, from instant queries to Prometheus."""

import asyncio
import math
import ssl
import time
from base64 import b64encode
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import aiohttp
import msgspec

from policysched import __version__
from policysched._live.load.reading import PollError, Reading, read_at_most, repeated
from policysched._live.options import Prometheus
from policysched._model import LoadSample

_MOST_MEBIBYTES = 16
# Prometheus says what is wrong with a query in these. Other bodies may be a proxy's, and may quote
# the request's headers.
_EXPLAINED = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNPROCESSABLE_ENTITY,
    HTTPStatus.SERVICE_UNAVAILABLE,
)


class _Refusal(msgspec.Struct, rename="camel"):
    error_type: str
    error: str


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Answer(msgspec.Struct):
    status: str
    data: _Data


class _Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str] | None = None  # a native histogram has none


async def fetch_query(server: Prometheus, name: str) -> Reading:
    authorization, tls = await asyncio.to_thread(_credentials, server)
    # The result's own time is that of its evaluation, so ours says as much and has no skew.
    asked_at = time.time()
    body = await _ask(server, server.queries[name], authorization, tls)
    return await asyncio.to_thread(read_vector, body, name, server.node_label, asked_at)


async def _ask(
    server: Prometheus, query: str, authorization: str, tls: ssl.SSLContext | None
) -> bytearray:
    headers = {"Accept-Encoding": "identity", "User-Agent": f"policysched/{__version__}"}
    if authorization:
        headers["Authorization"] = authorization

    def without_secret(text: str) -> str:
        secret = authorization.partition(" ")[2]
        return text.replace(secret, "(hidden)") if secret else text

    form = {"query": query, "timeout": f"{server.timeout:g}"}
    url = f"{server.address}/api/v1/query"
    try:
        async with (
            aiohttp.ClientSession(headers=headers, auto_decompress=False) as session,
            session.post(url, data=form, allow_redirects=False, ssl=tls or True) as response,
        ):
            status = response.status
            body = await read_at_most(response.content.iter_any(), _MOST_MEBIBYTES)
    except aiohttp.ClientConnectorError as error:
        refused = isinstance(error.os_error, ConnectionRefusedError)
        detail = "connection refused" if refused else str(error.os_error)
        raise PollError(f"cannot reach Prometheus at {server.address}", detail) from None
    except (aiohttp.ClientError, OSError) as error:  # its text may quote what the server sent
        cause = f"{server.address} gave no whole HTTP answer"
        raise PollError(cause, type(error).__name__) from None
    if status == HTTPStatus.OK:
        return body
    detail = ""
    if status in _EXPLAINED:
        with suppress(ValueError, RecursionError):
            detail = without_secret(msgspec.json.decode(body, type=_Refusal).error)
    elif HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        detail = "a redirect is not followed; give the final address"
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        detail = "it refuses the credentials" if authorization else "it wants credentials"
    raise PollError(f"Prometheus at {server.address} answered {status}", detail)


def _credentials(server: Prometheus) -> tuple[str, ssl.SSLContext | None]:
    """Read for each poll, so that a Secret can be rotated."""
    authorization = ""
    if server.bearer_token_file:
        token = _read(server.bearer_token_file).strip().decode("latin-1")
        if not (token and token.isascii() and token.isprintable()):
            raise PollError(f"{server.bearer_token_file} must hold a token, on one line")
        authorization = f"Bearer {token}"
    elif server.basic_auth:
        user, password_file = server.basic_auth
        pair = user.encode() + b":" + _read(password_file).strip()
        authorization = f"Basic {b64encode(pair).decode()}"
    if not server.ca_file:
        return authorization, None
    try:
        tls = ssl.create_default_context(cafile=server.ca_file)
    except OSError as error:
        raise PollError(f"cannot use {server.ca_file}", error.strerror or "") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as for the API server: it refuses older CAs
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return authorization, tls


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PollError(f"cannot read {path}", error.strerror or "") from None


def read_vector(body: bytes | bytearray, name: str, label: str, now: float) -> Reading:
    """A series that cannot be used costs only its own node its value."""
    series = _series(body)
    named = [(each.metric[label], each) for each in series if label in each.metric]
    problem = None
    if unnamed := next((each for each in series if label not in each.metric), None):
        others = ", ".join(sorted(unnamed.metric)) or "none"
        problem = PollError(f'a series has no label "{label}"', f"its labels are {others}")
    if twice := repeated(node for node, _ in named):
        detail = f"{min(twice)}; combine them, as in max by ({label}) (...)"
        problem = problem or PollError("a node has several series", detail)
    values = {}
    for node, each in named:
        if not math.isfinite(value := _number(each)):
            problem = problem or PollError("a node's value is not a finite number", node)
        elif node not in twice:
            values[node] = (value, now)
    return Reading([LoadSample(metric=name, is_usage=False, values=values)], problem)


def _series(body: bytes | bytearray) -> list[_Series]:
    try:
        answer = msgspec.json.decode(body, type=_Answer)
        if answer.status != "success":
            raise PollError("Prometheus says that the query failed")
        if answer.data.result_type != "vector":
            cause = "the query must give an instant vector, with a series for each node"
            raise PollError(cause, f"it gives a {answer.data.result_type}")
        return msgspec.json.decode(answer.data.result, type=list[_Series] | None) or []
    except (ValueError, RecursionError) as error:
        raise PollError("the answer is not Prometheus's", str(error)) from None


def _number(series: _Series) -> float:
    try:
        return float(series.value[1]) if series.value else math.nan
    except ValueError:
        return math.nan
