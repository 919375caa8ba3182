"""Finds what the scheduler has said of the pods that were named, with a namespace's rights."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache

from policysched._cli import inputs
from policysched._compiler import compile_bundle
from policysched._explain import Departure, NoSuchPodError, Record, find_pods
from policysched._model import Pod
from policysched._simulator import SimulatedCluster

_MOST_DEPARTURES = 3
_GENERATED = r"(?:-\d+|-[bcdfghj-np-tv-xz24-9]{5,10})+"  # what controllers add to a name


class Records:
    def __init__(self, kubeconfig: str | None, context: str | None, *, has_events: bool) -> None:
        self._has_events = has_events
        self._cluster = kubeconfig, context
        self._departures_in = cache(self._read_departures)

    def find(
        self, names: Sequence[str], namespace: str, pods_named: Callable[[str, str], list[Pod]]
    ) -> tuple[list[list[Pod]], list[Record]]:
        """The pods of each name that has any, and the evictions of all. "" is any namespace."""
        named, evictions = [], []
        for typed in dict.fromkeys(names):
            prefix, _, name = typed.rpartition("/")
            try:
                named.append(pods := pods_named(name, prefix or namespace))
                evictions += self._evictions(name, pods[0].namespace, pods)
            except NoSuchPodError:
                if not (gone := self._evictions(name, prefix or namespace, ())):
                    raise
                evictions += gone
        return named, evictions

    def own_pods(self, name: str, namespace: str) -> list[Pod]:
        """A pod, or those of a workload or a gang. Raises `NoSuchPodError`."""
        from policysched._live import read_pods

        pods = inputs.call_cluster(*self._cluster, lambda at: read_pods(at, namespace, inputs.warn))
        engine = SimulatedCluster(compile_bundle({}), pods, datetime.now(UTC).timestamp()).engine
        return find_pods(engine, name, namespace, namespace)

    def _evictions(self, name: str, namespace: str, pods: Sequence[Pod]) -> list[Record]:
        """Of the pod of that name, or else the latest of the workload's."""
        events = self._departures_in(namespace) if self._has_events else []
        found = [each for each in events if each.name == name]
        if not (found or any(pod.name == name for pod in pods)):
            owners = {name, *(pod.owner.name for pod in pods if pod.owner)}
            made = re.compile(f"(?:{'|'.join(map(re.escape, owners))}){_GENERATED}")
            found = [each for each in events if made.fullmatch(each.name)]
        return [Record.of_departure(each) for each in found[-_MOST_DEPARTURES:]]

    def _read_departures(self, namespace: str) -> list[Departure]:
        from policysched._live import read_departures

        try:
            return inputs.call_cluster(*self._cluster, lambda at: read_departures(at, namespace))
        except inputs.ForbiddenError as error:
            inputs.warn(f"evictions are not shown: {error}")
            return []
