"""Compiles each rule into a Filter or Score object, which the engine calls like a plugin."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from policysched._compiler.devices import BY_OFFER
from policysched._compiler.expressions import Compiler
from policysched._compiler.hints import Relevance, metrics_in, wakes_on
from policysched._compiler.scope import (
    MILLI,
    Evaluate,
    Scope,
    Value,
    read_inputs,
    without_local_changes,
)
from policysched._compiler.strings import ranks
from policysched._compiler.topics import AsOtherPod, compile_topics
from policysched._escaping import inert
from policysched._language import (
    Aggregate,
    Apply,
    Constant,
    Expr,
    Field,
    Reads,
    Rule,
    Type,
    fields,
    walk,
)
from policysched._model import (
    Alternative,
    Change,
    Cluster,
    DeviceRequest,
    Event,
    Floats,
    Mask,
    Offers,
    Pod,
    View,
)
from policysched._plugins import (
    FILTERS,
    Attempt,
    FilterPlugin,
    Fitting,
    Offered,
    Topics,
    Verdict,
    fitting_of,
    frees_a_candidate,
    node_values,
    passes_beside_others,
    uses_devices,
)

_LONGEST_REASON = 200
_REFUSALS = {  # by the kind of rule, and whether it reads the node
    ("filter", True): "node(s) failed filter",
    ("filter", False): "refused by filter",
    ("expel", True): "node(s) would expel it under rule",
    ("expel", False): "would be expelled at once under rule",
}
_READS_OF_PODS = Reads.USAGE | Reads.PLACED_PODS


@dataclass(frozen=True, slots=True, eq=False)
class _CompiledRule:
    rule: Rule
    name: str
    input_readers: tuple[Evaluate, ...]

    def inputs(self, attempt: Attempt) -> Hashable:
        return read_inputs(self.input_readers, Scope(attempt))


@dataclass(frozen=True, slots=True, eq=False)
class ComputedRefusal:
    """The words of a filter whose `reason` is no constant. Pods may differ in it and be alike."""

    plain: str  # without the reason
    text: Callable[[Attempt], str]
    input_readers: tuple[Evaluate, ...]

    def inputs(self, attempt: Attempt) -> Hashable:
        return read_inputs(self.input_readers, Scope(attempt))


@dataclass(frozen=True, slots=True, eq=False)
class PolicyFilter(_CompiledRule):
    builtin: bool
    plugin: FilterPlugin
    verdicts: Callable[[Attempt], Sequence[Verdict]]  # the plugin's
    computed: ComputedRefusal | None = None
    domain_keys: tuple[Evaluate, ...] = ()

    @property
    def waits(self) -> bool:
        """Whether nobody may be evicted to make it pass."""
        return _waits(self.rule)

    @property
    def minds_arrivals(self) -> bool:
        """Whether a pod that takes only spare room on a node could make it fail there."""
        reads = self.rule.expr.reads
        return not self.builtin and Reads.NODE in reads and bool(reads & _READS_OF_PODS)

    def minded_domains(self, attempt: Attempt) -> list[str]:
        """The labels in whose domain an arrival on another node could make it fail."""
        if not (self.minds_arrivals and Change.POD_GONE in self.plugin.wakes_on):
            return []
        return sorted({key for read in self.domain_keys if (key := read(Scope(attempt)))})


@dataclass(frozen=True, slots=True, eq=False)
class PolicyScore(_CompiledRule):
    """A `prefer`, `score` or `order`. Its values are in cores, bytes or seconds, unweighted."""

    values: Callable[[Attempt, Mask], Floats | float]
    about: Topics  # which pods its value depends on
    device_values: Callable[[Attempt, Offered], Floats]
    is_raw: bool
    weight: float


def kubernetes_filter(rule: Rule) -> PolicyFilter:
    assert isinstance(rule.expr, Field)
    return builtin_filter(rule, FILTERS[rule.expr.path.removeprefix("kube.")])


def builtin_filter(rule: Rule, plugin: FilterPlugin) -> PolicyFilter:
    return PolicyFilter(rule, rule.name, (), builtin=True, plugin=plugin, verdicts=plugin.verdicts)


def compile_filter(rule: Rule, compiler: Compiler) -> PolicyFilter:
    kind = _DeviceFilter if rule.expr.reads & BY_OFFER else _ExpressionFilter
    plugin, inputs = kind(rule, compiler), compiler.compile(rule.expr).inputs
    computed = None
    if rule.reason and rule.reason.reads:
        readers = compiler.compile(rule.reason).inputs
        computed = ComputedRefusal(plugin.refusal, plugin.refusal_of, readers)
    keys = tuple(
        compiler.compile(key).evaluate
        for key in _domain_keys(rule.expr)
        if not key.reads & (Reads.OTHER_POD | BY_OFFER)
    )
    return PolicyFilter(rule, rule.name, inputs, False, plugin, plugin.verdicts, computed, keys)


def _domain_keys(expr: Expr) -> Iterator[Expr]:
    """Of the domains whose pods it reads."""
    for part in walk(expr):
        if isinstance(part, Aggregate) and part.domain_key:
            yield part.domain_key
        elif isinstance(part, Apply) and part.name == "domain" and Reads.USAGE in part.reads:
            yield part.arguments[0]


def compile_reason(rule: Rule, compiler: Compiler) -> Callable[[Attempt], str]:
    """It gives an empty text if the rule has none, or if that is missing."""
    if rule.reason is None or isinstance(rule.reason, Constant):
        text = str(rule.reason.value) if rule.reason else ""
        return lambda _: text
    evaluate = compiler.compile(rule.reason).evaluate
    return lambda attempt: as_reason(evaluate(Scope(without_local_changes(attempt))))


def as_reason(computed: str | None) -> str:
    """It may hold a tenant's text, of any length."""
    return inert((computed or "")[:_LONGEST_REASON])


