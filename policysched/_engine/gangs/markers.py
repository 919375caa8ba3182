"""Which gang a pod is in: by the policies' `gang` rules, then by every common convention."""

import re
from collections.abc import Callable
from typing import NamedTuple

from policysched._compiler import Bundle
from policysched._model import Pod
from policysched._plugins import Attempt, GangFacts

_WHOLE_NUMBER = re.compile(r"\+?[0-9]{1,9}")
_TASK_ANNOTATION = "volcano.sh/task-spec"


class _Marker(NamedTuple):
    description: str
    read: Callable[[Pod], str | None]


class _Convention(NamedTuple):
    group: _Marker
    minimum: _Marker | str  # on the pod, or in a PodGroup of this kind


def _label(key: str) -> _Marker:
    return _Marker(f"label {key}", lambda pod: pod.labels.get(key))


def _annotation(key: str) -> _Marker:
    return _Marker(f"annotation {key}", lambda pod: pod.annotations.get(key))


_CONVENTIONS = (
    _Convention(_label("groupName"), _label("minAvailable")),
    _Convention(_label("scheduling.x-k8s.io/pod-group"), "PodGroup.scheduling.x-k8s.io"),
    _Convention(
        _label("pod-group.scheduling.sigs.k8s.io/name"),
        _label("pod-group.scheduling.sigs.k8s.io/min-available"),
    ),
    _Convention(_annotation("scheduling.k8s.io/group-name"), "PodGroup.scheduling.volcano.sh"),
    _Convention(
        _annotation("gang.scheduling.koordinator.sh/name"),
        _annotation("gang.scheduling.koordinator.sh/min-available"),
    ),
    _Convention(
        _label("kueue.x-k8s.io/pod-group-name"),
        _annotation("kueue.x-k8s.io/pod-group-total-count"),
    ),
    _Convention(
        _Marker("spec.schedulingGroup", lambda pod: pod.spec.pod_group),
        "PodGroup.scheduling.k8s.io",
    ),
)


class Membership(NamedTuple):
    gang: str | None = None  # `namespace/group`
    within: tuple[str, ...] = ()
    minimum: int = 1
    pod_group: tuple[str, str] | None = None  # the kind and name of the object with the minimum
    task: str | None = None  # its role, to which that object may give a minimum of its own
    problem: str = ""


ALONE = Membership()


def membership_of(attempt: Attempt, bundle: Bundle) -> Membership:
    pod, declared = attempt.pod, bundle.gang_of(attempt)
    marked = (each.group.read(pod) for each in _CONVENTIONS)
    group = declared.by or next(filter(None, marked), None)
    if group is None:
        return Membership(within=declared.within) if declared.within else ALONE
    name = f"{pod.namespace}/{group}"
    if bundle.grouping_reads:  # the rest may depend on `pod.gang`, which is known only now
        declared = bundle.gang_of(Attempt(pod, attempt.view, attempt.now, GangFacts(name)))
    member = Membership(name, declared.within)
    if (minimum := declared.min_available) is not None:
        if minimum < 0 or minimum != int(minimum):
            return member._replace(problem=f"minAvailable is {minimum:g}, not a count of pods")
        return member._replace(minimum=max(int(minimum), 1))
    return _with_marked_minimum(member, pod) or member._replace(problem=declared.unreadable or "")


def _with_marked_minimum(member: Membership, pod: Pod) -> Membership | None:
    for group, source in _CONVENTIONS:
        if isinstance(source, str):
            if name := group.read(pod):
                task = pod.annotations.get(_TASK_ANNOTATION)
                return member._replace(pod_group=(source, name), task=task)
        elif (text := source.read(pod)) is not None:
            if _WHOLE_NUMBER.fullmatch(text):
                return member._replace(minimum=max(int(text), 1))
            problem = f"{source.description} is {text[:40]!r}, not a count of pods"
            return member._replace(problem=problem)
    return None
