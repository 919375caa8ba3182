"""What the scheduler itself has said of a pod, from the pod and its events alone."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from policysched._language import parse_instant
from policysched._model import BUNDLE_ANNOTATION, CHOICE_ANNOTATION, Choice, Pod


class Departure(NamedTuple):
    """An event that says why a pod was deleted."""

    namespace: str
    name: str
    reason: str
    message: str
    at: float


@dataclass(frozen=True, slots=True)
class Record:
    namespace: str
    name: str
    state: Literal["untried", "waiting", "placed", "evicted"]
    scheduler: str | None = None
    since: float | None = None
    node: str | None = None  # its own, or the one that is being cleared for it
    reason: str | None = None
    message: str | None = None
    bundle: str | None = None
    choice: Choice | None = None

    @classmethod
    def of_departure(cls, event: Departure) -> "Record":
        who = event.namespace, event.name
        return cls(*who, "evicted", since=event.at, reason=event.reason, message=event.message)

    @classmethod
    def of(cls, pod: Pod) -> "Record":
        who, condition = (pod.namespace, pod.name), pod.condition
        scheduler = pod.spec.scheduler_name
        if pod.node_name:
            since = pod.scheduled or None
            bundle, choice = pod.annotations.get(BUNDLE_ANNOTATION), Choice.decode(pod.choice)
            return cls(*who, "placed", scheduler, since, pod.node_name, None, None, bundle, choice)
        if condition is None or condition.status != "False":
            return cls(*who, "untried", scheduler)
        since, said = _seconds(condition.since), (condition.reason, condition.message or None)
        return cls(*who, "waiting", scheduler, since, pod.nominated_node or None, *said)

    @property
    def is_telling(self) -> bool:
        """Whether it adds anything to an analysis of the whole cluster."""
        return self.state in ("waiting", "evicted") or self.bundle is not None

    @property
    def editable(self) -> tuple[str, ...]:
        """The annotations that it rests on. The pod's owner can change, add or remove them."""
        return (BUNDLE_ANNOTATION, CHOICE_ANNOTATION) if self.state == "placed" else ()


def _seconds(text: str) -> float | None:
    return None if (moment := parse_instant(text)) is None else float(moment)
