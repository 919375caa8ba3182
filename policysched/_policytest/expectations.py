"""What a test case expects, with every name resolved, and whether a simulation meets it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from policysched._compiler import Bundle
from policysched._engine import Reason
from policysched._files import advice
from policysched._model import Pod, Slice, Standing
from policysched._policytest.cluster import CaseCluster
from policysched._policytest.file import Excerpt
from policysched._simulator import Outcome, Preemption, Simulation, needs_node

_KEYS_OF_PLACED = frozenset(["node", "same", "different", "devices"])
_KEYS_OF_WAITING = frozenset(["waits", "refusedBy", "message"])
_KEYS_OF_UNBOUND = _KEYS_OF_PLACED | _KEYS_OF_WAITING | {"placed", "counts"}
_KEYS_OF_PODS = _KEYS_OF_UNBOUND | {"queue", "borrowing", "pool"}
_KEYS_OF_VICTIMS: dict[str, Callable[[Preemption], object]] = {
    "evicted": lambda each: True,
    "moved": lambda each: each.victim.destination,
    "expelled": lambda each: each.rule,
}


@dataclass(frozen=True, slots=True)
class Mismatch:
    key: str  # the expectation's key that was not met
    expected: str
    got: str
    subject: Outcome | None = None  # the pod to explain in the report
    wanted_nodes: Sequence[str] = ()


class Expectation:
    def __init__(self, entry: Excerpt, given: CaseCluster, bundle: Bundle) -> None:
        """Raises for an unknown name, and for an expectation that is always or never met."""
        self.entry = entry
        self._expected = written = entry.value
        self._given = given
        if written.keys().isdisjoint(
            _KEYS_OF_PODS if "pod" in written else ["order", *_KEYS_OF_VICTIMS]
        ):
            keys = ", ".join(sorted(_KEYS_OF_PODS))
            raise entry.error(f"this expects nothing; add one of {keys}")
        names = self._names("pod", given.pods, "pod")
        self._named = list({pod.uid: pod for name in names for pod in given.pods[name]}.values())
        self._pods = [pod for pod in self._named if needs_node(pod)]
        if written.keys() & _KEYS_OF_UNBOUND:
            self._unbound("pod", names)
        self._order = [
            self._unbound("order", [name]) for name in self._names("order", given.pods, "pod")
        ]
        self._gone = {
            key: {
                pod.full_name for e in self._names(key, given.pods, "pod") for pod in given.pods[e]
            }
            for key in _KEYS_OF_VICTIMS
            if key in written
        }
        self._destinations = {
            pod.full_name: self._nodes_named(nodes)
            for name, nodes in written.get("moved", {}).items()
            for pod in given.pods[name]
        }
        names = self._names("node", given.nodes, "node")
        self._nodes = [node.name for name in names for node in given.nodes[name]]
        slices = (each for each in given.objects if isinstance(each, Slice))
        devices = sorted({device.id.name for each in slices for device in each.devices})
        self._devices = sorted(self._names("devices", devices, "device"))
        filters = [rule.name for policy in reversed(bundle.policies) for rule in policy.filters]
        self._names("refusedBy", filters, "filter")
        self._names("pool", list(bundle.pool_spans), "pool")
        nodes = [node for group in given.nodes.values() for node in group]
        for key in ("same", "different", "by"):
            self._names(key, sorted({each for node in nodes for each in node.labels}), "node label")
        domains = {self._domain(node.name, written.get("by")) for node in nodes}
        self._names("counts", sorted(filter(None, domains)), written.get("by", "node"))
        self._placed = self._count_placed()

    def mismatches(self, simulation: Simulation) -> Iterator[Mismatch]:
        by_uid = {each.pod.uid: each for each in simulation.outcomes}
        outcomes = [by_uid[pod.uid] for pod in self._pods]
        placed = [each for each in outcomes if each.node]
        waiting = [each for each in outcomes if not each.node]
        if "counts" in self._expected and (mismatch := self._counts(placed, waiting)):
            yield mismatch
        elif len(placed) != self._placed:
            yield self._wrong_count(placed, waiting)
        else:
            yield from self._where(placed)
            yield from self._why_waiting(waiting)
        yield from self._standing(simulation, placed)
        yield from self._sequence(simulation, by_uid)
        yield from self._victims(simulation)

    def _victims(self, simulation: Simulation) -> Iterator[Mismatch]:
        for key, names in self._gone.items():
            gone = list(filter(_KEYS_OF_VICTIMS[key], simulation.preemptions))
            victims = {each.victim.pod.full_name: each.victim for each in gone}
            goals = self._destinations if key == "moved" else {}
            if victims.keys() == names and all(
                victims[k].destination in v for k, v in goals.items()
            ):
                continue
            wanted = [f"{name} moved to {_listed(nodes, ' or ')}" for name, nodes in goals.items()]
            expected = _listed(wanted) or f"{_listed(sorted(names)) or 'nobody'} {key}"
            got = list(map(_fate, simulation.preemptions))
            if key == "expelled":
                got += [f"{e.namespace}/{e.name} held back ({e.held_by})" for e in simulation.due]
            unplaced = next((each for each in simulation.outcomes if not each.node), None)
            yield Mismatch(
                key, expected, _listed(got) or f"nobody {key}", None if got else unplaced
            )

    def _nodes_named(self, value: str | list[str]) -> list[str]:
        known, names = self._given.nodes, [value] if isinstance(value, str) else value
        for name in names:
            if name not in known:
                raise self.entry.error(
                    f'there is no node "{name}"; {advice(name, known)}', ["moved"]
                )
        return [node.name for name in names for node in known[name]]

    def _names(self, key: str, known: Collection[str], noun: str) -> list[str]:
        value = self._expected.get(key, [])
        names = [value] if isinstance(value, str) else list(value)
        for name in names:
            if name not in known:
                raise self.entry.error(f'there is no {noun} "{name}"; {advice(name, known)}', [key])
        return names

    def _unbound(self, key: str, names: Iterable[str]) -> list[Pod]:
        pods = {pod.uid: pod for name in names for pod in self._given.pods[name]}
        for pod in pods.values():
            if not needs_node(pod):
                message = f"{pod.name} is not waiting for a node, so nothing is decided for it"
                raise self.entry.error(message, [key])
        return list(pods.values())

    def _count_placed(self) -> int:
        written, total = self._expected, len(self._pods)
        implied = 0 if written.keys() & _KEYS_OF_WAITING else total
        placed = int(written.get("placed", sum(written.get("counts", {"": implied}).values())))
        if placed > total:
            raise self.entry.error(f"this expects {placed} pods to be placed, out of {total}")
        for key in written:
            needed = 1 if key in ("node", "devices", "pool") else 2
            if (key in _KEYS_OF_PLACED or (key == "pool" and total)) and placed < needed:
                message = f'"{key}" needs {needed} or more placed pods, and this expects {placed}'
                raise self.entry.error(message, [key])
            if key in _KEYS_OF_WAITING and placed == total:
                message = f'"{key}" needs a pod that waits, and this expects all to be placed'
                raise self.entry.error(message, [key])
        return placed

    def _domain(self, node: str | None, label: str | None) -> str | None:
        return self._given.label(node, label) if node and label else node

    def _wrong_count(self, placed: list[Outcome], waiting: list[Outcome]) -> Mismatch:
        subject = waiting[0] if len(placed) < self._placed else placed[-1]
        if 0 < self._placed < len(self._pods):
            expected = f"{self._placed} of {len(self._pods)} pods placed"
            return Mismatch("placed", expected, f"{len(placed)} placed", subject)
        goal = f"on {_listed(self._nodes, ' or ')}" if self._nodes else "to be placed"
        expected = f"{subject.pod.name} {goal if self._placed else 'to wait'}"
        return Mismatch("pod", expected, _describe([subject]), subject)

    def _counts(self, placed: list[Outcome], waiting: list[Outcome]) -> Mismatch | None:
        wanted, label = Counter(self._expected["counts"]), self._expected.get("by")
        domains = [self._domain(each.node, label) or f"(no {label})" for each in placed]
        got = Counter(domains)
        if got == wanted:
            return None
        extra = [
            each for each, name in zip(placed, domains, strict=True) if got[name] > wanted[name]
        ]
        return Mismatch("counts", _tally(wanted), _tally(got), (extra or waiting or placed)[-1])

    def _where(self, placed: list[Outcome]) -> Iterator[Mismatch]:
        if self._nodes and (elsewhere := [each for each in placed if each.node not in self._nodes]):
            expected = f"{elsewhere[0].pod.name} on {_listed(self._nodes, ' or ')}"
            yield Mismatch("node", expected, _describe(elsewhere), elsewhere[0], self._nodes)
        held = sorted(result.device.name for each in placed for result in each.devices)
        if "devices" in self._expected and held != self._devices:
            expected = f"{_listed([e.pod.name for e in placed])} with {_devices(self._devices)}"
            got = [
                f"{each.pod.name} with {_devices([e.device.name for e in each.devices])}"
                for each in placed
            ]
            yield Mismatch("devices", expected, _listed(got, "; "), placed[-1])
        for key, distinct in (("same", 1), ("different", len(placed))):
            if label := self._expected.get(key):
                domains = [self._domain(each.node, label) for each in placed]
                if None in domains or len(set(domains)) != distinct:
                    expected = f"{'one' if key == 'same' else 'a different'} {label} for every pod"
                    got = [
                        f"{each.pod.name} on {each.node} ({domain or f'no {label}'})"
                        for each, domain in zip(placed, domains, strict=True)
                    ]
                    yield Mismatch(key, expected, _listed(got), placed[-1])

    def _why_waiting(self, waiting: list[Outcome]) -> Iterator[Mismatch]:
        reason, rule, words = (self._expected.get(key) for key in ("waits", "refusedBy", "message"))
        for each in waiting:
            name = each.pod.name
            if each.reason == Reason.ERROR or reason not in (None, True, each.reason):
                detail = f" as {reason}" if isinstance(reason, str) else ""
                yield Mismatch("waits", f"{name} to wait{detail}", _describe([each]), each)
            elif rule and rule not in each.rules:
                got = f"{name} refused by {_listed(each.rules) or 'no filter'}"
                yield Mismatch("refusedBy", f"{name} refused by {rule}", got, each)
            elif words and words not in (each.message or ""):
                yield Mismatch("message", f'{name} to say "{words}"', "another message", each)
            else:
                continue
            return

    def _standing(self, simulation: Simulation, placed: list[Outcome]) -> Iterator[Mismatch]:
        """Where some of the pods are to be placed, it is about those."""
        queue, borrowing, pool = map(self._expected.get, ("queue", "borrowing", "pool"))
        paths = {each.name: each.path for each in simulation.queues or ()}
        is_split = 0 < self._placed < len(self._pods)
        evicted = {e.victim.pod.uid for e in simulation.preemptions if not e.victim.destination}
        for pod in [each.pod for each in placed] if is_split else self._named:
            standing = simulation.standing_of(pod)
            got = f"{pod.name} {'evicted' if pod.uid in evicted else _standing_words(standing)}"
            if pool is not None and standing.pool != pool:
                found = "in no pool" if standing.pool is None else f"in pool {standing.pool}"
                got = got if pod.uid in evicted else f"{pod.name} {found}"
                subject = next((each for each in placed if each.pod.uid == pod.uid), None)
                yield Mismatch("pool", f"{pod.name} in pool {pool}", got, subject)
            elif queue is not None and queue not in paths.get(standing.queue, ()):
                yield Mismatch("queue", f"{pod.name} in queue {queue}", got)
            elif borrowing is not None and (
                standing.queue is None or standing.borrowing != borrowing
            ):
                expected = f"{pod.name} {'borrowing' if borrowing else 'guaranteed'}"
                yield Mismatch("borrowing", expected, got)
            else:
                continue
            return

    def _sequence(
        self, simulation: Simulation, by_uid: Mapping[str, Outcome]
    ) -> Iterator[Mismatch]:
        if not self._order:
            return
        positions = {each.pod.uid: position for position, each in enumerate(simulation.placements)}
        pods = [pod for group in self._order for pod in group]
        expected = _listed(self._expected["order"], ", then ")
        if unplaced := [by_uid[pod.uid] for pod in pods if pod.uid not in positions]:
            yield Mismatch("order", expected, _describe(unplaced), unplaced[0])
        elif any(
            max(positions[pod.uid] for pod in earlier) >= min(positions[pod.uid] for pod in later)
            for earlier, later in pairwise(self._order)
        ):
            pods.sort(key=lambda pod: positions[pod.uid])
            yield Mismatch("order", expected, _listed([pod.name for pod in pods], ", then "))


def _fate(gone: Preemption) -> str:
    victim = gone.victim
    verb = f"moved to {victim.destination}" if victim.destination else "evicted"
    return f"{victim.pod.full_name} {verb} {gone.grounds}"


def _standing_words(standing: Standing) -> str:
    if standing.queue is None:
        return "in no queue"
    return f"{'borrowing' if standing.borrowing else 'guaranteed'} in queue {standing.queue}"


def _describe(outcomes: Iterable[Outcome]) -> str:
    return _listed(
        [
            f"{each.pod.name} " + (f"on {each.node}" if each.node else f"waits as {each.reason}")
            for each in outcomes
        ]
    )


def _devices(names: Sequence[str]) -> str:
    return _listed(names) or "no device"


def _tally(counts: Mapping[str, int]) -> str:
    return _listed([f"{counts[name]} on {name}" for name in sorted(counts)]) or "none placed"


def _listed(items: Sequence[str], joint: str = ", ", shown: int = 10) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return joint.join(items[:shown]) + rest
