"""The pods that are on nodes, or nominated to them, as columns."""

import math
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike

from policysched._model.allocation import Allocation
from policysched._model.objects.constraints import PodTerm
from policysched._model.objects.pod import Pod
from policysched._model.objects.selectors import Requirement, Selector
from policysched._model.objects.spec import Spec
from policysched._model.queues.standing import NO_QUEUE, Standing, queue_code
from policysched._model.sharing import Labels
from policysched._model.tables.columns import NO_ROWS, Coded, Floats, Index, Mask, Rows, grown
from policysched._model.tables.labels import RareLabels
from policysched._model.tables.table import Table, satisfying
from policysched._model.tables.terms import TermIndex

# Following one move takes about as long as sorting this many rows, so a reader that has fallen
# off the end of the journal loses nothing by starting again from the columns.
_ROWS_PER_MOVE = 64
_SHORTEST_JOURNAL = 64

SYSTEM_CRITICAL = 2_000_000_000  # the least such priority
BELOW_ALL = -(2**31) - 1  # as a priority


class AssignedPod(NamedTuple):
    """A pod on a node, with what was settled when it was put there."""

    pod: Pod
    node: str
    gang: str | None = None  # `namespace/group`
    allocations: tuple[Allocation, ...] = ()
    unevictable: str = ""  # why no preemptor can count on its room, as in "pod NAME ..."
    standing: Standing = NO_QUEUE
    since: float = 0.0  # when it got its node
    ends_by: float = math.inf  # according to its time limit
    is_ours: bool = True
    is_going_soon: bool = False  # it is terminating, with little of its grace period left
    is_oversized: bool = False  # a resize of it took its queue past the limit
    is_stranded: bool = False  # its gang is broken, and can neither be repaired nor start again
    is_lost: bool = False  # it is past its grace period, on a node that cannot be reached
    moved_at: float = -math.inf  # when the pod that it replaces was moved

    @property
    def priority(self) -> int:
        """As a victim."""
        return BELOW_ALL if self.is_stranded else self.pod.spec.priority

    @property
    def labels(self) -> Labels:
        return self.pod.labels

    @property
    def is_leaving(self) -> bool:
        """Whether it will make room without being evicted, or evicted again."""
        is_victim = self.pod.terminating and self.pod.preempted
        return (is_victim or self.is_going_soon) and not self.unevictable


def serves_a_node(pod: Pod) -> bool:
    """A DaemonSet's pod, or a static one."""
    return pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node")


def serves_cluster(pod: Pod) -> bool:
    """A system-critical pod, a DaemonSet's or a static one."""
    return pod.priority >= SYSTEM_CRITICAL or serves_a_node(pod)


class Move(Struct, frozen=True):
    assigned: AssignedPod
    node_row: int
    sign: int  # 1 where it came, -1 where it left


