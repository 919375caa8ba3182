"""`node.usage`, from the NodeMetrics that metrics-server gives the API server."""

import asyncio
import time
from contextlib import aclosing
from datetime import datetime
from http import HTTPStatus
from typing import Annotated

import msgspec

from policysched._kube import Client, KubeError, Metadata, has_status
from policysched._live.load.reading import PollError, Reading, read_at_most, repeated
from policysched._model import LoadSample
from policysched._quantity import QuantityError, thousandths

# In one piece: this API has no watches, and metrics-server does not page.
_PATH = "/apis/metrics.k8s.io/v1beta1/nodes"
_MOST_MEBIBYTES = 64  # each item repeats its node's labels


class NotServedError(PollError):
    """The cluster has no `metrics.k8s.io`."""


class _Usage(msgspec.Struct):
    cpu: str
    memory: str


class _NodeMetrics(msgspec.Struct):
    metadata: Metadata
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)]
    usage: _Usage


class _List(msgspec.Struct):
    items: list[msgspec.Raw] | None


async def fetch_usage(client: Client) -> Reading:
    try:
        async with aclosing(client.stream(_PATH)) as chunks:
            body = await read_at_most(chunks, _MOST_MEBIBYTES)
    except KubeError as error:
        if has_status(error, HTTPStatus.NOT_FOUND):
            message = "the cluster does not serve metrics.k8s.io; install metrics-server"
            raise NotServedError(message) from None
        if has_status(error, HTTPStatus.FORBIDDEN):
            cause = "no RBAC rule lets us list nodes.metrics.k8s.io"
        else:
            cause = "cannot list nodes.metrics.k8s.io"
        raise PollError(cause, str(error)) from None
    return await asyncio.to_thread(read_node_metrics, body, time.time())


def read_node_metrics(body: bytes | bytearray, now: float) -> Reading:
    try:
        items = msgspec.json.decode(body, type=_List).items or []
    except (ValueError, RecursionError) as error:
        raise PollError("the answer is not a list of NodeMetrics", str(error)) from None
    rows, problem = [], None
    for raw in items:
        try:
            item = msgspec.json.decode(raw, type=_NodeMetrics)
            used = thousandths(item.usage.cpu) / 1000, thousandths(item.usage.memory) / 1000
        except (msgspec.DecodeError, UnicodeDecodeError, QuantityError) as error:
            problem = problem or PollError("some NodeMetrics cannot be read", str(error))
        else:
            # A kubelet's clock that runs ahead must not keep its sample fresh for longer.
            rows.append((item.metadata.name, *used, min(item.timestamp.timestamp(), now)))
    if twice := repeated(name for name, *_ in rows):
        problem = problem or PollError("a node has several NodeMetrics", min(twice))
        rows = [row for row in rows if row[0] not in twice]
    cpu = {name: (cores, at) for name, cores, _, at in rows}
    memory = {name: (size, at) for name, _, size, at in rows}
    samples = [
        LoadSample(metric="cpu", is_usage=True, values=cpu),
        LoadSample(metric="memory", is_usage=True, values=memory),
    ]
    return Reading(samples, problem)
