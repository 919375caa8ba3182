"""A waiting pod, with everything about it that is fixed for the length of one attempt."""

import math
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from policysched._compiler import Preemptor, Rules, Subgroup
from policysched._engine.state.precedence import Precedence, Rank, rank_of
from policysched._engine.state.reach import Reach
from policysched._model import (
    EMPTY,
    NO_QUEUE,
    Amounts,
    AssignedPod,
    Choice,
    Cluster,
    EvictionTerms,
    Mask,
    Pod,
    Standing,
    View,
    amount_of,
    device_choices,
)
from policysched._plugins import Attempt, DeviceRules, GangFacts, KeptTo


class PoolRange(NamedTuple):
    """The pools that a job may be tried in. None stands for the nodes that are in no pool."""

    usable: frozenset[str | None]
    is_gang: bool = False
    has_gpus: bool = False
    reserved: frozenset[str | None] = frozenset()  # where it has room set aside
    reaches: frozenset[Reach] = frozenset()  # of the members that `usable` goes by


class PoolOption(NamedTuple):
    """Some pools that are all the same to a job, and where it would stand in them."""

    standing: Standing
    precedence: Precedence
    is_usable: bool = True  # if not, it is tried only to say what is wrong with its nodes

    def for_member(self, pod: Pod, pools: PoolRange | None) -> tuple[Standing, Precedence]:
        """Each has its own priority. In a gang with GPUs, only they tie a member to the pool."""
        standing, precedence, _ = self
        if pools and pools.is_gang and pools.has_gpus and not amount_of(pod, "gpu"):
            standing = standing._replace(pools=None)
        if pod.priority != precedence.priority:
            precedence = precedence._replace(priority=pod.priority)
        return standing, precedence


@dataclass(slots=True, eq=False)
class PendingPod:
    pod: Pod
    rules: Rules
    gang: GangFacts
    now: float
    in_line_since: float
    waiting_since: float  # as far as this scheduler has seen
    terms: EvictionTerms
    precedence: Precedence  # with its own priority, which decides whom it may evict
    job_precedence: Precedence  # with its gang's lowest, until the gang has its minimum
    standing: Standing = NO_QUEUE
    amounts: Amounts = EMPTY  # what the whole job asks of its queue
    grade: float = 0.0  # the job's, in a cover
    pool_range: PoolRange | None = None  # None where there are no pools
    options: tuple[PoolOption, ...] = ()  # the first is tried first
    may_take_victims: bool = True  # if not, it counts only on the pods that leave anyway
    may_swap: bool = False  # it also looks at covered pods whose place another job could take
    runs_for: float = math.inf  # its time limit
    within: tuple[str, ...] = ()
    subgroup: Subgroup | None = None
    role: str | None = None  # only one that lacks members
    has_siblings: bool = False  # that are placed
    repairing: bool = False
    is_moving: bool = False  # to its destination, so it takes no room from any nominee
    may_preempt: bool = True  # neither its own preemptionPolicy nor its PodGroup's is Never
    nominated_node: str = ""
    # These two are about the pod and the members that are tried with it: which of them have a
    # reservation, and the nodes on which victims were evicted for them.
    nominees: frozenset[str] = frozenset()
    cleared_nodes: frozenset[str] = frozenset()
    passed_holds: tuple[str, ...] = ()  # jobs whose holds leave it its part of limits and keeps
    shared_claims: frozenset[str] = frozenset()  # those that several of the job's members name
    overrunners: frozenset[str] = frozenset()  # pods that outstayed their limit on its held room
    failed_nodes: Mapping[str, int] = EMPTY  # how often its bind has failed on each
    choice: tuple[int, Choice] | None = None  # the last node that was found best for it, and why
    allowed: Mask | None = None  # out of turn, only the nodes that no pod ahead of it could use
    kept_to: KeptTo = ()  # so that the members with which it shares claims can reach them

    @property
    def job(self) -> str:
        """The owner of its reservation."""
        return self.gang.name or self.pod.uid

    @property
    def rank(self) -> Rank:
        return rank_of(self.job_precedence, repairing=self.repairing)

    @property
    def best_standing(self) -> float:
        """The first part of its rank, in the pools where that is lowest."""
        if len(self.options) == 1:
            return self.rank[0]
        usable = [each for each in self.options if each.is_usable] or self.options
        return min(rank_of(each.precedence, repairing=False)[0] for each in usable)

    @property
    def preemptor(self) -> Preemptor:
        queue, borrowing, *_ = self.standing
        return Preemptor(self.pod.priority, queue, borrowing, self.precedence.entitled)

    @property
    def is_confined(self) -> bool:
        return bool(self.within or self.subgroup)

    @property
    def keeps_to_one_pool(self) -> bool:
        return self.pool_range is not None and self.pool_range.is_gang

    @property
    def closes_node(self) -> bool:
        """Whether, as a preemptor, it needs more of its node than the room that it asks for."""
        return any(rule.minds_arrivals for rule in self.rules.filters)

    def under(self, option: PoolOption) -> "PendingPod":
        """A copy, whose rules may be out of date."""
        other = copy(self)
        other.standing, other.precedence = option.for_member(self.pod, self.pool_range)
        other.job_precedence = option.precedence
        return other

    def as_preemptor(self) -> "PendingPod":
        """It starts only once others have left, so its time limit opens no held room to it."""
        return self if self.runs_for == math.inf else replace(self, runs_for=math.inf)

    def least_of(self, resource: str, cluster: Cluster) -> float:
        """What it adds to its queue if other members pay for the claims that they share."""
        paid = self.shared_claims
        return amount_of(
            cluster.devices.counted(self.pod, paid=paid) if paid else self.pod, resource
        )

    def as_in(self, room: AssignedPod) -> "PendingPod":
        """Kept to the devices that were chosen for its gang when this room was set aside."""
        rules = next((each.rules for each in device_choices(room)), None)
        return replace(self, kept_to=rules.kept_to) if isinstance(rules, DeviceRules) else self

    def attempt(self, view: View) -> Attempt:
        rules, passed = self.rules.for_devices, self.passed_holds
        if self.kept_to:
            rules = rules._replace(kept_to=self.kept_to)
        return Attempt(self.pod, view, self.now, self.gang, self.standing, rules, passed)

    def shape(self, view: View) -> Hashable:
        """Equal for two pods that every filter treats alike, apart from labels and volumes."""
        inputs = self.rules.inputs(self.attempt(view))
        return (self.pod.spec, self.pod.namespace, self.rules, inputs, self.within)


Variant = Sequence[PendingPod]  # a job's members, under one of its options
Assignment = tuple[PendingPod, int]  # a pod and its node's row
