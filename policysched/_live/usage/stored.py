"""The ConfigMap `NAME-usage`. Shards may share it, so it has an entry for each."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec

from policysched._kube import (
    ConfigMap,
    ConfigMapMetadata,
    CredentialSource,
    KubeError,
    Timeouts,
    connect,
    read_configmap,
)
from policysched._live.reload.active_copy import FORMAT_ANNOTATION

SUFFIX = "-usage"
_FORMAT = "1"
_KEY = "usage.json"
_MOST_BYTES = 1_000_000  # leaves room under the API server's 1 MiB for entries with no queue
_DIGITS = 7  # finer than a second's worth, under the default half-life
_CONTEMPORARY = timedelta(minutes=10)
_ABANDONED = timedelta(days=30)

Means = Mapping[str, Mapping[str, float]]  # by queue and resource


class StoredUsage(NamedTuple):
    """The arguments of `Engine.restore_usage`."""

    means: Means
    at: float


class Entry(msgspec.Struct, rename="camel"):
    scheduler_names: list[str]
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    queues: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e30)]]]

    def belongs_to(self, scheduler_names: Collection[str]) -> bool:
        """No two shards have a name in common, so one that gains a name keeps its entry."""
        return not set(self.scheduler_names).isdisjoint(scheduler_names)


class UnknownFormatError(Exception):
    """Another release wrote it."""


class DamagedError(Exception):
    pass


def entries_in(configmap: ConfigMap | None) -> list[Entry]:
    if configmap is None:
        return []
    found = configmap.metadata.annotations.get(FORMAT_ANNOTATION)
    if found != _FORMAT:
        raise UnknownFormatError(
            f"its {FORMAT_ANNOTATION} is {found!r}, and this version reads {_FORMAT!r}"
        )
    try:
        return msgspec.json.decode(configmap.data.get(_KEY, ""), type=list[Entry])
    except msgspec.DecodeError as error:
        raise DamagedError(f"its {_KEY} is damaged: {error}") from error


def combined(
    entries: Sequence[Entry], scheduler_names: Collection[str] | None = None
) -> StoredUsage | None:
    """The sum over these shards, or all, but for any that stopped well before the latest."""
    if scheduler_names is not None:
        entries = [each for each in entries if each.belongs_to(scheduler_names)]
    if not entries:
        return None
    latest = max(each.at for each in entries)
    means: dict[str, dict[str, float]] = {}
    for entry in entries:
        if latest - entry.at < _CONTEMPORARY:
            for queue, amounts in entry.queues.items():
                totals = means.setdefault(queue, {})
                for resource, amount in amounts.items():
                    totals[resource] = totals.get(resource, 0.0) + amount
    return StoredUsage(means, latest.timestamp())


def build_configmap(
    metadata: ConfigMapMetadata,
    entries: Sequence[Entry],
    scheduler_names: Collection[str],
    means: Means,
    at: datetime,
) -> ConfigMap:
    """`entries`, with this shard's replaced. Each shard may fill an equal part of the room."""
    others = [
        each
        for each in entries
        if not each.belongs_to(scheduler_names) and at - each.at < _ABANDONED
    ]
    room = min(_MOST_BYTES // (len(others) + 1), _MOST_BYTES - len(msgspec.json.encode(others)))
    own = Entry(sorted(scheduler_names), at, _heaviest_that_fit(means, room))
    annotations = metadata.annotations | {FORMAT_ANNOTATION: _FORMAT}
    return ConfigMap(
        msgspec.structs.replace(metadata, annotations=annotations),
        {_KEY: msgspec.json.encode([*others, own]).decode()},
    )


def _heaviest_that_fit(means: Means, room: int) -> dict[str, dict[str, float]]:
    """A queue that is left out starts again from nothing, which changes least for the lightest."""
    rounded = {
        queue: {name: float(f"{amount:.{_DIGITS}g}") for name, amount in amounts.items() if amount}
        for queue, amounts in means.items()
    }
    if len(msgspec.json.encode(rounded)) <= room:
        return rounded
    totals: Counter[str] = Counter()
    for amounts in rounded.values():
        totals.update(amounts)

    def largest_share(queue: str) -> float:
        return max((amount / totals[name] for name, amount in rounded[queue].items()), default=0)

    kept = {}
    for queue in sorted(rounded, key=largest_share, reverse=True):
        if (size := len(msgspec.json.encode({queue: rounded[queue]}))) <= room:
            kept[queue], room = rounded[queue], room - size
    return kept


async def read_usage(
    credentials: CredentialSource,
    namespace: str,
    name: str,
    warn: Callable[[str], None],
    scheduler_names: Collection[str] | None = None,
) -> StoredUsage | None:
    """What the schedulers whose policies are in this ConfigMap last stored, if anything."""
    try:
        async with connect(credentials, Timeouts()) as client:
            configmap = await read_configmap(client, namespace, name + SUFFIX)
        return combined(entries_in(configmap), scheduler_names)
    except (KubeError, UnknownFormatError, DamagedError) as error:
        warn(f"carrying on without the usage in ConfigMap {namespace}/{name}{SUFFIX}: {error}")
        return None
