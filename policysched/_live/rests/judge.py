"""Turns what kubelets do with our pods into rests. It has no I/O and no clock."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from policysched._engine import Engine, Settings
from policysched._live.rests.cap import may_rest
from policysched._model import (
    BUNDLE_ANNOTATION,
    EVERY_TENANT,
    Node,
    Pod,
    Rest,
    RestStage,
    amount_of,
    tenant_of,
)

_IN_A_ROW = 3  # a Job fails at its seventh failure, unless it says otherwise
_FIRST_SECONDS, _GROWTH, _LONGEST_SECONDS = 300, 3, 4 * 3600
_RUN_SECONDS = 3600  # after which a refusal no longer counts
_REMEMBERED_SECONDS = {RestStage.ON_TRIAL: 24 * 3600, RestStage.MENDED: 3600}  # from a rest's end
_MOST_RESTS = 32  # on one node
_REASON_LENGTH = 100
# The pod asks for something that a sound node may well not allow.
_ABOUT_THE_POD = frozenset(
    """AppArmor InitContainerRestartPolicyForbidden PodFeatureUnsupported
    PodLevelResourcesNotSupported PodOSNotSupported PodOSSelectorNodeLabelDoesNotMatch
    SMTAlignmentError SupplementalGroupsPolicyNotSupported SysctlForbidden""".split()  # noqa: SIM905
)


class Admission(NamedTuple):
    """A kubelet's first word on a pod that we bound."""

    node: Node
    tenant: str
    has_gpus: bool
    rejection: str  # empty if the pod has started


class _Refusal(NamedTuple):
    at: float
    has_gpus: bool


_Run = dict[str, list[_Refusal]]  # each tenant's last few


class Judge:
    """A node has a run of refusals for each tenant, which only that tenant's pods end, and a
    common one, which anybody's do. Runs are kept in memory, and rests on the Node.
    """

    def __init__(
        self, engine: Engine, settings: Settings, withheld: Callable[[Node, Rest], None]
    ) -> None:
        """`withheld` hears of each rest that the cap does not allow."""
        self._engine, self._nodes = engine, engine.cluster.nodes
        self._settings = settings
        self._withheld = withheld
        self._runs: dict[str, dict[str, _Run]] = {}  # by node, and for whom it would be rested

    def admission_of(self, pod: Pod) -> Admission | None:
        """To be asked before the engine has this copy of the pod. None if it is no news.

        A kubelet that restarts may reject pods that were running, which is not counted.
        """
        if not (pod.rejection or (pod.started and (self._runs or self._nodes.rests))):
            return None
        known, node = self._engine.pod(pod.uid), self._nodes.get(pod.node_name)
        if node is None or known is None or known.started or known.finished:
            return None
        if BUNDLE_ANNOTATION not in pod.annotations or not self._settings.takes(pod):
            return None
        tenant = tenant_of(pod.namespace, self._engine.queue_of(pod.uid))
        return Admission(node, tenant, amount_of(known, "gpu") > 0, pod.rejection)

    def rests_after(self, admission: Admission, now: float) -> tuple[Rest, ...]:
        if not admission.rejection:
            return self._started(admission)
        if admission.rejection in _ABOUT_THE_POD:
            return admission.node.rests
        return self._refused(admission, now)

    def forget(self, node: str) -> None:
        self._runs.pop(node, None)

    def forget_old_runs(self, now: float) -> None:
        for node, runs in list(self._runs.items()):
            for scope, run in list(runs.items()):
                runs[scope] = _keeping(run, lambda each: each.at > now - _RUN_SECONDS)
                if not runs[scope]:
                    del runs[scope]
            if not runs:
                del self._runs[node]

    def _started(self, admission: Admission) -> tuple[Rest, ...]:
        """A node whose GPUs are broken still starts the pods that have none."""
        node, tenant, has_gpus, _ = admission
        runs = self._runs.get(node.name, {})
        for scope in runs.keys() & {tenant, EVERY_TENANT}:
            runs[scope] = _keeping(runs[scope], lambda each: each.has_gpus and not has_gpus)
        return tuple(
            replace(rest, stage=RestStage.MENDED)
            if rest.stage is RestStage.ON_TRIAL
            and rest.applies_to(tenant)
            and (has_gpus or not rest.only_gpus)
            else rest
            for rest in node.rests
        )

    def _refused(self, admission: Admission, now: float) -> tuple[Rest, ...]:
        node, tenant = admission.node, admission.tenant
        runs = self._runs.setdefault(node.name, {})
        for scope in (EVERY_TENANT, tenant):
            own = runs.setdefault(scope, {}).setdefault(tenant, [])
            own[:] = [*own, _Refusal(now, admission.has_gpus)][-_IN_A_ROW:]
        row = self._nodes.row_of[node.name]
        for scope in (EVERY_TENANT, tenant):
            if rest := _earned(admission, scope, runs[scope], now):
                if may_rest(self._engine.cluster, self._settings, row, scope, now):
                    others = (each for each in node.rests if each.tenant != scope)
                    return (*others, rest)[-_MOST_RESTS:]
                self._withheld(node, rest)
        return node.rests


def aged(rests: tuple[Rest, ...], now: float) -> tuple[Rest, ...]:
    """Ends those whose time has passed, and drops those that are forgiven."""
    return tuple(
        replace(each, stage=RestStage.ON_TRIAL)
        if each.stage is RestStage.RESTING and not each.holds_at(now)
        else each
        for each in rests
        if each.stage is RestStage.RESTING or now - _REMEMBERED_SECONDS[each.stage] < each.until
    )


def _earned(admission: Admission, scope: str, run: _Run, now: float) -> Rest | None:
    """Only refusals since the last rest count, so a burst of them makes no rest longer."""
    earlier = [each for each in admission.node.rests if each.applies_to(scope)]
    last = max(earlier, key=lambda each: each.until, default=None)
    since = max(last.until if last else 0, now - _RUN_SECONDS)
    run = _keeping(run, lambda each: each.at >= since)
    counts = sorted(map(len, run.values()))
    if scope == EVERY_TENANT:
        counts = counts[:-1]  # the case must stand without any one tenant's pods
    if sum(counts) < (1 if last and last.stage is not RestStage.MENDED else _IN_A_ROW):
        return None
    seconds = min(max(last.seconds * _GROWTH if last else 0, _FIRST_SECONDS), _LONGEST_SECONDS)
    only_gpus = all(each.has_gpus for own in run.values() for each in own)
    return Rest(scope, int(now) + seconds, seconds, admission.rejection[:_REASON_LENGTH], only_gpus)


def _keeping(run: _Run, counts: Callable[[_Refusal], bool]) -> _Run:
    return {tenant: kept for tenant, own in run.items() if (kept := list(filter(counts, own)))}
