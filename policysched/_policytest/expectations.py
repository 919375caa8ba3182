"""What a test case expects, with every name resolved, and whether a simulation meets it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from policysched._engine import Reason
from policysched._files import advice
from policysched._model import Pod
from policysched._policytest.cluster import Scene
from policysched._policytest.file import Excerpt
from policysched._simulator import Outcome, Simulation, unbound_pods

_OF_PLACED = frozenset(["node", "same", "different"])
_OF_WAITING = frozenset(["waits", "refusedBy", "message"])
_OF_PODS = _OF_PLACED | _OF_WAITING | {"placed", "counts"}


@dataclass(frozen=True, slots=True)
class Miss:
    key: str  # of the expectation
    expected: str
    got: str
    subject: Outcome | None = None  # a pod whose fate shows why
    wanted_nodes: Sequence[str] = ()


class Expectation:
    def __init__(self, entry: Excerpt, scene: Scene, filters: Collection[str]) -> None:
        """Raises for a name that means nothing, and for whatever could not fail or not pass."""
        self.entry = entry
        self._wants = wants = entry.value
        self._scene = scene
        if wants.keys().isdisjoint(_OF_PODS if "pod" in wants else ["order", "evicted"]):
            raise entry.error(f"this expects nothing; add one of {', '.join(sorted(_OF_PODS))}")
        self._pods = self._unbound("pod", self._names("pod", scene.pods, "pod"))
        self._order = [
            self._unbound("order", [name]) for name in self._names("order", scene.pods, "pod")
        ]
        self._evicted = {
            pod.full_name
            for name in self._names("evicted", scene.pods, "pod")
            for pod in scene.pods[name]
        }
        names = self._names("node", scene.nodes, "node")
        self._nodes = [node.name for name in names for node in scene.nodes[name]]
        self._names("refusedBy", filters, "filter")
        nodes = [node for group in scene.nodes.values() for node in group]
        for key in ("same", "different", "by"):
            self._names(key, sorted({each for node in nodes for each in node.labels}), "node label")
        domains = {self._domain(node.name, wants.get("by")) for node in nodes}
        self._names("counts", sorted(filter(None, domains)), wants.get("by", "node"))
        self._placed = self._count_placed()

    def misses(self, simulation: Simulation) -> Iterator[Miss]:
        by_uid = {each.pod.uid: each for each in simulation.outcomes}
        outcomes = [by_uid[pod.uid] for pod in self._pods]
        placed = [each for each in outcomes if each.node]
        waiting = [each for each in outcomes if not each.node]
        if "counts" in self._wants and (miss := self._counts(placed, waiting)):
            yield miss
        elif len(placed) != self._placed:
            yield self._wrong_count(placed, waiting)
        else:
            yield from self._where(placed)
            yield from self._why_waiting(waiting)
        yield from self._sequence(simulation, by_uid)
        evicted = {each.victim.pod.full_name for each in simulation.preemptions}
        if "evicted" in self._wants and evicted != self._evicted:
            got = [
                f"{each.victim.pod.full_name} evicted for {each.preemptor.full_name}"
                for each in simulation.preemptions
            ]
            expected = f"{_some(sorted(self._evicted)) or 'nobody'} evicted"
            stuck = next((each for each in simulation.outcomes if not each.node), None)
            yield Miss("evicted", expected, _some(got) or "nobody evicted", None if got else stuck)

    def _names(self, key: str, known: Collection[str], noun: str) -> list[str]:
        written = self._wants.get(key, [])
        names = [written] if isinstance(written, str) else list(written)
        for name in names:
            if name not in known:
                raise self.entry.error(f'there is no {noun} "{name}"; {advice(name, known)}', [key])
        return names

    def _unbound(self, key: str, names: Iterable[str]) -> list[Pod]:
        pods = {pod.uid: pod for name in names for pod in self._scene.pods[name]}
        for pod in pods.values():
            if not unbound_pods([pod]):
                message = f"{pod.name} is not waiting for a node, so nothing is decided for it"
                raise self.entry.error(message, [key])
        return list(pods.values())

    def _count_placed(self) -> int:
        wants, total = self._wants, len(self._pods)
        implied = 0 if wants.keys() & _OF_WAITING else total
        placed = int(wants.get("placed", sum(wants.get("counts", {"": implied}).values())))
        if placed > total:
            raise self.entry.error(f"this expects {placed} pods to be placed, out of {total}")
        for key in wants:
            needed = 1 if key == "node" else 2
            if key in _OF_PLACED and placed < needed:
                message = f'"{key}" needs {needed} or more placed pods, and this expects {placed}'
                raise self.entry.error(message, [key])
            if key in _OF_WAITING and placed == total:
                message = f'"{key}" needs a pod that waits, and this expects all to be placed'
                raise self.entry.error(message, [key])
        return placed

    def _domain(self, node: str | None, label: str | None) -> str | None:
        return self._scene.label(node, label) if node and label else node

    def _wrong_count(self, placed: list[Outcome], waiting: list[Outcome]) -> Miss:
        subject = waiting[0] if len(placed) < self._placed else placed[-1]
        if 0 < self._placed < len(self._pods):
            expected = f"{self._placed} of {len(self._pods)} pods placed"
            return Miss("placed", expected, f"{len(placed)} placed", subject)
        goal = f"on {_some(self._nodes, ' or ')}" if self._nodes else "to be placed"
        expected = f"{subject.pod.name} {goal if self._placed else 'to wait'}"
        return Miss("pod", expected, _fates([subject]), subject)

    def _counts(self, placed: list[Outcome], waiting: list[Outcome]) -> Miss | None:
        wanted, label = Counter(self._wants["counts"]), self._wants.get("by")
        domains = [self._domain(each.node, label) or f"(no {label})" for each in placed]
        got = Counter(domains)
        if got == wanted:
            return None
        extra = [
            each for each, name in zip(placed, domains, strict=True) if got[name] > wanted[name]
        ]
        return Miss("counts", _tally(wanted), _tally(got), (extra or waiting or placed)[-1])

    def _where(self, placed: list[Outcome]) -> Iterator[Miss]:
        if self._nodes and (astray := [each for each in placed if each.node not in self._nodes]):
            expected = f"{astray[0].pod.name} on {_some(self._nodes, ' or ')}"
            yield Miss("node", expected, _fates(astray), astray[0], self._nodes)
        for key, distinct in (("same", 1), ("different", len(placed))):
            if label := self._wants.get(key):
                domains = [self._domain(each.node, label) for each in placed]
                if None in domains or len(set(domains)) != distinct:
                    expected = f"{'one' if key == 'same' else 'a different'} {label} for every pod"
                    got = [
                        f"{each.pod.name} on {each.node} ({domain or f'no {label}'})"
                        for each, domain in zip(placed, domains, strict=True)
                    ]
                    yield Miss(key, expected, _some(got), placed[-1])

    def _why_waiting(self, waiting: list[Outcome]) -> Iterator[Miss]:
        reason, rule, words = (self._wants.get(key) for key in ("waits", "refusedBy", "message"))
        for each in waiting:
            name = each.pod.name
            if each.reason == Reason.ERROR or reason not in (None, True, each.reason):
                detail = f" as {reason}" if isinstance(reason, str) else ""
                yield Miss("waits", f"{name} to wait{detail}", _fates([each]), each)
            elif rule and rule not in each.rules:
                got = f"{name} refused by {_some(each.rules) or 'no filter'}"
                yield Miss("refusedBy", f"{name} refused by {rule}", got, each)
            elif words and words not in (each.message or ""):
                yield Miss("message", f'{name} to say "{words}"', "another message", each)
            else:
                continue
            return

    def _sequence(self, simulation: Simulation, by_uid: Mapping[str, Outcome]) -> Iterator[Miss]:
        if not self._order:
            return
        turns = {each.pod.uid: turn for turn, each in enumerate(simulation.placements)}
        pods = [pod for group in self._order for pod in group]
        expected = _some(self._wants["order"], ", then ")
        if stuck := [by_uid[pod.uid] for pod in pods if pod.uid not in turns]:
            yield Miss("order", expected, _fates(stuck), stuck[0])
        elif any(
            max(turns[pod.uid] for pod in earlier) >= min(turns[pod.uid] for pod in later)
            for earlier, later in pairwise(self._order)
        ):
            pods.sort(key=lambda pod: turns[pod.uid])
            yield Miss("order", expected, _some([pod.name for pod in pods], ", then "))


def _fates(outcomes: Iterable[Outcome]) -> str:
    return _some(
        [
            f"{each.pod.name} " + (f"on {each.node}" if each.node else f"waits as {each.reason}")
            for each in outcomes
        ]
    )


def _tally(counts: Mapping[str, int]) -> str:
    return _some([f"{counts[name]} on {name}" for name in sorted(counts)]) or "none placed"


def _some(items: Sequence[str], joint: str = ", ", shown: int = 10) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return joint.join(items[:shown]) + rest
