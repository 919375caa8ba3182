"""`kube.spread`: topology spread constraints that must hold."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterator, Sequence

import msgspec
import numpy as np

from policysched._model import (
    NO_ROWS,
    Change,
    Cluster,
    Event,
    Floats,
    Mask,
    Node,
    NodeTable,
    Pod,
    Rows,
    Selector,
    Spread,
    Tally,
    View,
    marks_needed_by,
    marks_of,
)
from policysched._plugins.node_affinity import selected_nodes
from policysched._plugins.pod_affinity import label_values
from policysched._plugins.protocols import Attempt, FilterPlugin, Verdict
from policysched._plugins.taints import tolerated_nodes
from policysched._plugins.unplaced import Limit, Need, Unplaced, head_count, slots_by_domain

_REASON = "node(s) didn't match pod topology spread constraints"


class TopologySpread(FilterPlugin):
    name = "spread"
    wakes_on = frozenset(
        {
            Change.POD_PLACED,
            Change.POD_GONE,
            Change.POD_RELABELLED,
            Change.NODE_ADDED,
            Change.NODE_LABELS,
            Change.NODE_TAINTS,
            Change.NODE_REMOVED,
        }
    )

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not attempt.pod.spec.spread:
            return ()
        constraints = constraints_of(attempt.pod, hard=True)
        keys = tuple(each.topology_key for each in constraints)
        verdicts = []
        for constraint in constraints:
            has_key = having_keys(attempt.nodes, (constraint.topology_key,))
            verdicts.append(Verdict(has_key, f"{_REASON} (missing required label)"))
            if constraint.topology_key not in attempt.nodes.label_keys():
                break  # no node is left to judge, however many constraints follow
            verdicts.append(Verdict(_within_skew(attempt, constraint, keys), _REASON, True))
        return verdicts

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        constraints = constraints_of(pod, hard=True)
        if event.change is Change.NODE_TAINTS:
            return any(each.honours_taints for each in constraints)
        return not event.pods or any(
            other.namespace == pod.namespace and each.selector.matches(other.labels)
            for other in event.pods
            for each in constraints
            if each.selector is not None
        )

    def topics(self, attempt: Attempt) -> Collection[Hashable]:
        pod = attempt.pod
        selectors = [each.selector for each in constraints_of(pod, hard=True)]
        return {(pod.namespace, mark) for each in selectors for mark in marks_needed_by(each)}

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterator[Hashable]:
        return ((other.namespace, mark) for mark in marks_of(other.labels))

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return any(each.hard for each in pod.spec.spread)

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        pod = attempt.pod
        if not (hard := [each for each in pod.spec.spread if each.hard]):
            return None
        extra = {key for each in hard for key in each.match_label_keys}
        return (pod.namespace, *(label_values([pod], [e.selector for e in hard], extra) or ()))

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        constraints = {each for pod in members for each in pod.spec.spread}
        extra = {key for each in constraints for key in each.match_label_keys}
        return label_values(members, [each.selector for each in constraints], extra)

    def order_matters(self, pod: Pod, members: Sequence[Pod], cluster: Cluster) -> bool:
        return self.depends_on_neighbours(pod)

    def capacity(self, alike: Sequence[Pod], view: View) -> Floats | None:
        keys = tuple(each.topology_key for each in alike[0].spec.spread if each.hard)
        return np.where(having_keys(view.cluster.nodes, keys), np.inf, 0) if keys else None

    def limits(self, gang: Sequence[Unplaced], view: View) -> Iterator[Limit]:
        return (each.limit() for each in self._shared(gang, view))

    def needs(
        self, gang: Sequence[Unplaced], spare: int, view: View, room: Floats
    ) -> Iterator[Need]:
        return filter(None, (each.need(spare, room) for each in self._shared(gang, view)))

    def _shared(self, gang: Sequence[Unplaced], view: View) -> Iterator["_SharedConstraint"]:
        found: dict[Hashable, _SharedConstraint] = {}
        for members in gang:
            pod = members.pod
            constraints = constraints_of(pod, hard=True) if self in members.plugins else []
            keys = tuple(each.topology_key for each in constraints)
            for each in constraints:
                if each.selector is None or not each.selector.requirements:
                    continue
                attempt = Attempt(pod, view, now=0)
                nodes = contributing(attempt, each, keys)
                key = (each, pod.namespace, each.selector.matches(pod.labels), nodes.tobytes())
                if key not in found:
                    found[key] = _SharedConstraint(attempt, each, nodes, gang)
                found[key].members.append(members)
        return iter(found.values())

    def describe(self, attempt: Attempt, node: Node, row: int) -> Iterator[str]:
        constraints = constraints_of(attempt.pod, hard=True)
        keys = tuple(each.topology_key for each in constraints)
        if absent := [key for key in keys if key not in node.labels]:
            yield f'labels["{absent[0]}"] is missing, and the pod spreads over it'
            return
        for each in constraints:
            key, counted = each.topology_key, contributing(attempt, each, keys)
            column, tally = attempt.nodes.label(key), matching_pods(attempt, each.selector, counted)
            here = int(tally.in_domain(column)[row])
            counts = tally.by_domain(column)
            counts[column.codes[row]] = here
            domains = _domains(attempt.nodes, key, counted)
            least = int(counts[domains].min()) if len(domains) >= each.min_domains else 0
            skew = here + bool(each.selector and each.selector.matches(attempt.pod.labels)) - least
            if skew > each.max_skew:
                yield (
                    f"skew would be {skew}, needs at most {each.max_skew}: "
                    f"{key}={node.labels[key]} has {here} such pod{'s' * (here != 1)}, "
                    f"the emptiest has {least}"
                )


class _SharedConstraint:
    """A hard constraint, and the members of a gang that have it. Its arrays go by domain.

    No domain may get more than `maxSkew` ahead of the emptiest, so a domain with little room
    limits all the others.
    """

    def __init__(
        self, attempt: Attempt, constraint: Spread, nodes: Mask, gang: Sequence[Unplaced]
    ) -> None:
        pod, selector = attempt.pod, constraint.selector
        assert selector is not None
        self.members: list[Unplaced] = []
        self._nodes, self._max_skew = nodes, constraint.max_skew
        keys = tuple(each.topology_key for each in pod.spec.spread if each.hard)
        self._uncounted = having_keys(attempt.nodes, keys) & ~nodes
        self._column = column = attempt.nodes.label(constraint.topology_key)
        self._counts_itself = selector.matches(pod.labels)
        self._selected = [each for each in gang if selector.matches(each.pod.labels)]
        self._is_domain = np.zeros(len(column.dictionary), np.bool_)
        self._is_domain[column.codes[nodes]] = True
        self._has_enough_domains = self._is_domain.sum() >= max(constraint.min_domains, 1)

        def counts(view: View) -> Floats:
            return matching_pods(attempt.seeing(view), selector, nodes).by_domain(column)

        self._fewest = counts(attempt.view)
        self._most = self._fewest if attempt.view.is_actual else counts(View(attempt.cluster))

    def limit(self) -> Limit:
        column, nodes = self._column, self._nodes
        emptiest = 0.0
        if self._has_enough_domains:
            reachable = self._most + slots_by_domain(self._selected, column, nodes)
            emptiest = reachable[self._is_domain].min()
        allowance = emptiest + self._max_skew - self._fewest
        if not self._counts_itself:
            allowance = np.where(allowance >= 0, np.inf, 0)
        counted = np.clip(allowance, 0, slots_by_domain(self.members, column, nodes))
        uncounted = sum(each.slots[self._uncounted].sum() for each in self.members)
        return Limit(self.members, float(counted.sum() + uncounted))

    def need(self, spare: int, room: Floats) -> Need | None:
        """How many must go to the domain that holds the others back, for enough to be placed."""
        column, nodes = self._column, self._nodes
        may_go_uncounted = any(each.slots[self._uncounted].any() for each in self.members)
        if may_go_uncounted or not (self._counts_itself and self._has_enough_domains):
            return None
        reachable = self._most + Tally(room * nodes, None).by_domain(column)
        emptiest = int(np.where(self._is_domain, reachable, np.inf).argmin())
        others = self._is_domain & (slots_by_domain(self.members, column) > 0)
        others[emptiest] = False
        allowances = self._most[emptiest] + self._max_skew - self._fewest[others]

        def most_placed(there: int) -> int:
            return there + int(np.maximum(allowances + there, 0).sum())

        needed = head_count(self.members) - spare
        count = bisect_left(range(needed), needed, key=most_placed)
        return Need(self._selected, nodes & (column.codes == emptiest), count)


def constraints_of(pod: Pod, *, hard: bool) -> list[Spread]:
    return [_with_label_keys(each, pod) for each in pod.spec.spread if each.hard == hard]


def having_keys(nodes: NodeTable, keys: tuple[str, ...]) -> Mask:
    def compute() -> Mask:
        mask: Mask = np.all([nodes.present, *(nodes.label(key).present() for key in keys)], axis=0)
        return mask

    return nodes.until_changed(("having keys", keys), compute)


def contributing(attempt: Attempt, constraint: Spread, keys: tuple[str, ...]) -> Mask:
    """The nodes that form the constraint's domains. Full and cordoned ones do."""
    nodes, pod = attempt.nodes, attempt.pod
    mask = having_keys(nodes, keys)
    if constraint.honours_affinity and (selected := selected_nodes(nodes, pod)) is not None:
        mask = mask & selected
    if constraint.honours_taints and (tolerated := tolerated_nodes(nodes, pod)) is not None:
        mask = mask & tolerated
    return mask


