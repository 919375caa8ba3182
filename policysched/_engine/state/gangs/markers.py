"""Which gang a pod is in: by the policies' `gang` rules, then by every common convention."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from policysched._compiler import Bundle, DeclaredGang, Subgroup
from policysched._model import (
    CHANNEL_CLASS,
    GROUP_MIN_MEMBER,
    Cluster,
    EvictionTerms,
    Pod,
    PodGroup,
    Selecting,
    controller_kind,
)
from policysched._plugins import Attempt, GangFacts

CLIQUE = "nvidia.com/gpu.clique"
_WHOLE_NUMBER = re.compile(r"\+?[0-9]{1,9}")
_TASK_ANNOTATION = "volcano.sh/task-spec"
_KUEUE = "kueue.x-k8s.io/pod-group"
_KOORDINATOR_GROUPS = "gang.scheduling.koordinator.sh/groups"
_LWS = "leaderworkerset.sigs.k8s.io"


class _Marker(NamedTuple):
    description: str
    read: Callable[[Pod, Cluster], str | None]


class _Convention(NamedTuple):
    group: _Marker
    minimum: _Marker | str  # on the pod or its controller, or in a PodGroup of this kind


def _label(key: str) -> _Marker:
    return _Marker(f"label {key}", lambda pod, _: pod.labels.get(key))


def _annotation(key: str) -> _Marker:
    return _Marker(f"annotation {key}", lambda pod, _: pod.annotations.get(key))


def _kueue_minimum(pod: Pod, _: Cluster) -> str | None:
    """Kueue admits a group early exactly when its later pods depend on the first."""
    if pod.annotations.get(f"{_KUEUE}-fast-admission") == "true":
        return None
    return pod.annotations.get(f"{_KUEUE}-total-count")


def _controller_minimum(pod: Pod, cluster: Cluster) -> str | None:
    owner = pod.owner
    controller = owner and cluster.record(owner.kind, Selecting, owner.name, pod.namespace)
    return controller.group_minimum if isinstance(controller, Selecting) else None


def _controller_group(pod: Pod, cluster: Cluster) -> str | None:
    """The name that Volcano's controller will write on the pod, some time after its creation."""
    if pod.owner is None or _controller_minimum(pod, cluster) is None:
        return None
    return f"podgroup-{pod.owner.uid}"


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
        _Marker(
            f"{_KUEUE}-name",
            lambda pod, _: (
                pod.labels.get(f"{_KUEUE}-name") or pod.annotations.get(f"{_KUEUE}-name")
            ),
        ),
        _Marker(f"annotation {_KUEUE}-total-count", _kueue_minimum),
    ),
    _Convention(
        _Marker("spec.schedulingGroup", lambda pod, _: pod.spec.pod_group),
        "PodGroup.scheduling.k8s.io",
    ),
    _Convention(_label("pod-group.scheduling.sigs.k8s.io"), "PodGroup.scheduling.sigs.k8s.io"),
    _Convention(_annotation("pod-group-name"), "PodGroup.scheduling.run.ai"),
    _Convention(
        _Marker("its controller", _controller_group),
        _Marker(f"its controller's annotation {GROUP_MIN_MEMBER}", _controller_minimum),
    ),
)
_GROUP_READERS = tuple(each.group.read for each in _CONVENTIONS)


class Membership(NamedTuple):
    gang: str | None = None  # `namespace/group`
    within: tuple[str, ...] = ()
    minimum: int | None = 1  # None if its PodGroup gives it
    pod_group: tuple[str, str] | None = None  # that object's kind and name
    terms: EvictionTerms = EvictionTerms()
    role: str | None = None  # to which a rule or its PodGroup may give a minimum of its own
    role_minimum: int = 0  # a rule's
    retired: int = 0  # members of the minimum that its Job counts as ended, and will not replace
    subgroup: Subgroup | None = None
    problem: str = ""
    caution: str = ""  # why other members may not be created while this one waits
    queue: str | None = None


ALONE = Membership()
Enrolled = Sequence[tuple[Pod, Membership]]


def membership_of(attempt: Attempt, bundle: Bundle) -> Membership:
    pod, cluster, declared = attempt.pod, attempt.view.cluster, bundle.gang_of(attempt)
    group = declared.by or _marked_group(pod, cluster)
    if group is None:
        return Membership(within=declared.within) if declared.within else ALONE
    name = f"{pod.namespace}/{group}{pod.gang_suffix}"
    if bundle.grouping_reads:  # the rest may depend on `pod.gang`, which is known only now
        declared = bundle.gang_of(Attempt(pod, attempt.view, attempt.now, GangFacts(name)))
    member = Membership(name, declared.within, subgroup=declared.subgroup, caution=_caution(pod))
    if named := _pod_group_named_by(pod, cluster):
        found = cluster.record(named[0], PodGroup, named[1], pod.namespace)
        member = member._replace(pod_group=named, terms=found.terms if found else member.terms)
    member = _with_minimum(member, declared, pod, cluster)
    if pod.claims and (domain := _compute_domain(pod, cluster)) and has_cliques(cluster):
        member = _in_one_clique(member, domain)
    if declared.role is None:
        return member._replace(problem=e) if (e := declared.unreadable_role) else member
    role, minimum = declared.role
    if problem := _unless_a_count(f"the minAvailable of role {role[:40]!r}", minimum):
        return member._replace(problem=problem)
    return member._replace(role=role, role_minimum=int(minimum))


