"""A queue's own jobs on a private cluster the size of its guarantee."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from policysched._compiler import Bundle, compile_checked
from policysched._language import Quota, guarantees
from policysched._model import (
    ClusterReader,
    DeviceClass,
    Node,
    Object,
    Pod,
    Slice,
    counted,
    is_gpu,
    serves_a_node,
)
from policysched._simulator.cluster import SimulatedCluster
from policysched._simulator.replay.fates import Fates, Means, bounded, means
from policysched._simulator.replay.figures import Summary
from policysched._simulator.replay.history import JobRecord
from policysched._simulator.replay.plays import EditedTrace, Play
from policysched._trace import Arrival, NodeGone, Put, TraceEvent

_SAME_SECONDS = 1.0
_GPUS = Quota("gpu")


class Team(Struct, frozen=True, kw_only=True, rename="camel"):
    """A queue or a department, and the size of its private cluster."""

    queue: str
    is_department: bool
    jobs: int
    nodes: int = 0
    gpus: float = 0


class Alone(Team, frozen=True, kw_only=True):
    """Both sides are over the jobs that can finish alone."""

    cannot_run_alone: int = 0
    unfinished_only_when_sharing: int = 0
    sharing: Means
    alone: Means | None = None
    loses: bool = False


class Private(NamedTuple):
    row: Team
    queues: Collection[str]  # itself, or those beneath it
    play: Play | None  # None if it has no guarantee, or no node has what that names
    is_short: bool = False  # the whole cluster has less than its guarantee

    def outcome(self, shared: Sequence[Fates], alone: Sequence[Fates]) -> Alone:
        """From the plays of each shift."""
        own = [e.only(np.array([name in self.queues for name in e.queue], bool)) for e in shared]
        if not alone:
            sharing = means([bounded([each])[0] for each in own])
            return Alone(**asdict(self.row), sharing=sharing, cannot_run_alone=self.row.jobs)
        pairs = [
            [each.only(~np.isin(each.key, pair[1].unfinished)) for each in pair]
            for pair in zip(own, alone, strict=True)
        ]
        ours, theirs = map(means, zip(*map(bounded, pairs), strict=True))
        too_large, stuck = len(alone[0].unfinished), max(len(e.unfinished) for e, _ in pairs)
        if too_large >= self.row.jobs:
            return self.outcome(shared, ())
        longer = max(ours.wait - theirs.wait, ours.delay - theirs.delay)
        return Alone(
            **asdict(self.row),
            cannot_run_alone=too_large,
            unfinished_only_when_sharing=stuck,
            sharing=ours,
            alone=theirs,
            loses=bool(stuck) or longer > _SAME_SECONDS,
        )


def private_clusters(play: Play, shared: Summary) -> Iterator[Private]:
    """For each department and queue that had a job in the shared play."""
    tree, site = shared.history.tree, _Site(play)
    promised = guarantees(play.bundle.checked.queues)
    for name, figures in (shared.by_department | shared.by_queue).items():
        if name is None or not figures.jobs:
            continue
        row = Team(queue=name, is_department=name in shared.by_department, jobs=figures.jobs)
        queues = {each for each in shared.by_queue if each and name in tree.path(each)}
        jobs = [each for each in shared.history.jobs if each.queue in queues]
        spec = tree.spec(name)
        amounts = dict(promised[spec.name]) if spec else {}
        nodes = site.choose(amounts, Counter(each.node for each in jobs))
        if not (spec and nodes):
            yield Private(row, queues, None)
            continue
        # Nodes come whole, so a limit takes away what they have beyond the guarantee.
        gpus = sum(amount for quota, amount in amounts.items() if is_gpu(quota.resource))
        has = {quota: site.total(quota, nodes) for quota in (_GPUS, *amounts)}
        wanted = {_GPUS: Fraction(gpus)} | amounts
        limit = {quota: amount for quota, amount in wanted.items() if has[quota] > amount}
        bundle = _apart(play.bundle, spec.name, limit)
        yield Private(
            replace(row, nodes=len(nodes), gpus=float(min(has[_GPUS], wanted[_GPUS]))),
            queues,
            _Tenant(jobs, nodes).play(play._replace(bundle=bundle)),
            is_short=any(has[quota] < amount for quota, amount in amounts.items()),
        )


class _Site:
    """Every node that the play ever has."""

    def __init__(self, play: Play) -> None:
        trace, items = play.trace, list(play.objects)
        self._passing: set[str] = set()  # the nodes that come late, or go
        known = {each.name for each in items if isinstance(each, Node)}
        for event in trace.events(play.objects):
            if isinstance(event, Arrival) and not trace.nodes:
                break
            if isinstance(event, NodeGone):
                self._passing.add(event.name)
            elif isinstance(event, Put) and not isinstance(event.item, Node):
                items.append(event.item)
            elif isinstance(event, Put) and event.item.name not in known:
                items.append(event.item)
                known.add(event.item.name)
                self._passing |= {event.item.name} if event.at > trace.start else set()
        hardware = [each for each in items if isinstance(each, Node | Slice | DeviceClass)]
        simulated = SimulatedCluster(play.bundle, hardware, trace.start, play.settings)
        list(simulated.schedule())  # the engine counts devices when it steps
        self._cluster: ClusterReader = simulated.engine.cluster

    def choose(self, amounts: Mapping[Quota, Fraction], starts: Counter[str]) -> set[str]:
        """The fewest that have the amounts, first from those on which the jobs are known to run."""
        chosen: set[str] = set()
        for quota in sorted(amounts, key=lambda e: (not is_gpu(e.resource), e.pool is None)):
            has, lacking = self._amounts(quota), amounts[quota] - self.total(quota, chosen)
            nodes = [e for e in self._cluster.nodes.items if e and has[e.name]]
            nodes.sort(key=lambda e: (-has[e.name], -starts[e.name], e.name))
            nodes.sort(key=lambda e: (not e.is_up, e.name in self._passing, not starts[e.name]))
            for name in (each.name for each in nodes if each.name not in chosen):
                if lacking > 0:
                    chosen.add(name)
                    lacking -= has[name]
        return chosen

    def total(self, quota: Quota, nodes: Collection[str]) -> Fraction:
        has = self._amounts(quota)
        return sum((has[name] for name in nodes), Fraction())

    def _amounts(self, quota: Quota) -> dict[str, Fraction]:
        """By node, in the language's units."""
        nodes, pools = self._cluster.nodes, self._cluster.pools
        column = counted(quota.resource, lambda name: nodes.ledger(name).allocatable)
        column = column if quota.pool is None else column * pools.nodes_in([quota.pool])
        thousandths = 1 if quota.resource == "cpu" else 1000
        return {
            node.name: Fraction(round(float(column[row]) * thousandths), 1000)
            for row, node in enumerate(nodes.items)
            if node
        }


