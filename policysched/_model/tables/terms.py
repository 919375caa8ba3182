"""The assigned pods' affinity terms, indexed to find those that select a new pod."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, KeysView, Sequence
from typing import NamedTuple

import numpy as np

from policysched._model.objects.constraints import PodTerm
from policysched._model.objects.selectors import Requirement, Selector
from policysched._model.sharing import Labels
from policysched._model.tables.columns import Index, Mask, Rows

_WEIGHT_OF_REQUIRED = 1  # kube-scheduler's default hardPodAffinityWeight
_FEW_TERMS = 8  # matching this many one by one takes about as long as matching any number at once


def marks_of(labels: Labels) -> Iterator[Hashable]:
    """What a pod with these labels can be found by: each pair, each key, and None."""
    yield None
    yield from labels
    yield from labels.items()


def marks_needed_by(selector: Selector | None) -> Collection[Hashable]:
    """Every pod that the selector matches has one of these marks."""
    if selector is None:
        return ()
    for each in selector.requirements:
        if each.operator == "In":
            return [(each.key, value) for value in each.values or ()]
    return [next((each.key for each in selector.requirements if each.operator == "Exists"), None)]


def signed_weight(term: PodTerm) -> int:
    weight = _WEIGHT_OF_REQUIRED if term.weight is None else term.weight
    return -weight if term.repels else weight


class _Selectors:
    """Many selectors, matched at once by counting each one's unmet requirements."""

    def __init__(self, selectors: Sequence[Selector | None]) -> None:
        # The counts for no labels at all, and how each mark changes them.
        self._unmet = np.array([selector is None for selector in selectors], np.intp)
        changes: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)
        self._comparisons: list[tuple[int, Requirement]] = []
        for position, selector in enumerate(selectors):
            for each in selector.requirements if selector else ():
                if each.operator in ("Gt", "Lt"):
                    self._comparisons.append((position, each))
                    continue
                is_positive = each.operator in ("In", "Exists")
                self._unmet[position] += is_positive
                pairs = {(each.key, value) for value in each.values or ()}
                for mark in pairs if each.operator in ("In", "NotIn") else (each.key,):
                    changes[mark][position] += -1 if is_positive else 1
        self._changes = {mark: np.array([*each.items()]).T for mark, each in changes.items()}

    def matching(self, labels: Labels) -> Mask:
        unmet = self._unmet.copy()
        for mark in marks_of(labels):
            if (change := self._changes.get(mark)) is not None:
                unmet[change[0]] += change[1]
        for position, each in self._comparisons:
            unmet[position] += not each.accepts(labels.get(each.key))
        matched: Mask = unmet == 0
        return matched


class Newcomer(NamedTuple):
    """What a term selects by."""

    namespace: str
    namespace_labels: Labels
    labels: Labels


class _OneTerm:
    def __init__(self, term: PodTerm) -> None:
        self.terms = (term,)

    def weights(self, pod: Newcomer, keys: KeysView[str]) -> dict[str, float]:
        (term,) = self.terms
        applies = term.topology_key in keys and term.matches(*pod)
        return {term.topology_key: signed_weight(term)} if applies else {}


class _ManyTerms:
    """One pod's terms, where it has so many that they would slow down every other pod."""

    def __init__(self, terms: tuple[PodTerm, ...]) -> None:
        self.terms = terms
        self._selectors = _Selectors([term.selector for term in terms])
        self._namespace_selectors = _Selectors([term.namespace_selector for term in terms])
        naming = defaultdict(list)
        for position, term in enumerate(terms):
            for namespace in term.namespaces:
                naming[namespace].append(position)
        self._naming = {namespace: np.array(each) for namespace, each in naming.items()}
        keys = dict.fromkeys(term.topology_key for term in terms)
        self._code_of = {key: code for code, key in enumerate(keys)}
        self._key_codes = np.array([self._code_of[term.topology_key] for term in terms])
        self._weights = np.array([signed_weight(term) for term in terms], np.float64)

    def weights(self, pod: Newcomer, keys: KeysView[str]) -> dict[str, float]:
        selecting = self._namespace_selectors.matching(pod.namespace_labels)
        if pod.namespace in self._naming:
            selecting[self._naming[pod.namespace]] = True
        selecting &= self._selectors.matching(pod.labels)
        sums = np.bincount(self._key_codes, self._weights * selecting)
        weights = {key: float(sums[self._code_of[key]]) for key in self._code_of.keys() & keys}
        return {key: weight for key, weight in weights.items() if weight}


_Entry = _OneTerm | _ManyTerms


class Selection(NamedTuple):
    """Terms that select a pod. The same pods have all of them, and they share a topology key."""

    source: Hashable  # equal for the same terms, for as long as any pod has them
    topology_key: str
    weight: float  # their sum, which is negative for anti-affinity
    rows: Rows  # of the pods that have them


class TermIndex:
    def __init__(self) -> None:
        self._entries: dict[tuple[PodTerm, ...], _Entry] = {}
        self._by_mark: dict[Hashable, dict[_Entry, None]] = {}
        self._owners = Index()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, row: int, terms: tuple[PodTerm, ...]) -> None:
        for part in _parts(terms):
            entry = self._entries.get(part)
            if entry is None:
                entry = self._entries[part] = _ManyTerms(part) if part[1:] else _OneTerm(*part)
                for mark in _marks(entry):
                    self._by_mark.setdefault(mark, {})[entry] = None
            self._owners.add(entry, row)

    def remove(self, row: int, terms: tuple[PodTerm, ...]) -> None:
        for part in _parts(terms):
            entry = self._entries[part]
            self._owners.discard(entry, row)
            if entry not in self._owners:
                del self._entries[part]
                for mark in _marks(entry):
                    del self._by_mark[mark][entry]
                    if not self._by_mark[mark]:
                        del self._by_mark[mark]

    def about(self, labels: Labels) -> Iterator[PodTerm]:
        """The terms that might select these labels, in some namespace."""
        for mark in marks_of(labels):
            for entry in self._by_mark.get(mark, ()):
                yield from entry.terms

    def selecting(self, pod: Newcomer, topology_keys: KeysView[str]) -> list[Selection]:
        """Only terms with one of the topology keys count."""
        marks = filter(self._by_mark.__contains__, marks_of(pod.labels))
        entries = {entry: None for mark in marks for entry in self._by_mark[mark]}
        return [
            Selection(entry, key, weight, self._owners.rows(entry))
            for entry in entries
            for key, weight in entry.weights(pod, topology_keys).items()
        ]


def _parts(terms: tuple[PodTerm, ...]) -> list[tuple[PodTerm, ...]]:
    """A few terms are filed one by one, since pods of different workloads may share some."""
    return [terms] if len(terms) > _FEW_TERMS else [(term,) for term in terms]


def _marks(entry: _Entry) -> set[Hashable]:
    return {mark for term in entry.terms for mark in marks_needed_by(term.selector)}
