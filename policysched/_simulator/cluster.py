"""A cluster with no API server. Nothing else starts an engine or applies decisions offline."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from policysched._compiler import Bundle
from policysched._engine import (
    Bind,
    Cause,
    Deallocate,
    Decision,
    Engine,
    Evict,
    Expel,
    Fault,
    Placement,
    Release,
    Settings,
    Wait,
)
from policysched._escaping import inert
from policysched._model import (
    DeviceChoice,
    DeviceClaim,
    DisruptionBudget,
    Object,
    Pod,
    SampleRecord,
    UnreadKind,
)

log = logging.getLogger(__name__)

_OUR_NAME = "policysched"


class PastUsage(NamedTuple):
    """Each queue's decayed usage, by resource, as of some time."""

    means: Mapping[str, Mapping[str, float]]
    at: float


class SimulatedCluster:
    """Owns an engine, and sends it the events that an API server would send after each write.

    Every write succeeds at once, and the clock stays at `now`. Others may ask `engine` questions,
    but only this class sends it events.
    """

    def __init__(
        self,
        bundle: Bundle,
        objects: Sequence[Object],
        now: float,
        settings: Settings | None = None,
        usage: PastUsage | None = None,
    ) -> None:
        settings = beside_other_schedulers(settings or Settings(), objects)
        self.engine = Engine(bundle, settings, now)
        self.submitted: list[Pod] = []  # the engine's pods that came without a node, in order
        self.settings = settings
        self._terminating: dict[str, list[str]] = {}  # by node, of the pods that were given
        self.create(objects)
        if usage is not None:
            self.engine.restore_usage(*usage)

    def create(self, objects: Iterable[Object]) -> None:
        # Pods go last, as in `run`, so that their nodes and namespaces are already known.
        for each in sorted(objects, key=lambda each: isinstance(each, Pod)):
            if isinstance(each, UnreadKind):
                self.engine.set_unavailable(each.name, each.why)
            elif isinstance(each, SampleRecord):
                self.engine.set_load(each.sample)
            else:
                self.engine.upsert(each)
            if isinstance(each, Pod) and needs_node(each) and self.settings.takes(each):
                self.submitted.append(each)
            elif isinstance(each, Pod) and each.terminating:
                self._terminating.setdefault(each.node_name, []).append(each.uid)

    def set_bundle(self, bundle: Bundle) -> None:
        self.engine.set_bundle(bundle)

    def bind(self, placement: Placement) -> None:
        self.engine.upsert(replace(placement.pod, node_name=placement.node, nominated_node=""))

    def write_claims(self, placement: Placement) -> None:
        """For a placement that another engine made. This one remembers the devices of its own."""
        for choice in placement.allocations:
            if isinstance(choice, DeviceChoice):
                namespace, _, name = choice.claim.partition("/")
                claim = self.engine.cluster.devices.claims.get(choice.claim) or DeviceClaim(
                    kind=DeviceClaim.KIND,
                    namespace=namespace,
                    name=name,
                    version="",
                    uid="",
                    spec=choice.spec,
                )
                reserved = (*claim.reserved, choice.pod_uid)
                self.engine.upsert(replace(claim, given=choice.given, reserved=reserved))

    def evict(self, victim: Placement, cause: Cause) -> None:
        self.remove(victim.pod.uid)

    def create_again(self, pod: Pod) -> None:
        """As its controller would, but under its old name and UID."""
        fresh = {"node_name": "", "nominated_node": "", "phase": "Pending", "ready": False}
        times = {"scheduled": 0.0, "started": 0.0}
        self.engine.upsert(replace(pod, resources=pod.spec.resources, **fresh, **times))

    def clear(self, node: str) -> None:
        """A preemptor waits for the pods that are leaving this node, and no time passes here."""
        placed = map(self.engine.cluster.placed, self._terminating.pop(node, ()))
        for each in filter(None, list(placed)):
            if each.is_leaving:
                self.remove(each.pod.uid)

    def remove(self, uid: str) -> None:
        self.engine.remove(Pod.kind, uid)
        self.release_claims()

    def release_claims(self) -> None:
        """Those whose pods have all ended, as the resource-claim controller would."""
        for key in sorted(self.engine.cluster.devices.holdings.releasing):
            self._deallocate(key)

    def _spend_budget(self, pod: Pod) -> None:
        for each in list(self.engine.cluster.all_records("PodDisruptionBudget", DisruptionBudget)):
            is_near = each.namespace == pod.namespace and each.allowed
            if is_near and each.selector and each.selector.matches(pod.labels):
                self.engine.upsert(replace(each, allowed=each.allowed - 1))

    def _deallocate(self, key: str) -> None:
        self.engine.upsert(
            replace(self.engine.cluster.devices.claims[key], given=None, reserved=())
        )

    def schedule(self) -> Iterator[Decision]:
        """Carry out and yield each decision, until the engine has no pod ready to try."""
        while (decisions := self.engine.step()) is not None:
            for decision in decisions:
                self._carry_out(decision)
            yield from decisions
        for waits in iter(self.engine.reword, None):
            yield from waits

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Bind(placements):
                for placement in placements:
                    self.bind(placement)
            case Evict() | Expel() | Release():
                for victim, cause in victims_of(decision):
                    if cause.obeys_budgets:
                        self._spend_budget(victim.pod)
                    self.evict(victim, cause)
            case Wait(nominated_node=node) if node:
                self.clear(node)
            case Deallocate(claim):
                self._deallocate(claim)
            case Fault(pod, error):
                log.error("internal error for pod %s", inert(pod.full_name), exc_info=error)


def victims_of(decision: Evict | Expel | Release) -> list[tuple[Placement, Cause]]:
    match decision:
        case Evict(victims, causes=causes):
            return list(zip(victims, causes, strict=True))
        case Expel(victims):
            return [(each, Cause.EXPEL) for each in victims]
        case Release(victims):
            return [(each, Cause.BROKEN) for each in victims]


def beside_other_schedulers(settings: Settings, objects: Iterable[Object]) -> Settings:
    """With no names given, every waiting pod is placed, and a running one may still be another's.

    Ours are our default name, if a pod has it, and the names that waiting pods ask for.
    """
    pods = [each for each in objects if isinstance(each, Pod)]
    names = {pod.spec.scheduler_name for pod in pods if needs_node(pod)}
    if any(pod.spec.scheduler_name == _OUR_NAME for pod in pods):
        names = (names | {_OUR_NAME}) - {"default-scheduler"}
    if settings.scheduler_names is not None or not names:
        return settings
    foreign = (pod.uid for pod in pods if pod.node_name and pod.spec.scheduler_name not in names)
    return dataclasses.replace(settings, foreign=frozenset(foreign))


def needs_node(pod: Pod) -> bool:
    return not (pod.node_name or pod.finished or pod.terminating)