def compile_score(rule: Rule, compiler: Compiler) -> PolicyScore:
    evaluate, inputs = compiler.compile(rule.expr)
    as_number = _as_number(rule.expr.type)
    by_node = Reads.NODE in rule.expr.reads

    def plain_values(attempt: Attempt, among: Mask) -> Floats | float:
        return as_number(
            evaluate(Scope(attempt if by_node else without_local_changes(attempt), among))
        )

    def device_values(attempt: Attempt, offered: Offered) -> Floats:
        found = as_number(evaluate(Scope(attempt, offered=offered)))
        return np.broadcast_to(found, len(offered.rows))

    def best_values(attempt: Attempt, among: Mask) -> Floats | float:
        """Those of each node's best devices. Where it needs none, `device` is missing."""
        best = node_values(attempt, score, among)
        if best is not None and not np.isnan(best[among]).any():
            return best
        plain = plain_values(attempt, among)
        return plain if best is None else np.where(np.isnan(best), plain, best)

    values = best_values if rule.expr.reads & BY_OFFER else plain_values
    about = compile_topics(rule.expr, compiler)
    score: PolicyScore = PolicyScore(
        rule, rule.name, inputs, values, about, device_values, rule.raw, float(rule.weight)
    )
    return score


class _ExpressionFilter(FilterPlugin):
    def __init__(self, rule: Rule, compiler: Compiler) -> None:
        self.name = rule.name
        self.wakes_on = wakes_on(rule.expr)
        self._evaluate = compiler.compile(rule.expr).evaluate
        self._relevance = Relevance(rule.expr, compiler)
        self._metrics = metrics_in(rule.expr)
        self._about = compile_topics(rule.expr, compiler)
        self._as_other_pod = AsOtherPod(rule.expr, compiler)
        paths = [part.path for part in walk(rule.expr) if isinstance(part, Field)]
        self._kube_names = [
            each.removeprefix("kube.") for each in paths if each.startswith("kube.")
        ]
        self.reads_others_nodes = any(each.startswith("p.node.") for each in paths)
        self._reads_node = Reads.NODE in rule.expr.reads
        reads_pods = bool(rule.expr.reads & (Reads.USAGE | Reads.PLACED_PODS | Reads.KUBE))
        self._resolvable = reads_pods and not _waits(rule)
        self._reads_pods = reads_pods or any(
            isinstance(each, fields.QueueField) and each.sums_pods
            for each in fields.read_by(rule.expr)
        )
        self._reads = rule.expr.reads
        self.reads_only_node = self._reads_node and self._reads in Reads.NODE | Reads.POD
        self.refusal = f"{_REFUSALS[rule.kind, self._reads_node]} {rule.name}"
        self._has_reason = rule.reason is not None
        self._own_reason = compile_reason(rule, compiler)

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        if not self._reads_node:  # it ignores would-be victims, so a quota causes no eviction
            passes = self._evaluate(Scope(without_local_changes(attempt)))
            return (Verdict(passes, self._reason(attempt, passes)),)
        passes = self._evaluate(Scope(attempt))
        if passes is False:  # a plain False would say that no other node could help
            passes = np.zeros(attempt.nodes.size, np.bool_)
        return (Verdict(passes, self._reason(attempt, passes), resolvable=self._resolvable),)

    def _reason(self, attempt: Attempt, passes: Mask | bool) -> str:
        return self.refusal_of(attempt) if self._has_reason and passes is not True else self.refusal

    def refusal_of(self, attempt: Attempt) -> str:
        own = self._own_reason(attempt)
        return f"{self.refusal} ({own})" if own else self.refusal

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        if event.change is Change.LOAD:
            return event.metric in self._metrics
        return self._relevance.could_help(event, pod, cluster)

    def topics(self, attempt: Attempt) -> Collection[Hashable] | None:
        return self._about.topics(attempt)

    def topics_of(self, other: Pod, node_row: int, cluster: Cluster) -> Iterable[Hashable] | None:
        return self._about.topics_of(other, node_row, cluster)

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return self._reads_pods

    def shape(self, attempt: Attempt, *, in_gang: bool) -> Hashable:
        # A score may read anything of the pod.
        parts = [
            FILTERS[name].shape(attempt, in_gang=in_gang) if name in FILTERS else attempt.pod.uid
            for name in self._kube_names
        ]
        if in_gang and Reads.PLACED_PODS in self._reads:
            parts.append(self._as_other_pod.read(attempt))
        return tuple(parts) or None

    def member_keys(self, members: Sequence[Pod], cluster: Cluster) -> Sequence[Hashable] | None:
        if Reads.PLACED_PODS not in self._reads:
            return None
        view = View(cluster)
        return [self._as_other_pod.read(Attempt(pod, view, now=0)) for pod in members]

    def order_matters(self, pod: Pod, members: Sequence[Pod], cluster: Cluster) -> bool:
        return self._reads_pods


