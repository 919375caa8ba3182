"""From what was typed to pods: by their own names, or by their workload's or gang's."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from policysched._engine import Engine
from policysched._files import InputError
from policysched._language import either
from policysched._model import Pod

_MOST_SAMPLES = 3
# Where a pod shows the workload above its own controller: in a label, or in that one's name.
_WORKLOAD_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "training.kubeflow.org/job-name",
)
_SUFFIXES = {"Job": r"-\d{8,}$", "RayCluster": r"(-raycluster)?-[a-z0-9]{5}$"}


class NoSuchPodError(InputError):
    pass


def find_pods(engine: Engine, typed: str, namespace: str | None, home: str) -> list[Pod]:
    """A bare name is looked for in `home`, and then wherever else it is unambiguous."""
    prefix, _, name = typed.rpartition("/")
    namespace = prefix or namespace
    found = _named(engine, name, namespace or home) or _named(engine, name, namespace)
    if not found:
        where = f" in namespace {namespace}" if namespace else ""
        raise NoSuchPodError(
            f'there is no pod, workload or gang "{name}"{where}{_hint(engine, name)}'
        )
    homes = sorted({pod.namespace for pod in found})
    if len(homes) > 1:
        choices = either(f"{each}/{name}" for each in homes[:_MOST_SAMPLES])
        raise InputError(f'"{name}" is in {len(homes)} namespaces; name one, such as {choices}')
    return sorted(found, key=lambda pod: (bool(pod.node_name), pod.arrival, pod.name))


def samples(pods: list[Pod]) -> list[tuple[Pod, int]]:
    """One pod of each of a few kinds, the waiting ones first, and how many it is shown for."""
    kinds: dict[object, list[Pod]] = {}
    for pod in pods:
        kinds.setdefault((pod.spec, bool(pod.node_name), pod.gated), []).append(pod)
    first = [alike[0] for alike in kinds.values()][:_MOST_SAMPLES]
    return [(pod, len(pods) - len(first) if pod is first[-1] else 0) for pod in first]


def _named(engine: Engine, name: str, namespace: str | None) -> list[Pod]:
    pods = [pod for pod in engine.pods() if namespace in (None, pod.namespace)]
    if exact := [pod for pod in pods if pod.name == name]:
        return exact
    owned = [pod for pod in pods if name in _groups(engine, pod)]
    return [pod for pod in owned if not (pod.finished or pod.terminating)] or owned


def _groups(engine: Engine, pod: Pod) -> Iterator[str]:
    if pod.owner:
        yield pod.owner.name
        if suffix := pod.labels.get("pod-template-hash"):  # a Deployment's
            yield pod.owner.name.removesuffix(f"-{suffix}")
        if pod.owner.kind in _SUFFIXES:  # a CronJob's, or a RayJob's
            yield re.sub(_SUFFIXES[pod.owner.kind], "", pod.owner.name)
    yield from (pod.labels[key] for key in _WORKLOAD_LABELS if key in pod.labels)
    if gang := engine.gang_of(pod.uid):
        yield gang.partition("/")[2]


def _hint(engine: Engine, name: str) -> str:
    homes = {
        known: pod.namespace for pod in engine.pods() for known in (pod.name, *_groups(engine, pod))
    }
    close = get_close_matches(name, homes, n=1) or [each for each in homes if each.startswith(name)]
    return f'; did you mean "{homes[close[0]]}/{close[0]}"?' if close and name else ""
