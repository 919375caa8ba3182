"""`kube.ports`: host ports."""

from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from policysched._model import (
    ANY_ADDRESS,
    Change,
    Cluster,
    Event,
    Floats,
    HostPort,
    Node,
    Pod,
    View,
)
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict


class Ports(FilterPlugin):
    name = "ports"
    wakes_on = frozenset({Change.POD_GONE})

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not (ports := attempt.pod.spec.ports):
            return ()
        traits = attempt.cluster.pods.traits
        rows = np.concatenate([traits.rows(each) for port in ports for each in _rivals(port)])
        free = attempt.view.tally(rows).on_node() == 0
        reason = "node(s) didn't have free ports for the requested pod ports"
        return (Verdict(free, reason, resolvable=True),)

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        wanted = {rival for port in pod.spec.ports for rival in _rivals(port)}
        return any(
            port in wanted or (port.protocol, port.port) in wanted
            for port in event.pods[0].spec.ports
        )

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        return _numbers(attempt.pod)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Collection[Hashable]:
        return _numbers(other)

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return bool(pod.spec.ports)

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        return np.ones(view.cluster.nodes.size) if alike[0].spec.ports else None

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        neighbours = attempt.view.pods_around(row)
        for port in attempt.pod.spec.ports:
            holders = (
                pod
                for pod in neighbours
                for held in pod.spec.ports
                if (held.protocol, held.port) == (port.protocol, port.port)
                and (held.address == port.address or ANY_ADDRESS in (held.address, port.address))
            )
            if holder := next(holders, None):
                yield f"host port {port.port}/{port.protocol} is taken by {holder.full_name}"


def _numbers(pod: Pod) -> set[tuple[str, int]]:
    return {(port.protocol, port.port) for port in pod.spec.ports}


def _rivals(port: HostPort) -> tuple[Hashable, ...]:
    """The traits of the pods that this port clashes with."""
    if port.address == ANY_ADDRESS:
        return ((port.protocol, port.port),)
    return (port, HostPort(port.protocol, port.port, ANY_ADDRESS))
