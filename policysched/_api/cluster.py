"""`load_cluster`."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from policysched._files import InputError, Source

if TYPE_CHECKING:
    from policysched._compiler import Bundle
    from policysched._engine import Settings
    from policysched._model import Object
    from policysched._simulator import PastUsage, SimulatedCluster

StrPath = str | os.PathLike[str]
Progress = Callable[[int], None]


class Cluster:
    """A cluster's objects at one moment, as `load_cluster` read them. No call changes it."""

    def __init__(
        self, objects: Sequence[Object], now: datetime, warnings: Iterable[str] = ()
    ) -> None:
        self.now = now
        self.warnings = tuple(warnings)
        self._objects = objects
        self._default_namespace = "default"
        self._usage: PastUsage | None = None  # only a running scheduler knows it

    def __repr__(self) -> str:
        kinds = Counter(each.kind for each in self._objects)
        counts = f"nodes={kinds['Node']} pods={kinds['Pod']} warnings={len(self.warnings)}"
        return f"<Cluster {counts}>"

    def _count_unbound(self) -> int:
        from policysched._model import Pod
        from policysched._simulator import needs_node

        return sum(isinstance(each, Pod) and needs_node(each) for each in self._objects)


def load_cluster(
    *sources: StrPath | Mapping[str, Any] | Iterable[StrPath | Mapping[str, Any]],
    now: datetime | str | None = None,
    progress: Progress | None = None,
) -> Cluster:
    """Read manifests, as `-f` does, from files, folders, dicts, or lists of those.

    `now` is the time at which every decision is made, in UTC unless it names a zone. `progress`
    is called with the number of objects read so far.
    """
    from policysched import _manifests

    created = moment(now)
    given = [each for source in sources for each in _listed(source)]
    paths = [os.fspath(each) for each in given if isinstance(each, str | os.PathLike)]
    dicts = [each for each in given if not isinstance(each, str | os.PathLike)]
    texts = [_as_json_file(f"<manifest {index}>", each) for index, each in enumerate(dicts)]
    loaded = _manifests.load_cluster([*paths, *texts], created, progress or ignore)
    return Cluster(loaded.objects, created, loaded.warnings)


def ignore(count: int) -> None:
    """The progress of a caller who did not ask for it."""


def objects_of(cluster: Cluster) -> Sequence[Object]:
    if not isinstance(cluster, Cluster):
        raise TypeError(f"cluster must come from load_cluster, not be a {type(cluster).__name__}")
    return cluster._objects


def simulated(
    cluster: Cluster, bundle: Bundle, settings: Settings | None = None
) -> SimulatedCluster:
    from policysched._simulator import SimulatedCluster

    objects = objects_of(cluster)
    return SimulatedCluster(bundle, objects, cluster.now.timestamp(), settings, cluster._usage)


def moment(now: datetime | str | None) -> datetime:
    from policysched._manifests import parse_time

    if now is None:
        return datetime.now(UTC)
    if parsed := parse_time(str(now)):
        return parsed
    raise InputError(f'now: "{now}" is not a time such as 2025-01-31T09:00:00Z')


def _listed(source: object) -> Iterable[object]:
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping):
        return source
    return [source]


def _as_json_file(name: str, manifest: object) -> Source:
    """As text, a dict gets the same checks as a file, and the caller's own is never changed."""
    try:
        return Source(name, json.dumps(manifest, default=_plain, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):  # what yaml.safe_load makes of an unquoted time
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} cannot be part of a manifest")
