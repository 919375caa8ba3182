"""A pod's effective requests and limits."""

from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar

from msgspec import Struct, field

from policysched._model.objects.gpus import mig_tally
from policysched._model.objects.schema import (
    Count,
    Fields,
    InSnapshot,
    Leaf,
)
from policysched._model.objects.wire import Quantities, Wire
from policysched._model.sharing import EMPTY, Amounts, FrozenMap
from policysched._quantity import thousandths, to_units

# Tallies kept beside the real resources. No real resource has a space in its name.
SCORED = {"cpu": "scored cpu", "memory": "scored memory"}
UNREADABLE = "unreadable pods"

# What scoring assumes of a container that asks for nothing: 100m and 200Mi, in thousandths.
_SCORING_DEFAULTS = {"cpu": 100, "memory": 200 * 2**20 * 1000}


class WireResources(Wire):
    requests: Quantities | None = None
    limits: Quantities | None = None

    undecoded: ClassVar = Fields(claims=Leaf.ANY)


_NONE = WireResources()


class WirePort(Wire):
    host_port: Count = 0
    protocol: Annotated[str, ("TCP", "UDP", "SCTP")] = ""
    host_ip: str = field(default="", name="hostIP")

    undecoded: ClassVar = Fields("name", containerPort=Leaf.COUNT)
    also_kept: ClassVar = ("containerPort",)


class _WireRestartRule(Wire):
    action: str = ""

    undecoded: ClassVar = Fields("exitCodes", growing=True)


class _WireVolumeMount(Wire):
    bind_mount_options: list[str] | None = None

    undecoded: ClassVar = Fields(
        "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr",
        growing=True,
    )


class WireContainer(Wire):
    name: str = ""
    image: str = ""
    restart_policy: Annotated[str | None, ("Always", "OnFailure", "Never")] = None
    resources: Annotated[WireResources | None, InSnapshot.WHOLE] = None
    ports: list[WirePort] | None = None
    restart_policy_rules: list[_WireRestartRule] | None = None
    volume_mounts: list[_WireVolumeMount] | None = None

    undecoded: ClassVar = Fields(
        """args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe
        resizePolicy securityContext startupProbe stdin stdinOnce terminationMessagePath
        terminationMessagePolicy tty volumeDevices workingDir""",
        growing=True,
    )


class WireHeld(Wire):
    """What the kubelet says that a pod or a container has now."""

    resources: Annotated[WireResources | None, InSnapshot.WHOLE] = None
    allocated_resources: Quantities | None = None


class WireContainerStatus(WireHeld):
    name: str = ""


class Resize(Struct, gc=False):
    """The part of a pod's status that may differ from its spec during an in-place resize."""

    pod: WireHeld = field(default_factory=WireHeld)
    containers: list[WireContainerStatus] = field(default_factory=list)
    infeasible: bool = False  # the kubelet will never grant what the spec asks for


_NO_RESIZE = Resize()


class WireContainers(Wire):
    containers: list[WireContainer] | None = None
    init_containers: list[WireContainer] | None = None
    resources: Annotated[WireResources | None, InSnapshot.WHOLE] = None
    overhead: Quantities | None = None

    @property
    def long_running(self) -> list[WireContainer]:
        """App containers and sidecars."""
        sidecars = [each for each in self.init_containers or () if _is_sidecar(each)]
        return [*(self.containers or ()), *sidecars]


class Resources(Struct, frozen=True, cache_hash=True, weakref=True):
    requests: Amounts  # only those above zero
    limits: Amounts
    charges: Amounts  # what the pod takes from its node: the requests, its slot and the tallies
    qos: str
    # What it adds to the scoring tallies while it is the one being scored. kube-scheduler leaves
    # out pod-level requests there, though it counts them once the pod is placed.
    as_newcomer: Amounts
    devices: Amounts = field(default_factory=lambda: EMPTY)  # by class, in thousandths
    # What its own claims have of the extended resources that their classes serve, in `GPU_PARTS`.
    claimed: Amounts = field(default_factory=lambda: EMPTY)


