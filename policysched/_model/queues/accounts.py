"""What each queue's pods hold now, and what they held in the past."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from policysched._model.objects.pod import Pod
from policysched._model.queues.amounts import USUAL_RESOURCES, amount_of, in_pool, split_pool
from policysched._model.queues.standing import Coverage, Standing
from policysched._model.queues.tree import QueueSpec, QueueTree
from policysched._model.sharing import EMPTY, Amounts, FrozenMap, Memo
from policysched._model.tables.pods import SYSTEM_CRITICAL

_Key = TypeVar("_Key")
_ByRank = dict[tuple[int, Coverage | None], Counter[str]]


class _Nominated:
    """What a queue's nominated pods ask for."""

    def __init__(self) -> None:
        self._all: _ByRank = {}
        self._by_job: dict[str, _ByRank] = {}  # by UID, and by gang too

    def add(self, pod: Pod, standing: Standing, job: str, amounts: Mapping[str, int]) -> None:
        rank = pod.priority, standing.coverage
        _add(self._all, rank, amounts)
        for key in {job, pod.uid}:
            _add(self._by_job.setdefault(key, {}), rank, amounts)
            if not self._by_job[key]:
                del self._by_job[key]

    def from_priority(self, resource: str, least: float) -> int:
        return sum(each[resource] for rank, each in self._all.items() if rank[0] >= least)

    def total(self, resource: str, pod: Pod, standing: Standing, besides: Iterable[str]) -> int:
        if not self._all:
            return 0

        def ahead(nominees: _ByRank) -> int:
            return sum(
                each[resource]
                for (priority, coverage), each in nominees.items()
                if priority >= pod.priority
                or (standing.stands_behind(coverage) and pod.priority < SYSTEM_CRITICAL)
            )

        return ahead(self._all) - sum(ahead(self._by_job.get(job, {})) for job in besides)


@dataclass(slots=True)
class _Account:
    pods: int = 0
    requested: Counter[str] = field(default_factory=Counter)
    own: Counter[str] = field(default_factory=Counter)  # a parent's part, from when it was a leaf
    claimed: Counter[str] = field(default_factory=Counter)  # by the placed and the nominated
    nominated: _Nominated = field(default_factory=_Nominated)


class Usage(NamedTuple):
    """A mean over the past, as of `at`, and what has been requested since."""

    at: float
    mean: Mapping[str, float]
    requested: Mapping[str, int]

    def means(self, resources: Iterable[str], now: float, half_life: float) -> dict[str, float]:
        # `expm1` keeps a short interval from rounding to nothing under a long half-life.
        weight = -math.expm1(-max(now - self.at, 0) * math.log(2) / half_life)
        old, requested = self.mean.get, self.requested.get
        return {e: old(e, 0.0) + weight * (requested(e, 0) - old(e, 0.0)) for e in resources}


def _add(groups: dict[_Key, Counter[str]], key: _Key, amounts: Mapping[str, int]) -> None:
    group = groups.get(key) or groups.setdefault(key, Counter())
    for resource, amount in amounts.items():
        group[resource] += amount
    if not group["pods"]:
        del groups[key]


