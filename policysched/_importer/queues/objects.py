"""Finds the queues among a file's objects, and writes them with the policies that fill them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from policysched._files import Document, format_path
from policysched._importer.output import Output
from policysched._importer.queues import elastic_quotas, kueue, volcano
from policysched._importer.queues.declarations import Declaration, name_of, namespace_of, one_of
from policysched._importer.settings import Loss, Setting

# Names and label values stay as written, even those that look like numbers.
TEXT_KEYS = frozenset(
    """clusterQueue cohort cohortName matchLabels name namespace nodeLabels parent parentName
    values""".split()  # noqa: SIM905
)


class _Kind(NamedTuple):
    api_versions: tuple[str, ...]
    is_namespaced: bool = False


_KUEUE = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")
_KINDS = {
    "ClusterQueue": _Kind(_KUEUE),
    "LocalQueue": _Kind(_KUEUE, is_namespaced=True),
    "Cohort": _Kind((*_KUEUE, "kueue.x-k8s.io/v1alpha1")),
    "ResourceFlavor": _Kind(_KUEUE),
    "Queue": _Kind(("scheduling.volcano.sh/v1beta1",)),
    "ElasticQuota": _Kind(
        ("scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1"), is_namespaced=True
    ),
}
_QUEUE_GROUPS = ("kueue.x-k8s.io", "scheduling.volcano.sh", "scheduling.run.ai")
_NOT_IMPORTED = {
    "Queue": "KAI's queues are not imported, so declare them by hand",
    "WorkloadPriorityClass": "only a pod's own priority counts, so use a PriorityClass",
}

_Objects = dict[str, dict[str, Setting]]  # by kind, and then by name or namespace/name


def add_queues(documents: Sequence[Document], output: Output) -> None:
    found, others = _find(documents)
    local = found["LocalQueue"]
    of_kueue = kueue.declarations(
        found["ClusterQueue"], local, found["Cohort"], found["ResourceFlavor"]
    )
    of_volcano = volcano.declarations(found["Queue"])
    of_namespaces = elastic_quotas.declarations(found["ElasticQuota"])
    queues = [*of_kueue, *of_volcano, *of_namespaces]
    _refuse_namesakes(queues)
    output.losses += _losses([*(r for each in found.values() for r in each.values()), *others])
    output.statements += [queue.text() for queue in queues]
    output.statements += kueue.lets(local) if of_kueue else []
    for queue in queues:
        name = json.dumps(queue.name)
        if queue.members:
            output.add_policy(
                queue.name, queue.members, [f"queue by {name}", *queue.rules], "queue"
            )
        elif queue.rules:
            output.add_policy(queue.name, f"queue.name == {name}", queue.rules, "queue")
    if of_kueue:
        output.remarks.append(f"Imported from Kueue. {kueue.ADVICE}")
        output.add_policy("kueue", None, [kueue.queue_by(local)], "queue")
    if of_volcano:
        output.remarks.append(f"Imported from Volcano. {volcano.ADVICE}")
        output.add_policy("volcano", None, [volcano.QUEUE_BY], "queue")
    if of_namespaces:
        output.remarks.append("Imported from ElasticQuotas. Each queue is named for its namespace.")
        when = one_of("pod.namespace", [queue.name for queue in of_namespaces])
        output.add_policy("elastic-quotas", when, ["queue by pod.namespace"], "queue")
    if any(queue.name == "default" for queue in of_volcano):
        output.add_policy("volcano-default", volcano.IS_VOLCANOS, ['queue by "default"'], "queue")


def _find(documents: Sequence[Document]) -> tuple[_Objects, list[Setting]]:
    """The objects to import, and the other objects of those projects."""
    found: _Objects = {kind: {} for kind in _KINDS}
    others = []
    for document in documents:
        root, kind = Setting(document, document.value), document.value["kind"]
        group = str(document.value.get("apiVersion") or "").rpartition("/")[0]
        is_ours = kind in _KINDS and (kind != "Queue" or group in ("", "scheduling.volcano.sh"))
        if is_ours:
            root["kind"].text()
            root["apiVersion"].choice(_KINDS[kind].api_versions)
            root["metadata"].ignore()
            root["status"].ignore()
            if first := found[kind].get(name := _full_name(root)):
                raise document.error(f"the {kind} {name} is also at {first.document.place()}")
            found[kind][name] = root
        elif group in _QUEUE_GROUPS:
            root.drop(_NOT_IMPORTED.get(kind, "policies have nothing like this kind"))
            others.append(root)
    return found, others


def _full_name(root: Setting) -> str:
    kind = _KINDS.get(root.value["kind"])
    return f"{namespace_of(root)}/{name_of(root)}" if kind and kind.is_namespaced else name_of(root)


def _refuse_namesakes(queues: Iterable[Declaration]) -> None:
    by_name: dict[str, Declaration] = {}
    for queue in queues:
        if (first := by_name.setdefault(queue.name, queue)) is not queue:
            raise queue.origin.document.error(
                f"this and the {first.origin.value['kind']} at {first.origin.document.place()} "
                f'would both be the queue "{queue.name}"; leave one out'
            )


def _losses(roots: Iterable[Setting]) -> Iterator[Loss]:
    """Objects that lose the same thing share a message, at the place of the first."""
    alike: dict[tuple[str, str, str], list[tuple[str, Setting]]] = defaultdict(list)
    for root in roots:
        for setting, reason in root.reasons():
            path = format_path([step for step in setting.path if isinstance(step, str)])
            alike[root.value["kind"], path, reason].append((_full_name(root), setting))
    for (kind, path, reason), where in alike.items():
        names, first = ", ".join(dict.fromkeys(name for name, _ in where)), where[0][1]
        message = ": ".join(filter(None, (f"{kind} {names}", path, reason)))
        yield Loss(first.document.place(first.path), message)