def _unless_a_count(what: str, number: float) -> str:
    is_count = number >= 0 and number == int(number)
    return "" if is_count else f"{what} is {number:g}, not a count of pods"


def _with_minimum(
    member: Membership, declared: DeclaredGang, pod: Pod, cluster: Cluster
) -> Membership:
    if (minimum := declared.min_available) is not None:
        if problem := _unless_a_count("minAvailable", minimum):
            return member._replace(problem=problem)
        if pod.workload and minimum == pod.workload.size(pod.labels):  # it counts no late pod
            member = member._replace(retired=_retired(pod, cluster), caution="")
        return member._replace(minimum=max(int(minimum), 1))
    if pod.annotations.get(_KOORDINATOR_GROUPS, "").count(",") and declared.by is None:
        problem = f"annotation {_KOORDINATOR_GROUPS} ties it to other gangs, which is not supported"
        return member._replace(problem=f"{problem}; join them with a `gang by` rule")
    if _is_leader(pod) and f"{_LWS}/exclusive-topology" in pod.annotations:
        return member  # its workers, who carry the same minimum, are created once it has a node
    marked_member = _with_marked_minimum(member, pod, cluster)
    return marked_member or member._replace(problem=declared.unreadable or "")


def _retired(pod: Pod, cluster: Cluster) -> int:
    if pod.owner is None or controller_kind(pod.owner) != "Job":
        return 0
    job = cluster.record("Job", Selecting, pod.owner.name, pod.namespace)
    return job.retired if job else 0


def _marked_group(pod: Pod, cluster: Cluster) -> str | None:
    for read in _GROUP_READERS:
        if name := read(pod, cluster):
            return name
    return None


def _pod_group_named_by(pod: Pod, cluster: Cluster) -> tuple[str, str] | None:
    for group, source in _CONVENTIONS:
        if isinstance(source, str) and (name := group.read(pod, cluster)):
            return source, name
    return None


def _with_marked_minimum(member: Membership, pod: Pod, cluster: Cluster) -> Membership | None:
    for group, source in _CONVENTIONS:
        if isinstance(source, str):
            if name := group.read(pod, cluster):
                role = pod.annotations.get(_TASK_ANNOTATION)
                member = member._replace(minimum=None, role=role)
                found = cluster.record(source, PodGroup, name, pod.namespace)
                return _confined_by(found, member, pod) if found else member
        elif (text := source.read(pod, cluster)) is not None:
            if _WHOLE_NUMBER.fullmatch(text):
                return member._replace(minimum=max(int(text), 1))
            problem = f"{source.description} is {text[:40]!r}, not a count of pods"
            return member._replace(problem=problem)
    return None


def _confined_by(group: PodGroup, member: Membership, pod: Pod) -> Membership:
    """A label that the PodGroup demands takes the place of a rule's list that allows it."""
    asked: list[tuple[str, tuple[str, ...]]] = []
    if group.within:
        asked.append((group.within, member.within))
        member = member._replace(within=(group.within,))
    for policy in group.subgroups:
        if name := policy.subgroup_of(pod.labels):
            member = member._replace(role=policy.name)
            if policy.within:
                asked.append((policy.within, member.subgroup.within if member.subgroup else ()))
                member = member._replace(subgroup=Subgroup(name, (policy.within,)))
            break
    for key, allowed in asked:
        if allowed and key not in allowed and "*" not in allowed:
            problem = (
                f"{group.kind} {group.name!r} asks for one {key}, "
                f"and a policy for one {' or '.join(allowed)}"
            )
            return member._replace(problem=problem)
    return member


def has_cliques(cluster: Cluster) -> bool:
    """A ComputeDomain also runs on GPUs that have no NVLink between nodes, and so no label."""
    return bool(cluster.nodes.label(CLIQUE).present().any())


def _compute_domain(pod: Pod, cluster: Cluster) -> str | None:
    """It goes by the name of its claim template, as each has one of its own."""
    for each in pod.claims:
        claim = cluster.devices.claims.get(f"{pod.namespace}/{each.like or each.claim}")
        for request in claim.spec.requests if claim else ():
            if all(e.wanted.device_class == CHANNEL_CLASS for e in request.alternatives):
                return each.template or each.claim
    return None


def _in_one_clique(member: Membership, domain: str) -> Membership:
    """Whoever names the label has decided how far the gang may spread."""
    if CLIQUE in member.within or (member.subgroup and CLIQUE in member.subgroup.within):
        return member
    if member.subgroup is None:
        return member._replace(subgroup=Subgroup(domain, (CLIQUE,)))
    is_free = not member.within or "*" in member.within
    return member._replace(within=(CLIQUE,)) if is_free else member


def _is_leader(pod: Pod) -> bool:
    return pod.labels.get(f"{_LWS}/worker-index") == "0"


def _caution(pod: Pod) -> str:
    if pod.labels.get("spark-role") == "driver":
        return "A Spark driver creates its executors only once it runs"
    if _is_leader(pod):
        return "With startupPolicy LeaderReady, the workers are created only once the leader runs"
    if "alpha.jobset.sigs.k8s.io/exclusive-topology" in pod.annotations:
        return "With exclusive topology, a Job's other pods are created once its first has a node"
    if "jobset.sigs.k8s.io/jobset-name" in pod.labels:
        return "With dependsOn or InOrder, later Jobs are created only once earlier ones run"
    if pod.owner and pod.owner.kind == "StatefulSet" and f"{_LWS}/name" not in pod.labels:
        return "A StatefulSet creates its pods together only with podManagementPolicy Parallel"
    return ""
