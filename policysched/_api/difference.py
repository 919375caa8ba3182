"""`diff`. Its JSON follows schema/diff.schema.json."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from policysched._api import arguments
from policysched._api.cluster import Cluster, Json, Progress, ignore, simulated
from policysched._api.documents import devices_json, placement_json, standing_json
from policysched._api.policy import Policy, bundle_of
from policysched._api.simulation import preemption_json

if TYPE_CHECKING:
    from policysched._simulator import Difference, Exposure, Outcome, Preemption


class DiffResult:
    """`changed` names, as NAMESPACE/NAME, every pod that the two policies treat differently."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference
        pods = [each.new.pod for each in difference.moves]
        pods += [each.pod for each in difference.refused]
        pods += [each.pod for each in difference.standings]
        pods += [each.victim.pod for each in (*difference.evicted, *difference.spared)]
        self.changed = tuple(sorted({pod.full_name for pod in pods}))

    def to_dict(self) -> Json:
        """What `policysched diff --format json` prints."""
        difference = self._difference
        standings = [
            {
                "namespace": each.pod.namespace,
                "name": each.pod.name,
                "node": each.pod.node_name,
                "old": _exposure(each.old),
                "new": _exposure(each.new),
            }
            for each in difference.standings
        ]
        return {
            "compared": {"waiting": difference.waiting, "running": difference.running},
            "waiting": [
                {
                    "namespace": each.new.pod.namespace,
                    "name": each.new.pod.name,
                    "change": each.change,
                    "old": _side(each.old),
                    "new": _side(each.new),
                }
                for each in difference.moves
            ],
            "running": [
                {
                    "namespace": each.pod.namespace,
                    "name": each.pod.name,
                    "node": each.pod.node_name,
                    "causes": [cause._asdict() for cause in each.causes],
                }
                for each in difference.refused
            ],
            "preempted": [*map(self._victim, difference.evicted)],
            "spared": [*map(self._victim, difference.spared)],
            **({"standings": standings} if difference.has_queues or standings else {}),
        }

    def _victim(self, preemption: Preemption) -> Json:
        if self._difference.has_queues:
            return preemption_json(preemption, has_queues=True)
        return placement_json(preemption.victim)

    def __repr__(self) -> str:
        compared = self._difference.waiting + self._difference.running
        return f"<DiffResult compared={compared} changed={len(self.changed)}>"


def diff(
    cluster: Cluster,
    *,
    old: Policy | None,
    new: Policy | None,
    scheduler_names: str | Iterable[str] = (),
    node_selector: str = "",
    gpu_drivers: str | Iterable[str] = (),
    progress: Progress | None = None,
) -> DiffResult:
    """Find what a change of policy would do to the cluster's pods, as `policysched diff` does.

    None stands for no policy. `scheduler_names` and `node_selector` limit the pods and the nodes
    as they do for `run`. `progress` is called with the number of pods compared so far.
    """
    from policysched._simulator import compare

    settings = arguments.settings(scheduler_names, node_selector, gpu_drivers)
    before, after = (simulated(cluster, bundle_of(each), settings) for each in (old, new))
    return DiffResult(compare(before, after, progress or ignore))


def _exposure(exposure: Exposure) -> Json:
    return standing_json(exposure.standing) | {"protected": exposure.is_protected}


def _side(outcome: Outcome) -> Json:
    side = {"node": outcome.node, "reason": outcome.reason, "message": outcome.message}
    return side | devices_json(outcome.devices)
