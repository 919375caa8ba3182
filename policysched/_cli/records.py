"""Finds what the scheduler has said of the pods that were named, with a namespace's rights."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cache

from policysched._api import parsed
from policysched._cli import inputs
from policysched._cli.options import values
from policysched._compiler import compile_bundle
from policysched._explain import Departure, NoSuchPodError, Record, find_pods
from policysched._model import Pod
from policysched._simulator import SimulatedCluster

_PodsNamed = Callable[[str, str], list[Pod]]  # by name and namespace
_ANY = ""
_GENERATED = r"(?:-\d+|-[bcdfghj-np-tv-xz24-9]{5,10})+"  # what controllers add to a name


class Records:
    def __init__(self, kubeconfig: str | None, context: str | None, *, is_live: bool) -> None:
        self._is_live = is_live
        self._cluster = kubeconfig, context
        self._departures_in = cache(self._read_departures)

    def find(
        self, names: Sequence[str], namespace: str | None, home: str, pods_named: _PodsNamed
    ) -> tuple[list[list[Pod]], list[list[Record]]]:
        """The pods of each name that has any, and the evictions of each, the earliest first.

        With no `namespace`, a bare name is looked for in `home`, and then in all.
        """
        found = []
        for typed in dict.fromkeys(names):
            prefix, _, name = typed.rpartition("/")
            given = prefix or namespace
            if given and self._is_live:  # it becomes part of a URL
                parsed(typed if prefix else "--namespace", given, values.namespace_name)
            places = [given] if given else [home, _ANY]
            found.append(self._find(name, places, pods_named))
        named = [pods for pods, _ in found if pods]
        return named, [[*map(Record.of_departure, gone)] for _, gone in found if gone]

    def own_pods(self, name: str, namespace: str) -> list[Pod]:
        """A pod, or those of a workload or a gang. Raises `NoSuchPodError`."""
        from policysched._live import read_pods

        pods = inputs.call_cluster(*self._cluster, lambda at: read_pods(at, namespace, inputs.warn))
        engine = SimulatedCluster(compile_bundle({}), pods, datetime.now(UTC).timestamp()).engine
        return find_pods(engine, name, namespace, namespace)

    def _find(
        self, name: str, places: Sequence[str], pods_named: _PodsNamed
    ) -> tuple[list[Pod], list[Departure]]:
        for place in places:
            try:
                pods = pods_named(name, place)
            except NoSuchPodError as error:
                missing = error
                if gone := self._departures(name, place, ()):
                    return [], gone
            else:
                return pods, self._departures(name, pods[0].namespace, pods)
        # Operators name pods as they like, such as train-worker-0, and no pod is left to ask.
        for place in places:
            if gone := [e for e in self._departures_in(place) if e.name.startswith(f"{name}-")]:
                return [], gone
        raise missing

    def _departures(self, name: str, namespace: str, pods: Sequence[Pod]) -> list[Departure]:
        """Of the pod of that name, or else of the workload's."""
        events, living = self._departures_in(namespace), {pod.name for pod in pods}
        if (own := [each for each in events if each.name == name]) or name in living:
            return own
        owners = {name, *(pod.owner.name for pod in pods if pod.owner)}
        made = re.compile(f"(?:{'|'.join(map(re.escape, owners))}){_GENERATED}")
        return [each for each in events if each.name in living or made.fullmatch(each.name)]

    def _read_departures(self, namespace: str) -> list[Departure]:
        from policysched._live import read_departures

        if not self._is_live:
            return []
        try:
            return inputs.call_cluster(*self._cluster, lambda at: read_departures(at, namespace))
        except inputs.ForbiddenError as error:
            inputs.warn(f"evictions are not shown: {error}")
            return []
