"""One attempt for pods that go together or not at all, or for one that must stay `within`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from policysched.engine._applicant import Applicant
from policysched.engine._decisions import Reason
from policysched.engine._diagnosis import Diagnosis, diagnose, start_diagnosis
from policysched.engine._domains import Anchors, Domain, Within
from policysched.engine._gangs import Gang, Gangs, Standing
from policysched.engine._holds import Holds
from policysched.engine._outcome import Failure, Outcome
from policysched.engine._parking import DEPARTURES, DOMAINS, Watch
from policysched.engine._placer import Placer
from policysched.engine._preemption import plan_preemption
from policysched.engine._profiles import Profile
from policysched.engine._quotas import over_quota
from policysched.engine._search import FreeRoom, Request, Search
from policysched.model._changes import Change
from policysched.model._storage_index import claims_of


class GangAttempts:
    def __init__(self, placer: Placer, gangs: Gangs, holds: Holds) -> None:
        self._placer = placer
        self._gangs = gangs
        self._holds = holds

    def unready(self, standing: Standing) -> Failure | None:
        """Why there is no point in looking for nodes yet."""
        name, size, minimum = standing.facts
        if standing.problem:
            return Failure(Reason.WAITING_FOR_GANG, f"gang {name} cannot start: {standing.problem}")
        if not standing.complete:
            message = f"gang {name} is waiting for members: {size} of {minimum} exist"
            return Failure(Reason.WAITING_FOR_GANG, message)
        return None

    def attempt(
        self, gang: Gang, standing: Standing, members: Sequence[Applicant], held: Mapping[str, str]
    ) -> Outcome:
        usable = [each for each in members if not each.pod.problem]
        if len(usable) < standing.missing:
            pod = next(each.pod for each in members if each.pod.problem)
            message = f"gang {gang.name} cannot start: member {pod.name}: {pod.problem}"
            return Failure(Reason.WAITING_FOR_GANG, message)
        request = Request(usable, standing.missing, anchors_of(self._placer, gang))
        outcome = self._attempt(request, standing)
        if isinstance(outcome, Failure) and outcome.reason is Reason.UNSCHEDULABLE:
            if not outcome.nominated:
                outcome.held, outcome.retry_at = self._holds.consider(gang, standing, request, held)
            if outcome.held:
                outcome.message += " Room is being held for it."
        return outcome

    def attempt_one(self, applicant: Applicant, gang: Gang | None) -> Outcome:
        anchors = anchors_of(self._placer, gang)
        outcome = self._attempt(Request([applicant], 1, anchors), None)
        if isinstance(outcome, Failure) and (nodes := frozenset(anchors.get(applicant.within, ()))):
            # A sibling that leaves may no longer tie it to a domain.
            leaving = DEPARTURES._replace(
                could_help=lambda event, _, cluster: cluster.nodes.names[event.node_row] in nodes
            )
            outcome.watches = [*outcome.watches, Watch(leaving, None, applicant.pod)]
        return outcome

    def _attempt(self, request: Request, standing: Standing | None) -> Outcome:
        placer = self._placer
        search = Search(placer, request, FreeRoom(placer, placer.actual))
        if plan := search.run():
            return plan.seats
        fitting, stopped, diagnosis = self._diagnose(search, request)
        message = diagnosis.message
        if standing is not None:
            name, size, minimum = standing.facts
            unsure = search.gave_up and not diagnosis.refusal
            message = (
                f"gang {name}: {'no placement found' if unsure else 'cannot fit'}: "
                f"{size} members exist, {minimum} are needed and "
                f"{minimum - standing.missing + fitting} would fit. "
                f"For {stopped.pod.name}, {message}"
            )
        failure = Failure(diagnosis.reason, message, tuple(r.name for r in diagnosis.blockers))
        failure.watches = [watch for each in search.profiles for watch in _watches(placer, each)]
        if not diagnosis.refusal and all(each.pod.spec.may_preempt for each in request.members):
            plan = plan_preemption(placer, self._gangs, request)
            if plan and not over_quota(placer, [each for each, _ in plan.seats], request.needed):
                failure.nominated, failure.victims = plan
        return failure

    def _diagnose(self, search: Search, request: Request) -> tuple[int, Applicant, Diagnosis]:
        placer = self._placer
        with first_obstacle(placer, search, request.needed) as (fitting, stopped, domain):
            diagnosis = start_diagnosis(placer)
            diagnosis.rule_out(~domain.nodes, f"node(s) were not within {domain.description}")
            diagnose(placer, stopped, diagnosis=diagnosis)
        # Among spare members that differ, some other choice might stay within the quota.
        no_choice = len(search.profiles) == 1 or len(request.members) == request.needed
        if no_choice and not diagnosis.refusal:
            refusal = over_quota(placer, request.members, request.needed)
            if refusal is not None:
                diagnosis.refuse(refusal.rule, refusal.reason)
                return min(fitting, refusal.allowed), refusal.member, diagnosis
        return fitting, stopped, diagnosis


def _watches(placer: Placer, profile: Profile) -> Iterator[Watch]:
    """Any filter that has something to say of a member may have ended a branch of the search."""
    sample, pod = profile.sample, profile.sample.pod
    attempt = sample.attempt(placer.actual)
    for rule in sample.rules.filters:
        if pod.mounts or not rule.builtin or rule.verdicts(attempt):
            yield Watch(rule, pod.uid, pod)
    if sample.within:
        yield Watch(DOMAINS, None, pod)
    for member in profile.members[1:]:  # alike, but each may have claims of its own
        if member.pod.mounts and claims_of(member.pod) != claims_of(pod):
            for rule in member.rules.filters:
                if Change.RECORD in rule.wakes_on:
                    yield Watch(rule, member.pod.uid, member.pod)


@contextmanager
def first_obstacle(
    placer: Placer, search: Search, needed: int
) -> Iterator[tuple[int, Applicant, Domain]]:
    """Seats as many as go in at first try: how many, the next member, and where it must go."""
    confinement = search.domains.roomiest()
    unseated = [list(reversed(profile.members)) for profile in search.profiles]
    fitting = 0
    with placer.cluster.transaction():
        for members in unseated * min(len(unseated), 2):  # twice: a later kind may let one in
            while members and fitting < needed - 1:
                domain = confinement[members[-1].within]
                feasible = placer.feasible(members[-1], among=domain.nodes)
                if not feasible.any():
                    break
                placer.place(members[-1], placer.best(members[-1], feasible))
                members.pop()
                fitting += 1
        stopped = next(members[-1] for members in unseated if members)
        yield fitting, stopped, confinement[stopped.within]


def anchors_of(placer: Placer, gang: Gang | None) -> Anchors:
    anchors: dict[Within, list[str]] = {}
    for uid, member in gang.placed.items() if gang else ():
        if member.membership.within and (resident := placer.cluster.placed(uid)):
            anchors.setdefault(member.membership.within, []).append(resident.node)
    return anchors
