"""Sorts the input's objects by their project and kind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from policysched._files import Document, Source, format_path, read_documents
from policysched._importer.settings import Loss, Setting
from policysched._language import did_you_mean

# Names and label values stay as written, even those that look like numbers.
TEXT_KEYS = frozenset(
    """clusterQueue cohort cohortName matchLabels name namespace nodeLabels parent parentName
    parentQueue preferredDuringSchedulingIgnoredDuringExecution topologyName
    requiredDuringSchedulingIgnoredDuringExecution values""".split()  # noqa: SIM905
)


class Kind(NamedTuple):
    name: str
    api_versions: tuple[str, ...]
    is_namespaced: bool = False


_KUEUE = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")
_EARLY_KUEUE = (*_KUEUE, "kueue.x-k8s.io/v1alpha1")
_ELASTIC = ("scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1")
_KINDS = (
    CLUSTER_QUEUE := Kind("ClusterQueue", _KUEUE),
    LOCAL_QUEUE := Kind("LocalQueue", _KUEUE, is_namespaced=True),
    COHORT := Kind("Cohort", _EARLY_KUEUE),
    FLAVOR := Kind("ResourceFlavor", _KUEUE),
    TOPOLOGY := Kind("Topology", _EARLY_KUEUE),
    WORKLOAD_PRIORITY := Kind("WorkloadPriorityClass", _KUEUE),
    KUEUE_CONFIGURATION := Kind("Configuration", tuple(f"config.{each}" for each in _KUEUE)),
    VOLCANO_QUEUE := Kind("Queue", ("scheduling.volcano.sh/v1beta1",)),
    KAI_QUEUE := Kind("Queue", ("scheduling.run.ai/v2",)),
    ELASTIC_QUOTA := Kind("ElasticQuota", _ELASTIC, is_namespaced=True),
)
VOLCANO_CONFIGURATION = Kind("Volcano's configuration", ())
_PROJECTS = ("kueue.x-k8s.io", "volcano.sh", "run.ai", "kai.scheduler")


class Inputs:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._documents = documents
        self._found: dict[Kind, dict[str, Setting]] = defaultdict(dict)
        self._titled: list[tuple[str, str, Setting]] = []
        for document in documents:
            if document.value["kind"] == "ConfigMap":
                self._add_settings(document)
            else:
                self._add_object(document)

    def __getitem__(self, kind: Kind) -> dict[str, Setting]:
        """By name, or by namespace/name."""
        return self._found[kind]

    def only(self, kind: Kind) -> Setting | None:
        return self._found[kind].get("")

    def facts(self, kind: str) -> list[Setting]:
        """Kubernetes' own objects, which stay in the cluster and so lose nothing."""
        return [Setting(each, each.value) for each in self._documents if each.value["kind"] == kind]

    def losses(self) -> Iterator[Loss]:
        """Objects that lose the same thing share a message, at the place of the first."""
        alike: dict[tuple[str, str, str], list[tuple[str, Setting]]] = defaultdict(list)
        for kind, name, root in self._titled:
            for setting, reason in root.reasons():
                path = format_path([step for step in setting.path if isinstance(step, str)])
                alike[kind, path, reason].append((name, setting))
        for (kind, path, reason), where in alike.items():
            names, first = ", ".join(dict.fromkeys(name for name, _ in where)), where[0][1]
            message = ": ".join(filter(None, (f"{kind} {names}".strip(), path, reason)))
            yield Loss(first.document.place(first.path), message)

    def _add_object(self, document: Document) -> None:
        root = Setting(document, document.value)
        group = _group(str(root["apiVersion"].value or ""))
        namesakes = [each for each in _KINDS if each.name == root["kind"].value]
        of_group = [each for each in namesakes if group in map(_group, each.api_versions)]
        if not (of_group or (namesakes and not group)):
            if group.endswith(_PROJECTS):
                known = (e.name for e in _KINDS if group in map(_group, e.api_versions))
                guess = did_you_mean(root["kind"].text(), known)
                root.drop("this kind is not imported" + (f"; {guess}" if guess else ""))
                self._titled.append((root["kind"].text(), root["metadata"]["name"].text(""), root))
            return
        kind, metadata = (of_group or namesakes)[0], root["metadata"]
        root["apiVersion"].choice([e for each in of_group or namesakes for e in each.api_versions])
        root.ignore_fields("metadata status")
        name = "" if kind is KUEUE_CONFIGURATION else metadata["name"].name()
        self._add(kind, f"{namespace_of(root)}/{name}" if kind.is_namespaced else name, root)
        for key in (*metadata["labels"].entries(), *metadata["annotations"].entries()):
            if key.partition("/")[0].endswith(_PROJECTS):
                root.warn(f"its label or annotation {key} is not imported")

    def _add_settings(self, config_map: Document) -> None:
        for key, text in Setting(config_map, config_map.value)["data"].entries().items():
            if not isinstance(text.value, str):
                continue
            is_volcanos = (
                key.endswith(".conf") and "actions" in text.value and "tiers" in text.value
            )
            if is_volcanos or "config.kueue.x-k8s.io/" in text.value:
                source = Source(f"{config_map.source.name}/{key}", text.value)
                for inner in read_documents(source, TEXT_KEYS):
                    if is_volcanos:
                        self._add(VOLCANO_CONFIGURATION, "", Setting(inner, inner.value))
                    else:
                        self._add_object(inner)

    def _add(self, kind: Kind, name: str, root: Setting) -> None:
        if first := self._found[kind].get(name):
            title = f"{kind.name} {name}".strip().removeprefix("Volcano's ")
            raise root.document.error(f"the {title} is also at {first.document.place()}")
        self._found[kind][name] = root
        self._titled.append((kind.name, name, root))


def namespace_of(root: Setting) -> str:
    return root["metadata"]["namespace"].name("default")


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]
