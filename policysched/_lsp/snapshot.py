"""What a cluster's files add: its labels, the warnings of `validate -f`, and counts of nodes."""

from collections.abc import Sequence
from datetime import UTC, datetime

from policysched._compiler import compile_bundle, compile_checked
from policysched._files import STDIN, InputError
from policysched._language import CheckedBundle, Diagnostic, Reads, Span, either
from policysched._manifests import load_cluster
from policysched._model import Namespace, Node, Pod, Selecting, Workload
from policysched._simulator import ClusterChecker, SimulatedCluster

_LABEL_MAPS = {
    Node: ("node.labels", "p.node.labels"),
    Pod: ("pod.labels", "p.labels"),
    Namespace: ("pod.namespaceLabels", "p.namespaceLabels"),
    Selecting: ("pod.workload.labels", "p.workload.labels"),
}
_UNKNOWNS = {
    "the pod": Reads.POD | Reads.GANG | Reads.QUEUE | Reads.DEVICE | Reads.PLACEMENT,
    "the time": Reads.CLOCK,
    "their load": Reads.LOAD,
}


class Snapshot:
    """Building the cluster can take seconds, so it is built once and given each bundle in turn."""

    def __init__(self, paths: Sequence[str]) -> None:
        if STDIN in paths:
            raise InputError("-: standard input is the editor's; name a file")
        now = datetime.now(UTC)
        loaded = load_cluster(paths, now, lambda _: None)
        self.warnings = loaded.warnings
        self.nodes = sum(isinstance(each, Node) for each in loaded.objects)
        if not self.nodes:
            raise InputError(f"{', '.join(paths)}: there is no Node in it")
        by_kind: dict[type, dict[str, set[str]]] = {kind: {} for kind in _LABEL_MAPS}
        for each in loaded.objects:
            labelled = each.workload if isinstance(each, Selecting) else each
            if isinstance(labelled, Node | Pod | Namespace | Workload):
                for key, value in labelled.labels.items():
                    by_kind[type(each)].setdefault(key, set()).add(value)
        self.labels = {path: by_kind[kind] for kind, maps in _LABEL_MAPS.items() for path in maps}
        self._now = now.timestamp()
        self._cluster = SimulatedCluster(compile_bundle({}), loaded.objects, self._now)
        self._in_force: CheckedBundle | None = None

    def check(self, checked: CheckedBundle) -> list[Diagnostic]:
        if not checked.ok:
            return []
        bundle = compile_checked(checked, {})
        self._cluster.set_bundle(bundle)
        self._in_force = checked
        return ClusterChecker(self._cluster.engine, self._now).warnings(bundle)

    def who_passes(self, checked: CheckedBundle, span: Span) -> str:
        rules = (rule for policy in checked.policies for rule in policy.rules)
        if (rule := next((each for each in rules if each.span == span), None)) is None:
            return "The nodes that pass this filter are counted once the bundle has no errors."
        if checked is not self._in_force:  # another folder was edited since
            self.check(checked)
        nodes, total, unknown = ClusterChecker(self._cluster.engine, self._now).passing(rule)
        share = f"{nodes:,} of {total:,}"
        if not (unknown and nodes):
            return f"Nodes of the snapshot that pass this filter: **{share}**."
        causes = [words for words, reads in _UNKNOWNS.items() if unknown & reads] or ["other pods"]
        depends = f"How many nodes pass this filter depends on {either(causes)}."
        return f"{depends} In the snapshot, **at most {share}** do." if nodes < total else depends