class PodTable(Table[AssignedPod]):
    """Rows that are `counted` hold placed pods. The other used rows hold nominations."""

    _code_type: ClassVar[DTypeLike] = np.int32

    def __init__(self) -> None:
        super().__init__()
        self.node_rows: Rows = NO_ROWS
        self.counted: Mask = np.zeros(0, np.bool_)
        self.traits = Index()
        self.forbidding_terms = TermIndex()  # required anti-affinity
        self.scoring_terms = TermIndex()  # every other term
        self.moves = 0
        self._journal: deque[Move] = deque()  # the latest of the `moves`
        self._rare_labels = RareLabels(self.items, self._label_keys)
        self._priorities: Counter[int] = Counter()

    def assigned(self, row: int) -> AssignedPod:
        assigned = self.items[row]
        assert assigned is not None
        return assigned

    def add(self, assigned: AssignedPod, node_row: int, *, counted: bool) -> int:
        row = self._take_row()
        self.node_rows[row] = node_row
        self.counted[row] = counted
        self._write(row, assigned)
        self._rare_labels.add(row, assigned.pod.labels)
        spec = assigned.pod.spec
        for index, terms in self._terms_of(spec) if spec.pod_terms else ():
            index.add(row, terms)
        for trait in _traits_of(spec) if spec.ports else ():
            self.traits.add(trait, row)
        if counted:
            self._record(Move(assigned, node_row, 1))
        return row

    def remove(self, row: int) -> None:
        assigned = self.assigned(row)
        if self.counted[row]:
            self._record(Move(assigned, int(self.node_rows[row]), -1))
        self.counted[row] = False
        self._write(row, None)
        self._rare_labels.remove(row, assigned.labels)
        self._spare_rows.append(row)
        spec = assigned.pod.spec
        for trait in _traits_of(spec) if spec.ports else ():
            self.traits.discard(trait, row)
        for index, terms in self._terms_of(spec) if spec.pod_terms else ():
            index.remove(row, terms)

    def replace(self, row: int, assigned: AssignedPod) -> None:
        """Swaps in a changed copy of a placed pod, which has the same spec and keeps its row."""
        old, node_row = self.assigned(row), self.node_rows.item(row)
        if is_relabelled := old.pod.labels != assigned.pod.labels:
            self._write(row, None)
            self._rare_labels.remove(row, old.labels)
        self._write(row, assigned)
        if is_relabelled:
            self._rare_labels.add(row, assigned.labels)
        self._journal.extend((Move(old, node_row, -1), Move(assigned, node_row, 1)))
        self.moves += 2

    def refresh(self, row: int, assigned: AssignedPod) -> None:
        """Swaps in a newer copy that differs, to a rule, at most in when it got its node."""
        if assigned.since == self.assigned(row).since:
            self.items[row] = assigned
        else:
            self._write(row, assigned)

    def moves_since(self, moves: int) -> list[Move] | None:
        """Those after the first `moves`, in order. None if the journal does not go back so far."""
        missed = self.moves - moves
        if missed > len(self._journal):
            return None
        return list(islice(reversed(self._journal), missed))[::-1] if missed else []

    def lowest_priority(self) -> float:
        return min(self._priorities, default=math.inf)

    def namespaces(self) -> Coded:
        return self.coded("namespace", lambda each: each.pod.namespace)

    def priorities(self) -> Floats:
        return self.numbers("priority", lambda each: each.priority)

    def since(self) -> Floats:
        return self.numbers("since", lambda each: each.since)

    def ends_by(self) -> Floats:
        return self.numbers("ends by", lambda each: each.ends_by)

    def terminating(self) -> Floats:
        return self.numbers("terminating", lambda each: each.pod.terminating)

    def leaving(self) -> Floats:
        return self.numbers("leaving", lambda each: each.is_leaving)

    def going_soon(self) -> Floats:
        return self.numbers("going soon", lambda each: each.is_going_soon and each.is_leaving)

    def queue_codes(self) -> Floats:
        return self.numbers("queue", lambda each: queue_code(each.standing.queue))

    def queue_names(self) -> Coded:
        return self.coded("queue name", lambda each: each.standing.queue)

    def coverages(self) -> Coded:
        return self.coded("coverage", lambda each: each.standing.coverage)

    def unevictable(self) -> Floats:
        return self.numbers("unevictable", lambda each: bool(each.unevictable))

    def gangs(self) -> Coded:
        return self.coded("gang", lambda each: each.gang)

    def charges(self, resource: str) -> Floats:
        return self.numbers(
            ("charge", resource), lambda each: each.pod.resources.charges.get(resource, 0)
        )

    def selected_by(self, selector: Selector | None) -> Rows:
        """The used rows, of any namespace, whose labels match."""
        if selector is None:
            return NO_ROWS
        wanted: set[int] | None = None
        unwanted: set[int] = set()
        common: list[Requirement] = []
        for each in selector.requirements:
            if (exceptions := self._rare_labels.exceptions(each)) is None:
                common.append(each)
            elif each.accepts(None):
                unwanted |= exceptions
            else:
                wanted = exceptions if wanted is None else wanted & exceptions
        if wanted is not None:
            rows = np.array(sorted(wanted - unwanted), np.intp)
        else:
            first = next((each for each in common if not each.accepts(None)), None)
            if first is None:
                mask = self.namespaces().present()
            else:
                common.remove(first)
                mask = satisfying(self.label(first.key), first)
            if unwanted:
                mask[list(unwanted)] = False
            rows = mask.nonzero()[0]
        for each in common:
            rows = rows[satisfying(self.label(each.key).at(rows), each)]
        return rows

    def selected_in(self, namespace: str, selector: Selector | None) -> Rows:
        rows = self.selected_by(selector)
        return rows[self.namespaces().at(rows).among((namespace,))]

    def _terms_of(self, spec: Spec) -> Iterator[tuple[TermIndex, tuple[PodTerm, ...]]]:
        terms = spec.pod_terms
        yield self.forbidding_terms, tuple(t for t in terms if t.repels and t.weight is None)
        yield self.scoring_terms, tuple(t for t in terms if not t.repels or t.weight is not None)

    def _record(self, move: Move) -> None:
        self.moves += 1
        self._journal.append(move)
        priority = move.assigned.priority
        self._priorities[priority] += move.sign
        if not self._priorities[priority]:
            del self._priorities[priority]

    def _resize(self) -> None:
        super()._resize()
        self.node_rows = grown(self.node_rows, self.size)
        self.counted = grown(self.counted, self.size)
        self._journal = deque(self._journal, _SHORTEST_JOURNAL + self.size // _ROWS_PER_MOVE)


def _traits_of(spec: Spec) -> Iterator[Hashable]:
    for port in spec.ports:
        yield port
        yield (port.protocol, port.port)
