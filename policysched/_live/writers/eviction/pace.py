"""The ConfigMap `NAME-pace`, by which no new leader expels sooner than the last one could have.

Shards may share it, so it has a key for each.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Literal

import msgspec

from policysched._engine import Engine
from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    KubeError,
    apply_configmap,
    read_configmap,
)
from policysched._live.options import FromConfigMap
from policysched._live.writers.retries import with_retries

SUFFIX = "-pace"
_GRAIN_SECONDS = 10
_MOST_PODS = 1_000_000


class _Batch(msgspec.Struct):
    until: Annotated[int, msgspec.Meta(ge=0, le=2**53)]  # in Unix seconds
    pods: Annotated[int, msgspec.Meta(ge=1)]


class _Entry(msgspec.Struct):
    version: Literal[1]
    expelled: list[_Batch]

    def __post_init__(self) -> None:
        if sum(each.pods for each in self.expelled) > _MOST_PODS:
            raise ValueError(f"it counts over {_MOST_PODS:,} pods")


class PaceError(KubeError):
    """The pace cannot be read or written, so nobody is expelled."""


def encode(expelled: Iterable[float]) -> str:
    ends = Counter(math.ceil(until / _GRAIN_SECONDS) * _GRAIN_SECONDS for until in expelled)
    return msgspec.json.encode(_Entry(1, [_Batch(*each) for each in sorted(ends.items())])).decode()


def decode(text: str) -> list[float]:
    batches = msgspec.json.decode(text, type=_Entry).expelled
    return [each.until for each in batches for _ in range(each.pods)]


class PaceKeeper:
    """It makes no request until the first expulsion, and no failure of it stops anything else."""

    def __init__(
        self, client: Client, engine: Engine, home: FromConfigMap, scheduler_names: Collection[str]
    ) -> None:
        self._client = client
        self._engine = engine
        self._place = ConfigMapMetadata(home.namespace, home.name + SUFFIX)
        self._keys = sorted({f"{name[:100]}.json" for name in scheduler_names or ["policysched"]})
        self._lock = asyncio.Lock()
        self.is_restored = False
        self._has_inherited = False
        self._asked = self._answered = 0
        self._error: PaceError | None = None

    async def record(self, *, was_restored: bool) -> bool:
        """Stores what the engine counts. False if it decided without knowing an earlier count.

        One write answers all who were waiting when it began.
        """
        self._asked = turn = self._asked + 1
        async with self._lock:
            if turn > self._answered:
                asked, self._error = self._asked, None
                try:
                    await self._store()
                except KubeError as error:
                    place = f"ConfigMap {self._place.namespace}/{self._place.name}"
                    self._error = PaceError(f"the pace cannot be kept in {place}: {error}")
                self._answered = asked
            if self._error:
                raise self._error
            return was_restored or not self._has_inherited

    @with_retries
    async def _store(self) -> None:
        if not self.is_restored:
            found = await read_configmap(self._client, self._place.namespace, self._place.name)
            inherited = self._counted_in(found) if found else []
            self._engine.restore_expelled(inherited)
            self.is_restored, self._has_inherited = True, bool(inherited)
            if inherited:  # all who wait decided without it, and none of them goes ahead
                return
        key = self._keys[0]
        configmap = ConfigMap(self._place, {key: encode(self._engine.expelled())})
        await apply_configmap(self._client, configmap, {}, f"policysched/{key}")

    def _counted_in(self, configmap: ConfigMap) -> Sequence[float]:
        counted, now = [], time.time()
        for key in filter(configmap.data.__contains__, self._keys):
            try:
                counted += decode(configmap.data[key])
            except msgspec.DecodeError as error:
                problem = f"its {key} is damaged, or of a later release, so delete it: {error}"
                raise KubeError(problem) from error
        return [until for until in counted if until > now]
