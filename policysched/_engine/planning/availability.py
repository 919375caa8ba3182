"""While a kind of object cannot be read, only the pods whose placement depends on it wait."""

from collections.abc import Iterator, Sequence

from policysched._compiler import Bundle
from policysched._engine.decisions import Reason
from policysched._engine.outcomes import Failure
from policysched._engine.state.pending import PendingPod
from policysched._language import Reads
from policysched._model import Selecting, View

_BUDGETS = "PodDisruptionBudget"
_MAY_DECLARE_GANGS = ("Job", "ReplicaSet", "StatefulSet")


def missing_kind(members: Sequence[PendingPod], bundle: Bundle, view: View) -> Failure | None:
    unavailable = view.cluster.unavailable
    for member in members if unavailable else ():
        for kind in _kinds_read(member, bundle, view):
            if kind in unavailable:
                message = f"its placement depends on {view.cluster.why_unavailable(kind)}"
                return Failure(Reason.ERROR, message, is_personal=True)
    return None


def forgo_victims_without_budgets(failure: Failure, view: View) -> None:
    if failure.victims and _BUDGETS in view.cluster.unavailable:
        failure.nominated, failure.victims, failure.message_for = (), (), None
        failure.message += f" preemption: it depends on {view.cluster.why_unavailable(_BUDGETS)}."


def _kinds_read(member: PendingPod, bundle: Bundle, view: View) -> Iterator[str]:
    if Reads.NAMESPACES in member.rules.reads | bundle.grouping_reads:
        yield "Namespace"
    pod, owner = member.pod, member.pod.owner
    if member.gang.name is None and owner and owner.kind in _MAY_DECLARE_GANGS:
        controller = view.cluster.record(owner.kind, Selecting, owner.name, pod.namespace)
        yield from () if controller else (owner.kind,)
    for rule in member.rules.filters:
        yield from rule.plugin.kinds_read(member.attempt(view))
