"""While a kind of object cannot be read, only the pods whose placement depends on it wait."""

from collections.abc import Iterator, Sequence

from policysched._compiler import Bundle
from policysched._engine.decisions import Reason
from policysched._engine.findings import Account, Unreadable
from policysched._engine.outcomes import Blocked, Preempt
from policysched._engine.state.pending import PendingPod
from policysched._language import Reads
from policysched._model import Selecting, View

_BUDGETS = "PodDisruptionBudget"
_MAY_DECLARE_GANGS = ("Job", "ReplicaSet", "StatefulSet")


def missing_kind(members: Sequence[PendingPod], bundle: Bundle, view: View) -> Blocked | None:
    unavailable = view.cluster.unavailable
    for member in members if unavailable else ():
        for kind in _kinds_read(member, bundle, view):
            if kind in unavailable:
                finding = Unreadable(view.cluster.why_unavailable(kind))
                return Blocked(Account(Reason.ERROR, (finding,)))
    return None


def missing_workload(members: Sequence[PendingPod], bundle: Bundle, view: View) -> Blocked | None:
    for member in members if bundle.reads_workloads else ():
        workload = member.pod.workload
        if workload and workload.unread and bundle.needs_workload(member.attempt(view)):
            why = f"{workload.kind} {workload.name!r}, which the scheduler has not read"
            if workload.unread in view.cluster.unavailable:
                why = view.cluster.why_unavailable(workload.unread)
            return Blocked(Account(Reason.ERROR, (Unreadable(why),)))
    return None


def unless_budgets_are_unread(outcome: Preempt, view: View) -> Preempt | Blocked:
    if not (outcome.disruptions and _BUDGETS in view.cluster.unavailable):
        return outcome
    finding = Unreadable(view.cluster.why_unavailable(_BUDGETS), is_for_victims=True)
    return Blocked(outcome.account.adding(finding), outcome.dependencies)


def _kinds_read(member: PendingPod, bundle: Bundle, view: View) -> Iterator[str]:
    if Reads.NAMESPACES in member.rules.reads | bundle.grouping_reads:
        yield "Namespace"
    pod, owner = member.pod, member.pod.owner
    if member.gang.name is None and owner and owner.kind in _MAY_DECLARE_GANGS:
        controller = view.cluster.record(owner.kind, Selecting, owner.name, pod.namespace)
        yield from () if controller else (owner.kind,)
    for rule in member.rules.filters:
        yield from rule.plugin.kinds_read(member.attempt(view))
