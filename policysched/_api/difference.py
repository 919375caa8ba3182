"""`diff`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from policysched._api import arguments
from policysched._api.cluster import Cluster, Progress, ignore, simulated
from policysched._api.policy import Policy, bundle_of

if TYPE_CHECKING:
    from policysched._simulator import Difference


class DiffResult:
    """`changed` names, as NAMESPACE/NAME, every pod that the two policies treat differently."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference
        pods = [each.new.pod for each in difference.moves]
        pods += [each.pod for each in difference.refused]
        pods += [each.pod for each in difference.standings]
        pods += [each.victim.pod for each in (*difference.evicted, *difference.spared)]
        due = {f"{each.namespace}/{each.name}" for each in difference.due}
        self.changed = tuple(sorted({pod.full_name for pod in pods} | due))

    def to_dict(self) -> dict[str, Any]:
        """What `policysched diff --format json` prints."""
        from policysched._output.diff import DiffOutput

        return DiffOutput.of(self._difference).to_dict()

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
