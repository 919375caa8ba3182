"""A gang's members, sorted into kinds that are interchangeable, and the room there is for each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Placer
from policysched._language import Reads
from policysched._model import Floats, Mask, Pod, Storage, View, claims_of
from policysched._plugins import Filter, private_needs, required_terms, selects, volume_slots

_CHANGES_WITH_PLACEMENTS = Reads.USAGE | Reads.PLACED_PODS | Reads.KUBE
_VOLUMES = "kubernetes/volumes"


@dataclass(slots=True, eq=False)
class MemberClass:
    members: list[PendingPod]
    # The filters that no sibling's arrival can turn from false to true, and whose verdicts on a
    # set of members do not depend on the order in which those were placed.
    steady: list[Filter]
    one_per_node: Mask | bool

    @property
    def sample(self) -> PendingPod:
        return self.members[0]

    @property
    def order_matters(self) -> bool:
        return len(self.steady) < len(self.sample.rules.filters)

    @property
    def needs_only_room(self) -> bool:
        pod = self.sample.pod
        return not (self.order_matters or pod.spec.pod_terms or pod.spec.ports or pod.mounts)

    @property
    def _each_needs_volumes(self) -> bool:
        """Members of one kind mount either the same claims or wholly different ones."""
        first, last = self.sample.pod, self.members[-1].pod
        checked = first.mounts and any(rule.name == _VOLUMES for rule in self.steady)
        return bool(checked) and claims_of(first) != claims_of(last)

    def slots(self, placer: Placer, view: View, among: Mask | None = None) -> Floats:
        """No more members than this can ever be added to each node."""
        # The last to be seated: one that has a seat already is tied to it by its volumes.
        usable = placer.feasible(self.members[-1], view, among, self.steady)
        view = view.adding(placer.nominator.binding_on(self.sample))
        slots = np.where(self.one_per_node, 1.0, view.free("pods"))
        for resource, amount in self.sample.pod.requests.items():
            np.minimum(slots, np.floor(view.free(resource) / amount), out=slots)
        if self._each_needs_volumes:
            np.minimum(slots, volume_slots(self.members[-1].pod, view), out=slots)
        slots *= usable
        return slots


def classes_of(placer: Placer, members: Sequence[PendingPod], view: View) -> list[MemberClass]:
    """The hardest first: the kind with the fewest places to go."""
    telling_keys = sorted({key for each in members for key in _selected_keys(placer, each.pod)})
    kinds: dict[Hashable, list[PendingPod]] = {}
    claims = Counter(key for each in members if each.pod.mounts for key in claims_of(each.pod))
    for member in members:
        pod = member.pod
        labels = tuple(map(pod.labels.get, telling_keys))
        kinds.setdefault((_shape(member, view, claims), labels), []).append(member)
    choosy = _differ_in_taste(claims, placer.cluster.storage)
    classes = [
        MemberClass(alike, _steady_filters(alike[0], choosy), _one_per_node(placer, alike[0].pod))
        for alike in kinds.values()
    ]
    if len(classes) > 1:
        classes.sort(key=lambda each: each.slots(placer, view).sum())
    return classes


def _shape(member: PendingPod, view: View, claims: Counter[str]) -> Hashable:
    """Members that each have claims of their own are alike if those ask for the same."""
    pod = member.pod
    own_claims = pod.mounts and all(claims[key] == 1 for key in claims_of(pod))
    needs = private_needs(pod, view.cluster.storage) if own_claims else None
    return member.shape(view) if needs is None else (member.shape_without_volumes(view), needs)


def _differ_in_taste(keys: Iterable[str], storage: Storage) -> bool:
    """Whether who comes first decides who finds a volume. By size alone it does not."""
    claims = filter(None, map(storage.claims.get, keys))
    tastes = {each.want._replace(size=0) for each in claims if not each.bound}
    formats = [each.format for each in tastes if each.format.storage_class in storage.free_volumes]
    return len(set(formats)) < len(formats)


def _selected_keys(placer: Placer, pod: Pod) -> set[str]:
    """Only labels that some selector reads tell members apart; an index label does not."""
    terms = (*pod.spec.pod_terms, *placer.cluster.pods.terms_about(pod.labels))
    selectors = [term.selector for term in terms] + [each.selector for each in pod.spec.spread]
    keys = {each.key for selector in selectors if selector for each in selector.requirements}
    return keys.union(*(spread.match_label_keys for spread in pod.spec.spread))


def _steady_filters(pending: PendingPod, choosy: bool) -> list[Filter]:
    pod = pending.pod
    unsteady = {_VOLUMES} if choosy and pod.mounts else set()
    if required_terms(pod, repels=False):
        unsteady.add("kubernetes/podAffinity")
    if any(spread.hard for spread in pod.spec.spread):
        unsteady.add("kubernetes/spread")
    return [
        rule
        for rule in pending.rules.filters
        if (
            rule.name not in unsteady
            if rule.builtin
            else not rule.rule.expr.reads & _CHANGES_WITH_PLACEMENTS
        )
    ]


def _one_per_node(placer: Placer, pod: Pod) -> Mask | bool:
    alone: Mask | bool = bool(pod.spec.ports)
    for term in required_terms(pod, repels=True):
        if selects(term, pod, placer.cluster):
            alone = alone | placer.cluster.nodes.label(term.topology_key).present()
    return alone
