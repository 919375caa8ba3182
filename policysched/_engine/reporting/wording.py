"""What a waiting pod is told. Where kube-scheduler has words for something, these are its words."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, assert_never

from policysched._engine import findings as f
from policysched._engine.decisions import Reason
from policysched._engine.state.pending import PendingPod
from policysched._model import View
from policysched._plugins import show_resource

BEYOND_LIMIT = "It asks for no new node"
_MAX_REASONS_LENGTH = 2000  # in characters
# Filters and failed writes give their reasons as text, with figures that keep changing.
_COUNT = re.compile(r"(?<![\w/.-])\d+(?:/\d+)? ")
_FIGURE = re.compile(r"(?<![\w/#-])-?\d[\w.]*")  # with its unit
_ASIDE = re.compile(r" \([^()]*\)")  # such as the part of a limit that is reserved
_BROKEN = "If the gang stays broken, it will start again whole or give up its nodes."
_STRANDED = "The gang cannot start again whole either, so any job may take its members' room."
_HINDRANCES = {
    f.Hindrance.NEVER_PREEMPTS: "it may not evict",
    f.Hindrance.PROTECTION: "the pods in its way are protected, or their gangs are",
    f.Hindrance.OTHER_GUARANTEES: "other queues have a right to the room that it needs",
    f.Hindrance.OWN_QUEUE: "pods of its own queue are in its way",
    f.Hindrance.UNRECLAIMABLE: "the pods in its way are in no queue, or serve the cluster",
    f.Hindrance.RESERVATIONS: "the room is set aside for other jobs",
    f.Hindrance.NO_NODE: "the nodes that it may use could not hold it even if they were empty",
    f.Hindrance.PLACEMENT: "no choice of victims lets it pass every filter",
}


def message_of(account: f.Account, members: Sequence[PendingPod], view: View, now: float) -> str:
    """For any job of the shape that the account is about."""
    words = _Words(account, members, view, now)
    return " ".join(map(words.of, account.findings))


def beyond_limit(queue: str, resource: str, most: int) -> str:
    limit = f"queue {queue}'s limit of {show_resource(most, resource)} {resource}"
    return f"{BEYOND_LIMIT}, as the pods ahead of it leave too little of {limit}."


class Gist(NamedTuple):
    """What an account says, without its figures."""

    news: Hashable
    causes: Hashable  # of less weight

    @classmethod
    def of(cls, account: f.Account) -> "Gist":
        causes = frozenset(_points(account.findings, is_detailed=True))
        if account.reason is Reason.UNSCHEDULABLE:
            is_stranded = f.Broken(is_stranded=True) in account.findings
            return cls((account.reason, frozenset(account.rules), is_stranded), causes)
        points = frozenset(_points(account.findings, is_detailed=False))
        return cls((account.reason, points), causes)


def _points(findings: Sequence[f.Finding], *, is_detailed: bool) -> Iterator[object]:
    for finding in findings:
        match finding:
            case f.NoNode(_, counts, refusal) | f.NoVictims(f.NoNode(_, counts, refusal)):
                for reason in (refusal,) if refusal else counts:
                    yield type(finding), _point(reason, is_detailed=is_detailed)
            case f.Verbatim(text):
                yield _COUNT.sub("", text)
            case f.GangInvalid(text) | f.GangIncomplete(caution=text):
                yield type(finding), _COUNT.sub("", text)
            case f.CannotReclaim(queue, excess):
                yield queue, excess and excess[0]
            case f.Entitled(_, hindrance):
                yield hindrance
            case f.VictimStays(victim):
                yield victim.pod.uid, victim.unevictable
            case f.GangDoesNotFit():
                pass
            case _:
                yield finding


def _point(reason: f.NodeReason, *, is_detailed: bool) -> Hashable:
    if isinstance(reason, f.Computed):
        return _FIGURE.sub("", reason.text) if is_detailed else reason.source.plain
    if not isinstance(reason, str):
        return reason
    return _COUNT.sub("", reason if is_detailed else _ASIDE.sub("", reason))


class _Words(NamedTuple):
    account: f.Account
    members: Sequence[PendingPod]
    view: View
    now: float

    @property
    def reader(self) -> PendingPod:
        return self.members[self.account.position]

    @property
    def gang(self) -> str:
        return f"gang {self.reader.gang.name}"

    def of(self, finding: f.Finding) -> str:
        match finding:
            case f.NoNode():
                return self._no_node(finding)
            case f.NoVictims(without_them):
                return f"preemption: {self._no_node(without_them)}"
            case f.NeverPreempts():
                return "preemption: not eligible due to preemptionPolicy=Never."
            case f.VictimSearchGaveUp():
                return "preemption: the search for victims gave up."
            case f.VictimStays(victim):
                # Whoever can read the preemptor may have no right to another namespace's names.
                is_own = victim.pod.namespace == self.reader.pod.namespace
                stranger = f"with UID {victim.pod.uid} on node {victim.node}"
                who, why = victim.pod.name if is_own else stranger, victim.unevictable.rstrip(".")
                return f"Preemption is blocked: pod {who} {why}."
            case f.Unreadable(why, is_for_victims):
                if is_for_victims:
                    return f"preemption: it depends on {why}."
                return f"its placement depends on {why}"
            case f.GangIncomplete(size, minimum, caution):
                count = f"{self.gang} is waiting for members: {size} of {minimum} exist"
                return f"{count}. {caution}." if caution else count
            case f.GangInvalid(problem):
                return f"{self.gang} cannot start: {problem}"
            case f.MemberInvalid():
                pod = self.reader.pod
                return f"{self.gang} cannot start: member {pod.name}: {pod.problem}"
            case f.GangOverdue():
                return f"{self.gang} did not reach its minimum in time, and is being released"
            case f.GangDoesNotFit():
                return self._does_not_fit(finding)
            case f.Holding():
                return "Room is being held for it."
            case f.CannotReclaim():
                return _cannot_reclaim(finding)
            case f.Entitled(coverage, hindrance):
                kind = "fair share" if coverage.is_share else "guarantee"
                why = _HINDRANCES[hindrance]
                return f"It is within the {kind} of queue {coverage.queue}, but {why}."
            case f.CannotBorrow(queue, is_preemptible):
                whole = "runs within its guarantee and can only be evicted whole"
                return (
                    f"{self.gang} {whole if is_preemptible else 'is not preemptible'}, so it "
                    f"cannot borrow, and the guarantee of queue {queue} has no room for it"
                )
            case f.NotItsTurn():
                return "it fits only on room that must first be offered to the pods ahead of it"
            case f.Moving():
                return "it is moving, and waits for the room that is reserved for it to be ready"
            case f.Broken(is_stranded):
                return _STRANDED if is_stranded else _BROKEN
            case f.Verbatim(text):
                return text
            case _:
                assert_never(finding)

    def _does_not_fit(self, found: f.GangDoesNotFit) -> str:
        sentences = (
            f"{self.gang}: {'no placement found' if found.is_unsure else 'cannot fit'}: "
            f"{found.size} members exist, {found.minimum} are needed "
            f"and {found.fitting} would fit.",
            f"Task {found.role[0]!r} needs {found.role[1]} of them." if found.role else "",
            found.shortage,
            f"For {self.reader.pod.name},",
        )
        return " ".join(filter(None, sentences))

    def _no_node(self, found: f.NoNode) -> str:
        if not (found.nodes or found.refusal):
            return "no nodes available to schedule pods"
        why = _cut(self._reason(found.refusal)) if found.refusal else self._listed(found)
        return f"0/{found.nodes} nodes are available: {why}."

    def _listed(self, found: f.NoNode) -> str:
        """The reasons that hold for the most nodes, as many as fit."""
        ranked = sorted((-count, self._reason(each)) for each, count in found.counts.items())
        entries = [_cut(f"{-count} {reason}") for count, reason in ranked]
        ends = accumulate(len(each) + len(", ") for each in entries)
        kept = max(1, sum(end <= _MAX_REASONS_LENGTH for end in ends))
        rest = [f"and {len(entries) - kept} more reason(s)"] if entries[kept:] else []
        return ", ".join([*sorted(entries[:kept]), *rest])

    def _reason(self, reason: f.NodeReason) -> str:
        if isinstance(reason, str):
            return reason
        reader, subject = self.reader, self.account.subject
        if isinstance(reason, f.Held):
            kind, is_own = reason.kind, reason.namespace == reader.pod.namespace
            whom = f"{kind} {reason.name}" if is_own else f"a {kind} of another namespace"
            return f"node(s) were held for {whom}"
        if subject is None or subject.pod.uid == reader.pod.uid:
            return reason.text
        attempt, inputs = replace(reader, now=self.now).attempt(self.view), reason.source.inputs
        is_alike = inputs(attempt) == inputs(subject.attempt(self.view))
        if is_alike and reader.standing == subject.standing:
            return reason.text
        return reason.source.text(attempt)


def _cannot_reclaim(found: f.CannotReclaim) -> str:
    if not found.has_guarantee:
        return f"Queue {found.queue} has no guarantee, so it cannot reclaim."
    if found.excess is None:
        return f"The guarantee of queue {found.queue} does not cover it, so it cannot reclaim."
    resource, *amounts = found.excess
    total, guarantee = (f"{show_resource(each, resource)} {resource}" for each in amounts)
    return (
        f"Queue {found.queue} would have {total} with a guarantee of {guarantee}, "
        "so it cannot reclaim."
    )


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_REASONS_LENGTH else f"{text[:_MAX_REASONS_LENGTH]}..."