class _DeviceFilter(_ExpressionFilter):
    """It removes devices. A node fails if the pod's claims then no longer fit there."""

    filters_devices = True

    def __init__(self, rule: Rule, compiler: Compiler) -> None:
        super().__init__(rule, compiler)
        self.wakes_on |= {Change.DEVICES}
        self.refusal = f"node(s) had too few devices that pass filter {rule.name}"
        self._about = Topics()
        self._reads_device = Reads.DEVICE in rule.expr.reads
        self._waits = _waits(rule)

    def verdicts(self, attempt: Attempt) -> Sequence[Verdict]:
        fitting = fitting_of(attempt)
        if not (isinstance(fitting, Fitting) and fitting.demands(())):
            return () if self._reads_device else super().verdicts(attempt)
        passes = passes_beside_others(fitting, self)
        masks = [each.only_on for each in fitting.demands(()) if each.only_on is not None]
        if not self._reads_device and len(masks) == len(fitting.demands(())):
            by_devices = np.any(masks, axis=0)
            passes = np.where(by_devices, passes, self._evaluate(Scope(attempt)))
        return (Verdict(passes, self._reason(attempt, passes), resolvable=not self._waits),)

    def passing_devices(
        self, attempt: Attempt, request: DeviceRequest, alternative: Alternative, offers: Offers
    ) -> Mask | bool:
        passes: Mask | bool = self._evaluate(
            Scope(attempt, offered=Offered.of(alternative, offers))
        )
        return passes

    def could_help(self, event: Event, pod: Pod, cluster: Cluster) -> bool:
        if event.change is Change.LOAD:
            return event.metric in self._metrics
        return not (event.devices and self._reads_device) or frees_a_candidate(event, pod, cluster)

    def depends_on_neighbours(self, pod: Pod) -> bool:
        return uses_devices(pod) or not self._reads_device


def _waits(rule: Rule) -> bool:
    """Nobody can tell how far an eviction would lower a node's load."""
    return rule.waits or Reads.LOAD in rule.expr.reads


def _as_number(of: Type) -> Callable[[Value], Floats | float]:
    if of is Type.VERSION:
        return ranks
    scale = 1.0 if of is Type.BOOL else MILLI
    return lambda value: value / scale
