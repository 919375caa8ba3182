"""Why a pod waits, or why it gets the node that it gets, as data.

The outcome is the engine's own, from an attempt that is not applied. The rest shows how
that came about. No other waiting pod is placed first, apart from the members of the pod's gang.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import takewhile

from policysched._engine import (
    BEYOND_LIMIT,
    GATED_MESSAGE,
    Assignment,
    BrokenGang,
    Cause,
    Domain,
    DuePod,
    Engine,
    HeldRoom,
    Movability,
    PendingPod,
    Place,
    PlaceInLine,
    Placement,
    Preempt,
    QueueReport,
    Reason,
    Trial,
    Victim,
    Waiting,
    victims_of,
)
from policysched._explain.eviction import Eviction, EvictionExplainer, QueueStanding
from policysched._explain.filters import WITHIN, Filtering, FilterTrace
from policysched._explain.ranking import Ranking, rank
from policysched._explain.record import Record
from policysched._explain.values import ValueDescriber
from policysched._language import Rule
from policysched._model import NO_QUEUE, Pod, Result, Standing
from policysched._plugins import GangFacts


@dataclass(frozen=True, slots=True)
class Obstacle:
    """The first member of a gang that finds no node, once those before it are placed."""

    placed: int
    member: Pod
    filtering: Filtering
    shortage: str = ""  # a sentence, where no domain has room


@dataclass(slots=True)
class Explanation:
    pod: Pod
    gang: GangFacts
    filtering: Filtering
    ranking: Ranking | None
    node: str | None = None
    pool: str | None = None  # of `node`
    devices: tuple[Result, ...] = ()
    reason: str | None = None
    message: str | None = None
    may_preempt: bool = True
    nominated: bool = False  # it goes to the node that was cleared for it
    together: list[Placement] = field(default_factory=list)  # its gang's nodes, in order
    obstacle: Obstacle | None = None
    # The rules of which dropping one would do, and how many nodes that opens to a lone pod.
    if_dropped: dict[str, int | None] = field(default_factory=dict)
    nominees: list[Placement] = field(default_factory=list)  # where preemption would put them
    victims: list[Victim] = field(default_factory=list)
    queue: QueueStanding | None = None
    protected_by: Rule | None = None  # of a pod that runs
    movable: Movability | None = None
    due: DuePod | None = None
    broken: BrokenGang | None = None
    # Set if the bundle has queues or rules about eviction, or not only priority chose the victims.
    eviction: Eviction | None = None

    place: PlaceInLine | None = None  # of a pod that waits
    hold: HeldRoom | None = None  # its own, or its gang's
    kept_out_by: HeldRoom | None = None
    discrepancy: str | None = None  # why this differs from what the scheduler has said

    @property
    def standing(self) -> Standing:
        return self.queue.standing if self.queue else NO_QUEUE


class Explainer:
    def __init__(self, engine: Engine) -> None:
        engine.adopt_holds()
        self._engine = engine
        self._cluster = engine.cluster
        self._bundle = engine.bundle
        self._what_if = engine.what_if()
        self._describer = ValueDescriber(engine.bundle)
        self._evictions = EvictionExplainer(engine.bundle, engine.cluster, self._what_if)
        self._break_of = cache(self._what_if.break_of)

    def explain(self, pod: Pod) -> Explanation:
        running = self._cluster.placed(pod.uid)
        with self._what_if.tried_next(pod) as trial:
            if isinstance(trial.outcome, Place):
                found = self._placed(trial, trial.outcome.assignments)
            else:
                found = self._waiting(trial, trial.outcome)
            found.hold = self._what_if.room_held_by(trial)
            if self._evictions.applies or any(e.cause is not Cause.PRIORITY for e in found.victims):
                found.queue = self._evictions.standing(trial, running)
                found.eviction = self._evictions.eviction(trial)
        found.pod = pod
        if running:
            found.protected_by = self._what_if.protector_of(running)
            found.movable = None if pod.terminating else self._what_if.movability(running)
            found.due = self._due.get((pod.namespace, pod.name))
        found.broken = self._break_of(found.gang.name) if found.gang.name else None
        if pod.gated:
            found.node, found.devices, found.reason = None, (), Reason.GATED.value
            found.message = GATED_MESSAGE
        elif not pod.node_name:
            found.place = self._report.place_of(pod.uid)
        found.pool = self._cluster.pools.of(found.node) if found.node else None
        found.discrepancy = self._discrepancy(Record.of(pod), found)
        return found

    @cached_property
    def _report(self) -> QueueReport:
        return self._what_if.queues()

    @cached_property
    def _due(self) -> dict[tuple[str, str], DuePod]:
        return {(each.namespace, each.name): each for each in self._engine.due_pods()}

    def _discrepancy(self, record: Record, found: Explanation) -> str | None:
        if record.state == "waiting" and record.reason != found.reason:
            is_rationed = (record.message or "").startswith(BEYOND_LIMIT)
            if is_rationed and found.reason == Reason.UNSCHEDULABLE:
                return "It is judged as if it were next, but pods ahead of it need the same limit."
            ahead = found.node and found.place and found.place.overall > 1
            return (
                f"The scheduler last said {record.reason}. "
                + "Jobs ahead of it in line may need the same room. " * bool(ahead)
                + "The cluster may have changed since, or the scheduler may have another bundle "
                "or other settings."
            )
        told = found.pod.hold
        if told and found.hold and told.latest_start != found.hold.latest_start:
            return "Its latest start has been worked out anew, from the pods that run now."
        if record.bundle not in (None, ours := self._bundle.hash):
            return f"It was placed under bundle {record.bundle}, and this is bundle {ours}."
        if record.bundle is None or record.choice is None:
            return None
        runner_up = found.ranking.nodes[1:2] if found.ranking else []
        then = record.node, [*filter(None, [record.choice.runner_up])]
        if then != (found.node, runner_up):
            return "It was placed under this same bundle, among the pods and nodes of that time."
        return None

    def _placed(self, trial: Trial, assignments: Sequence[Assignment]) -> Explanation:
        what_if, own = self._what_if, trial.own
        domain = what_if.domain_of(trial, assignments)
        row = next((row for each, row in assignments if each is own), None)
        with what_if.with_placed(list(takewhile(lambda each: each[0] is not own, assignments))):
            if row is None:  # beyond the minimum, so it goes by itself once the gang has started
                feasible = what_if.feasible(own) & domain.nodes
                row = what_if.best(own, feasible) if feasible.any() else None
            found = self._judge(own, domain, row)
        if len(trial.members) > 1:
            found.together = self._placements(assignments)
        if row is None:
            refused = bool(found.filtering.refusals or own.pod.problem)
            found.reason = (Reason.REFUSED_BY_POLICY if refused else Reason.UNSCHEDULABLE).value
            found.message = f"gang {own.gang.name} starts without it, and no node is left for it"
            found.if_dropped |= found.filtering.sole_obstacles()
        else:
            found.node = what_if.nodes.names[row]
            found.nominated = found.node == own.nominated_node
            is_among = any(each is own for each, _ in assignments)
            placed = assignments if is_among else [*assignments, (own, row)]
            found.devices = what_if.devices_for(own, placed)
        return found

    def _waiting(self, trial: Trial, outcome: Waiting) -> Explanation:
        what_if, own = self._what_if, trial.own
        anywhere = Domain(what_if.nodes.present)
        found = self._judge(own, anywhere, None, self._in_each_pool(own))
        reason = outcome.account.reason
        found.reason, found.message = reason.value, trial.message
        if isinstance(outcome, Preempt):
            found.nominees = self._placements(outcome.assignments)
            found.victims = victims_of(outcome, what_if.nodes.names)
        if reason in (Reason.WAITING_FOR_GANG, Reason.ERROR) or own.pod.problem:
            return found
        found.kept_out_by = what_if.hold_against(own)
        if len(trial.members) == 1 and not own.is_confined:
            found.if_dropped |= found.filtering.sole_obstacles()
            return found

        with what_if.first_obstacle(trial) as (placed, last, domain):
            found.kept_out_by = what_if.hold_against(last)
            if not what_if.feasible(last).any():  # then the domain is not what stops it
                domain = anywhere
            filtering = FilterTrace(what_if, self._describer, last, domain).run()
        found.obstacle = Obstacle(placed, last.pod, filtering, domain.shortage)
        found.if_dropped = {
            step.rule: None
            for step in filtering.steps
            if step.rejects.any()
            and what_if.fits_without(trial, step.rule, within=step.rule != WITHIN)
        }
        return found

    def _in_each_pool(self, own: PendingPod) -> list[PendingPod]:
        """A lone pod has been tried in every pool, under its standing there."""
        is_lone = len(own.options) > 1 and not own.keeps_to_one_pool
        return self._what_if.variants(own) if is_lone else []

    def _judge(
        self, own: PendingPod, domain: Domain, row: int | None, by_pool: Sequence[PendingPod] = ()
    ) -> Explanation:
        filtering = FilterTrace(self._what_if, self._describer, own, domain, by_pool).run()
        ranking = None
        if filtering.feasible.any():
            ranking = rank(self._describer, own, self._what_if.view, filtering.feasible, row)
        return Explanation(own.pod, own.gang, filtering, ranking, may_preempt=own.may_preempt)

    def _placements(self, assignments: Sequence[Assignment]) -> list[Placement]:
        names = self._what_if.nodes.names
        return [Placement(each.pod, names[row]) for each, row in assignments]
