"""Chooses a pod's devices on its node, and keeps them for it."""

from collections.abc import Sequence

from policysched._model import (
    AssignedPod,
    Cluster,
    Device,
    DeviceChoice,
    Given,
    NodeSelector,
    NodeTerm,
    Pod,
    Requirement,
    Result,
    device_choices,
)
from policysched._plugins.devices.fitting import Fitting, fitting_of, solve
from policysched._plugins.devices.ranking import merits_on
from policysched._plugins.devices.search import Pick
from policysched._plugins.protocols import Attempt


class DeviceAllocator:
    def serves(self, pod: Pod) -> bool:
        return bool(pod.claims or pod.spec.extended)

    def choose(
        self, attempt: Attempt, row: int, later: Sequence[Attempt]
    ) -> tuple[DeviceChoice, ...]:
        if not isinstance(fitting := fitting_of(attempt), Fitting):
            return ()
        merits = merits_on(fitting, row)
        solution = solve([attempt, *later], row, merits=merits) if later else None
        solution = solution or solve([attempt], row, merits=merits)
        choices = []
        for needed in fitting.needs:
            given, picks = needed.given, solution.get(needed.key, []) if solution else None
            if given is None and picks is not None:
                given = _given(picks, attempt, row)
            if not (needed.resources and given and not given.results):  # it is all from plugins
                is_new, is_extended = needed.given is None, bool(needed.resources)
                own = (attempt.pod.uid, needed.spec, given, is_new, is_extended)
                choices.append(DeviceChoice(needed.key, *own, attempt.device_rules))
        return tuple(choices)

    def reserve(self, cluster: Cluster, pod_row: int) -> None:
        cluster.devices.pod_added(pod_row, in_transaction=cluster.in_transaction)

    def release(self, cluster: Cluster, pod_row: int) -> None:
        cluster.devices.pod_leaving(pod_row, in_transaction=cluster.in_transaction)

    def unwritten(self, cluster: Cluster, assigned: AssignedPod) -> tuple[DeviceChoice, ...]:
        claims = cluster.devices.claims
        return tuple(
            choice
            for choice in device_choices(assigned)
            if not ((claim := claims.get(choice.claim)) and claim.given and assigned.pod.node_name)
        )


def _given(picks: Sequence[Pick], attempt: Attempt, row: int) -> Given:
    devices = [attempt.cluster.devices.inventory.device(each.device) for each in picks]
    results = tuple(
        Result(
            option.alternative.name,
            device.id,
            option.offers.consumption[option.offers.sizes[offer]],
            option.offers.wanted.is_admin,
        )
        for (_, option, offer), device in zip(picks, devices, strict=True)
    )
    return Given(results, _node_selector(devices, attempt.nodes.names[row]))


def _node_selector(devices: Sequence[Device], node: str) -> NodeSelector | None:
    """The nodes that can reach them all. A slice's selector has just one term."""
    if any(each.node or each.binds_to_node for each in devices):
        return NodeSelector((NodeTerm((), (Requirement("metadata.name", "In", (node,)),)),))
    selectors = filter(None, (each.node_selector for each in devices))
    terms = [term for each in selectors for term in each.node_selector_terms]
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeTerm(expressions, fields),)) if terms else None