UNKNOWN_RESOURCES = Resources(
    EMPTY, EMPTY, FrozenMap({"pods": 1, UNREADABLE: 1}), "BestEffort", EMPTY
)


def read_resources(pod: WireContainers, resize: Resize = _NO_RESIZE) -> Resources:
    statuses = {status.name: status for status in resize.containers}

    def effective(asked: Mapping[str, int], held: WireHeld | None) -> Mapping[str, int]:
        if held is None or held.resources is None:
            return asked
        actual = _larger(_read(held.resources.requests), _read(held.allocated_resources))
        return actual if resize.infeasible else _larger(asked, actual)

    def requests_of(container: WireContainer) -> Mapping[str, int]:
        asked = _read((container.resources or _NONE).requests)
        return effective(asked, statuses.get(container.name))

    # The pod's status also totals what only its containers ask for. Those are counted from theirs.
    asked = _pod_level((pod.resources or _NONE).requests)
    pod_requests = {name: n for name, n in effective(asked, resize.pod).items() if name in asked}
    pod_limits = _pod_level((pod.resources or _NONE).limits)
    overhead = _read(pod.overhead)
    requests = _total(pod, requests_of, pod_requests, overhead)
    defaults = {
        name: amount
        for name, amount in _SCORING_DEFAULTS.items()
        if not (pod_requests and name in requests)
    }
    scored = _total(pod, lambda each: {**defaults, **requests_of(each)}, pod_requests, overhead)
    newcomer = scored
    if pod_requests:
        newcomer = _total(pod, lambda c: {**_SCORING_DEFAULTS, **requests_of(c)}, EMPTY, overhead)
    limits = _total(pod, lambda each: _read((each.resources or _NONE).limits), pod_limits)
    _add_to(limits, {e: to_units(e, overhead[e]) for e in overhead if limits.get(e)})

    positive = FrozenMap({name: amount for name, amount in requests.items() if amount})
    tallies = {tally: scored[name] for name, tally in SCORED.items() if scored.get(name)}
    charges = FrozenMap({**positive, "pods": 1, **tallies, **mig_tally(positive)})
    as_newcomer = FrozenMap({name: newcomer.get(name, 0) for name in SCORED})
    return Resources(positive, FrozenMap(limits), charges, _qos(pod), as_newcomer)


def _read(quantities: Quantities | None) -> Mapping[str, int]:
    return {name: thousandths(each) for name, each in quantities.items()} if quantities else EMPTY


def _pod_level(quantities: Quantities | None) -> dict[str, int]:
    return {
        name: amount
        for name, amount in _read(quantities).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _larger(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    # Not Counter's `|`, which drops an explicit zero; scoring tells zero from absent.
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}}


def _add_to(total: dict[str, int], amounts: Mapping[str, int]) -> None:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount


def _is_sidecar(container: WireContainer) -> bool:
    return container.restart_policy == "Always"


def _total(
    pod: WireContainers,
    amounts_of: Callable[[WireContainer], Mapping[str, int]],
    pod_level: Mapping[str, int],
    overhead: Mapping[str, int] = EMPTY,
) -> dict[str, int]:
    """The most that the pod needs at any moment of its life, rounded up once."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in pod.init_containers or ():
        beside_sidecars = running.copy()
        _add_to(beside_sidecars, amounts_of(container))
        peak = _larger(peak, beside_sidecars)
        if _is_sidecar(container):
            running = beside_sidecars
    for container in pod.containers or ():
        _add_to(running, amounts_of(container))
    total = {**_larger(peak, running), **pod_level}
    _add_to(total, overhead)
    return {name: to_units(name, amount) for name, amount in total.items()}


def _qos(pod: WireContainers) -> str:
    if pod.resources and (pod.resources.requests or pod.resources.limits):
        parts = [pod.resources]
    else:
        containers = [*(pod.containers or ()), *(pod.init_containers or ())]
        parts = [each.resources or _NONE for each in containers]
    pairs = [
        (requests.get(name, 0), limits.get(name, 0))
        for requests, limits in [(_read(part.requests), _read(part.limits)) for part in parts]
        for name in ("cpu", "memory")
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in pairs) else "Burstable"
