"""`explain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from policysched._api import arguments
from policysched._api.cluster import Cluster, simulated
from policysched._api.policy import Policy, bundle_of
from policysched._api.simulation import PodOutcome, pod_outcome

if TYPE_CHECKING:
    from policysched._engine import Engine
    from policysched._explain import Explainer, Explanation
    from policysched._model import NodeTable, Pod
    from policysched._output.explain import PodOutput


class ExplainResult:
    """What would become of each pod that was named, if it were the next to be tried.

    A workload can have thousands of pods and each explanation covers every node, so they are
    worked out when they are asked for, one at a time.
    """

    def __init__(self, explainer: Explainer, nodes: NodeTable, named: list[list[Pod]]) -> None:
        self._explainer = explainer
        self._nodes = nodes
        self._named = named  # the pods of each name
        self._pods = list({pod.uid: pod for pods in named for pod in pods}.values())

    @classmethod
    def _of(cls, engine: Engine, named: list[list[Pod]]) -> ExplainResult:
        from policysched._explain import Explainer

        return cls(Explainer(engine), engine.cluster.nodes, named)

    @cached_property
    def pods(self) -> tuple[PodOutcome, ...]:
        explanations = map(self._explainer.explain, self._pods)
        return tuple(pod_outcome(each, each.standing, each.pool) for each in explanations)

    def to_dict(self) -> dict[str, Any]:
        """What `policysched explain --format json` prints."""
        from policysched._output.explain import ExplainOutput

        return ExplainOutput(list(self._outputs())).to_dict()

    def __repr__(self) -> str:
        if len(self._pods) != 1:
            return f"<ExplainResult pods={len(self._pods)}>"
        [pod] = self.pods
        verdict = f"node={pod.node}" if pod.node else f"reason={pod.reason}"
        return f"<ExplainResult {pod.namespace}/{pod.name} {verdict}>"

    def _outputs(self) -> Iterator[PodOutput]:
        from policysched._output.explain import PodOutput

        return (PodOutput.of(self._explainer.explain(pod), self._nodes) for pod in self._pods)

    def _samples(self) -> Iterator[tuple[Explanation, int]]:
        """A few pods of each name, each with the number of others that it is shown for."""
        from policysched._explain import samples

        for pods in self._named:
            yield from ((self._explainer.explain(pod), others) for pod, others in samples(pods))


def explain(
    cluster: Cluster,
    name: str,
    /,
    *more_names: str,
    policy: Policy | None = None,
    namespace: str | None = None,
    scheduler_names: str | Iterable[str] = (),
    node_selector: str = "",
    gpu_drivers: str | Iterable[str] = (),
) -> ExplainResult:
    """Say why pods wait, or why they get the nodes that they get, as `policysched explain` does.

    A name is `NAME` or `NAMESPACE/NAME`, of a pod, a workload or a gang. `namespace` is that of
    bare names. `scheduler_names` and `node_selector` limit the pods and the nodes as they do for
    `run`.
    """
    from policysched._explain import find_pods

    engine = engine_to_explain(cluster, policy, scheduler_names, node_selector, gpu_drivers)
    named = [
        find_pods(engine, each, namespace, cluster._default_namespace)
        for each in dict.fromkeys([name, *more_names])
    ]
    return ExplainResult._of(engine, named)


def engine_to_explain(
    cluster: Cluster,
    policy: Policy | None,
    scheduler_names: str | Iterable[str],
    node_selector: str,
    gpu_drivers: str | Iterable[str],
) -> Engine:
    settings = arguments.settings(scheduler_names, node_selector, gpu_drivers)
    return simulated(cluster, bundle_of(policy), settings).engine