def _apart(bundle: Bundle, name: str, limit: Mapping[Quota, Fraction]) -> Bundle:
    """The queue has no parent, and no queue outside it keeps any room."""
    checked, parents = bundle.checked, {e.name: e.parent for e in bundle.checked.queues}

    def is_inside(queue: str | None) -> bool:
        return queue is not None and (queue == name or is_inside(parents[queue]))

    queues = tuple(
        dataclasses.replace(each, parent=None, limit=limit)
        if each.name == name
        else dataclasses.replace(each, keep=each.keep if is_inside(each.name) else {})
        for each in checked.queues
    )
    return compile_checked(dataclasses.replace(checked, queues=queues), bundle.sources)


class _Tenant:
    """Cuts a play down to some jobs and some nodes."""

    def __init__(self, jobs: Sequence[JobRecord], nodes: Collection[str]) -> None:
        self._nodes = nodes
        self._positions = {at for e in jobs if e.is_job for at in (e.position, *e.joined)}
        self._running = {(each.namespace, each.name) for each in jobs if not each.is_job}

    def play(self, shared: Play) -> Play:
        kept = (self._pod(e) if isinstance(e, Pod) else e for e in shared.objects if self._has(e))
        return shared._replace(
            objects=[each for each in kept if each is not None],
            trace=EditedTrace(shared.trace, shared.objects, self._events),
            faults=[each for each in shared.faults if each.name in self._nodes],
        )

    def _events(self, events: Iterator[TraceEvent]) -> Iterator[TraceEvent]:
        for event in events:
            match event:
                case Arrival(is_job=True) if event.position not in self._positions:
                    pass
                case Arrival(is_job=False):
                    if pod := self._pod(event.pods[0]):
                        yield event._replace(pods=(pod,))
                case Put(item=item) if not self._has(item):
                    pass
                case NodeGone(name=name) if name not in self._nodes:
                    pass
                case _:
                    yield event

    def _has(self, item: Object) -> bool:
        if isinstance(item, Slice) and item.node:
            return item.node in self._nodes
        return not isinstance(item, Node) or item.name in self._nodes

    def _pod(self, pod: Pod) -> Pod | None:
        """One that is no job. If it is the tenant's and ran elsewhere, it needs room here."""
        if serves_a_node(pod):
            return pod if not pod.node_name or pod.node_name in self._nodes else None
        if (pod.namespace, pod.name) not in self._running:
            return None
        return pod if pod.node_name in self._nodes else replace(pod, node_name="", phase="Pending")