class Queues:
    """The cluster keeps the accounts in step with its pods, inside transactions too.

    A pod counts in its own queue's account, and in each ancestor's.
    """

    def __init__(self) -> None:
        self.tree = QueueTree()
        self.resources: tuple[str, ...] = USUAL_RESOURCES  # none is in a pool
        self.pooled: tuple[str, ...] = ("gpu",)  # those that are also counted in each pool
        self.total: Counter[str] = Counter()  # of the placed pods of all queues
        self.changed: set[str] = set()  # the queues whose accounts have, until a reader empties it
        self.past: dict[str, Usage] = {}
        self.shares: Mapping[str, Mapping[str, float]] = EMPTY  # of the queues that have pods
        self._accounts: dict[str, _Account] = {}
        self._amounts = Memo(1024)

    def declare(self, specs: Mapping[str, QueueSpec], resources: Iterable[str]) -> None:
        """Empties the accounts. The caller must count every pod again."""
        self.tree, self.total, self._accounts = QueueTree(specs), Counter(), {}
        names = list(map(split_pool, resources))
        self.resources = tuple(dict.fromkeys((*USUAL_RESOURCES, *(each for each, _ in names))))
        self.pooled = tuple(dict.fromkeys(("gpu", *(each for each, pool in names if pool))))
        self._amounts.clear()

    def amounts_of(self, pod: Pod) -> Amounts:
        """What the pod counts for in its queue."""
        return self._amounts.get(
            pod.resources,
            lambda: FrozenMap({each: amount_of(pod, each) for each in self.resources}),
        )

    def charge(self, amounts: Amounts, pool: str | None) -> Amounts:
        """What these amounts count for on a node of this pool. It has no zeros."""

        def compute() -> Amounts:
            charge = {name: amount for name, amount in amounts.items() if amount}
            pooled = {in_pool(name, pool): charge[name] for name in self.pooled if name in charge}
            return FrozenMap(charge | pooled)

        return self._amounts.get((amounts, pool), compute)

    def spec(self, name: str | None) -> QueueSpec | None:
        return self.tree.spec(name)

    def in_use(self) -> Collection[str]:
        return self._accounts

    def requested(self, name: str, resource: str) -> int:
        """By the placed pods in and beneath it, which includes those that are terminating."""
        return self._accounts[name].requested[resource] if name in self._accounts else 0

    def holdings(self, name: str) -> Mapping[str, int]:
        """`requested` of every resource, in pools too."""
        return self._accounts[name].requested if name in self._accounts else EMPTY

    def own_holdings(self, name: str) -> Mapping[str, int]:
        """Without those of the queues beneath it."""
        is_parent = name in self._accounts and self.tree.children(name)
        return self._accounts[name].own if is_parent else self.holdings(name)

    def nominated(
        self, name: str, resource: str, pod: Pod, standing: Standing, besides: Iterable[str]
    ) -> int:
        """By the nominees that this pod must leave room for, other than some gangs or pods."""
        account = self._accounts.get(name)
        return account.nominated.total(resource, pod, standing, besides) if account else 0

    def nominated_from(self, name: str, resource: str, priority: float) -> int:
        """By the nominees of this priority or above."""
        account = self._accounts.get(name)
        return account.nominated.from_priority(resource, priority) if account else 0

    def is_far_from_limits(self, name: str, pod: Pod) -> bool:
        """Whether the pod is within them all in any pool, even beside every nominee."""
        if not (limits := self.tree.limits(name)):
            return True
        amounts = self.amounts_of(pod)
        return all(
            (account.claimed[key] if (account := self._accounts.get(above)) else 0)
            + amounts[resource]
            <= most
            for above, key, resource, most in limits
        )

    def count(self, pod: Pod, standing: Standing, job: str, sign: int, *, placed: bool) -> None:
        """Adds a placed or nominated pod to the accounts, or takes it out."""
        assert standing.queue is not None
        amounts = self._amounts.get(
            (pod.resources, standing.pool, sign), lambda: self._signed(pod, standing.pool, sign)
        )
        if placed:
            for resource, amount in amounts.items():
                self.total[resource] += amount
        for name in self.tree.path(standing.queue):
            account = self._accounts.get(name) or self._accounts.setdefault(name, _Account())
            for resource, amount in amounts.items():
                account.claimed[resource] += amount
                account.requested[resource] += amount * placed
            if not placed:
                account.nominated.add(pod, standing, job, amounts)
            if placed and name == standing.queue and self.tree.children(name):
                account.own.update(amounts)
            self.changed.add(name)
            account.pods += sign
            if not account.pods:
                del self._accounts[name]

    def _signed(self, pod: Pod, pool: str | None, sign: int) -> dict[str, int]:
        charge = self.charge(self.amounts_of(pod), pool)
        return {"pods": sign} | {name: sign * each for name, each in charge.items()}

    def usage(self, name: str, resource: str, now: float) -> float:
        past, spec = self.past.get(name), self.spec(name)
        return past.means([resource], now, spec.half_life)[resource] if past and spec else 0.0

    def usages(self, name: str, now: float) -> dict[str, float]:
        """By resource."""
        if (past := self.past.get(name)) and (spec := self.tree.spec(name)):
            return past.means(self.resources, now, spec.half_life)
        return dict.fromkeys(self.resources, 0.0)

    def share(self, name: str, resource: str) -> float:
        return self.shares.get(name, EMPTY).get(resource, 0)
