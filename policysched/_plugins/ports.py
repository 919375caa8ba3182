"""`kube.ports`: host ports."""

from collections.abc import Hashable, Sequence

import numpy as np

from policysched._model import ANY_ADDRESS, Change, Cluster, Event, HostPort, Pod
from policysched._plugins.protocols import Attempt, Verdict


class Ports:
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


def _rivals(port: HostPort) -> tuple[Hashable, ...]:
    """The traits of the pods that this port clashes with."""
    if port.address == ANY_ADDRESS:
        return ((port.protocol, port.port),)
    return (port, HostPort(port.protocol, port.port, ANY_ADDRESS))