def matching_pods(attempt: Attempt, selector: Selector | None, on: Mask | None = None) -> Tally:
    pods = attempt.cluster.pods
    rows = NO_ROWS  # an empty selector counts nothing, though the newcomer matches it
    if selector is not None and selector.requirements:
        rows = pods.selected_in(attempt.pod.namespace, selector)
        rows = rows[pods.terminating().take(rows) == 0]
    return attempt.view.tally(rows if on is None else rows[on.take(pods.node_rows.take(rows))])


def _domains(nodes: NodeTable, key: str, among: Mask) -> Rows:
    """The codes of the label's values on these nodes."""
    codes = nodes.label(key).codes
    return nodes.until_changed(
        ("domains", key, among.tobytes()), lambda: np.flatnonzero(np.bincount(codes[among]))
    )


def _with_label_keys(constraint: Spread, pod: Pod) -> Spread:
    own = {key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels}
    if not own or constraint.selector is None:
        return constraint
    return msgspec.structs.replace(constraint, selector=constraint.selector & Selector.of(own))


def _within_skew(attempt: Attempt, constraint: Spread, keys: tuple[str, ...]) -> Mask:
    column = attempt.nodes.label(constraint.topology_key)
    counted_nodes = contributing(attempt, constraint, keys)
    tally = matching_pods(attempt, constraint.selector, counted_nodes)
    counts = tally.by_domain(column)
    ranked = counts.take(_domains(attempt.nodes, constraint.topology_key, counted_nodes))

    selector = constraint.selector
    limit = constraint.max_skew - (selector is not None and selector.matches(attempt.pod.labels))
    if len(ranked) < constraint.min_domains:
        return tally.in_domain(column) <= limit
    if tally.local is None:
        within: Mask = (counts <= ranked.min() + limit).take(column.codes)
        return within
    before = counts.take(column.codes)
    after = before + tally.local
    return after - np.minimum(after, _least_elsewhere(before, ranked)) <= limit


def _least_elsewhere(own: Floats, counts: Floats) -> Floats:
    """For each node, the smallest count among the domains other than its own."""
    least, next_least = np.partition(np.append(counts, np.inf), 1)[:2]
    elsewhere: Floats = np.where(own == least, float(next_least), float(least))
    return elsewhere
