"""What one poll brings, whichever source it asks."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from policysched._kube import shorten
from policysched._model import LoadSample

_MEBIBYTE = 2**20
_NAME_BYTES, _PROBLEM_BYTES = 200, 512


class Subject(NamedTuple):
    """What is polled: a query, by the config file's name for it, or else the nodes' usage."""

    query: str | None = None

    def __str__(self) -> str:
        name = shorten(self.query or "", _NAME_BYTES)
        return "node.usage" if self.query is None else f'node.metrics["{name}"]'

    def missing(self) -> list[LoadSample]:
        is_usage = self.query is None
        metrics = ("cpu", "memory") if self.query is None else (self.query,)
        return [LoadSample(metric=each, is_usage=is_usage, values={}) for each in metrics]


USAGE = Subject()


class PollError(Exception):
    """`cause` stays the same for as long as the trouble does, and `detail` need not."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(shorten(f"{cause}: {detail}" if detail else cause, _PROBLEM_BYTES))
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Reading:
    samples: Sequence[LoadSample]
    problem: PollError | None = None  # why some of the values are missing, or all

    @property
    def has_failed(self) -> bool:
        return self.problem is not None and not any(each.values for each in self.samples)


@dataclass(frozen=True, slots=True)
class Source:
    subject: Subject
    fetch: Callable[[], Awaitable[Reading]]
    interval: float
    timeout: float

    async def poll(self) -> Reading:
        """A failure gives samples with no values, so that no stale one is trusted."""
        try:
            async with asyncio.timeout(self.timeout):
                return await self.fetch()
        except TimeoutError:
            problem = PollError(f"no answer came within {self.timeout:g}s")
        except PollError as error:
            problem = error
        return Reading(self.subject.missing(), problem)


async def read_at_most(chunks: AsyncIterable[bytes], mebibytes: int) -> bytearray:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > mebibytes * _MEBIBYTE:
            raise PollError(f"the answer is larger than {mebibytes} MiB")
    return body


def repeated(names: Iterable[str]) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1}
