"""`diff`. Its JSON follows schema/diff.schema.json."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from policysched._api import arguments
from policysched._api.cluster import Cluster, Json, Progress, ignore, objects_of
from policysched._api.policy import Policy, bundle_of
from policysched._api.simulation import placement_json

if TYPE_CHECKING:
    from policysched._simulator import Difference, Outcome


class DiffResult:
    """`changed` names, as NAMESPACE/NAME, every pod that the two policies treat differently."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference
        pods = [each.new.pod for each in difference.moves]
        pods += [each.pod for each in difference.refused]
        pods += [each.pod for each in (*difference.evicted, *difference.spared)]
        self.changed = tuple(sorted({pod.full_name for pod in pods}))

    def to_dict(self) -> Json:
        """What `policysched diff --format json` prints."""
        difference = self._difference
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
            "preempted": [*map(placement_json, difference.evicted)],
            "spared": [*map(placement_json, difference.spared)],
        }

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
    progress: Progress | None = None,
) -> DiffResult:
    """Find what a change of policy would do to the cluster's pods, as `policysched diff` does.

    None stands for no policy. `scheduler_names` and `node_selector` limit the pods and the nodes
    as they do for `run`. `progress` is called with the number of pods compared so far.
    """
    from policysched._engine import Settings
    from policysched._simulator import compare

    listed = [scheduler_names] if isinstance(scheduler_names, str) else list(scheduler_names)
    names = arguments.parsed("scheduler_names", listed, arguments.scheduler_names)
    selector = arguments.parsed("node_selector", node_selector, arguments.label_selector)
    settings = Settings(scheduler_names=names or None, node_selector=selector)
    objects, now = objects_of(cluster), cluster.now.timestamp()
    return DiffResult(
        compare(bundle_of(old), bundle_of(new), objects, settings, now, progress or ignore)
    )


def _side(outcome: Outcome) -> Json:
    return {"node": outcome.node, "reason": outcome.reason, "message": outcome.message}
