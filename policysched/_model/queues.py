"""Team queues: what each is promised, what its pods hold now, and what they held in the past."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar, cast

from policysched._model.objects.pod import Pod
from policysched._model.objects.resources import GPU_UNITS
from policysched._model.sharing import EMPTY, Amounts, FrozenMap, Memo

_Key = TypeVar("_Key")

OTHER_QUEUES = "*"  # the declaration for every name that has none of its own
# Counted for every queue, beside the resources that a bundle names. `gpu` is any vendor's.
USUAL_RESOURCES = ("cpu", "memory", "gpu")


class QueueSpec(NamedTuple):
    """Amounts are in the model's units, such as millicores."""

    name: str
    guarantee: Amounts = EMPTY
    limit: Amounts = EMPTY
    weight: float = 1.0
    half_life: float = 7 * 86400.0


class Standing(NamedTuple):
    """A pod's queue, and whether it runs, or would run, beyond that queue's guarantee."""

    queue: str | None = None
    borrowing: bool = False


NO_QUEUE = Standing()


def queue_code(name: str | None) -> float:
    """Stands for a queue in a column of numbers. It is 0 for none."""
    return 0.0 if name is None else float(hash(name) % 2**52 + 1)


def amount_of(pod: Pod, resource: str) -> int:
    """For a share of a GPU it is a float all the same, rounded down so that its sums are exact."""
    charges = pod.resources.charges
    if resource != "gpu":
        return charges.get(resource, 0)
    whole, part = divmod(
        sum([charges.get(e, 0) * 1000 // unit for e, unit in GPU_UNITS.items()]), 1000
    )
    return cast(int, whole + (part << 32) // 1000 / 2**32) if part else whole


class _Nominated:
    """What a queue's nominated pods ask for."""

    def __init__(self) -> None:
        self._by_priority: dict[int, Counter[str]] = {}
        self._by_job: dict[str, Counter[str]] = {}  # by UID, and by gang too

    def add(self, pod: Pod, job: str, amounts: Mapping[str, int]) -> None:
        _add(self._by_priority, pod.priority, amounts)
        for key in {job, pod.uid}:
            _add(self._by_job, key, amounts)

    def total(self, resource: str, priority: float, besides: str) -> int:
        if not self._by_job:
            return 0
        total = sum(
            each[resource] for level, each in self._by_priority.items() if level >= priority
        )
        own = self._by_job.get(besides)
        return max(total - (own[resource] if own else 0), 0)


@dataclass(slots=True)
class _Account:
    pods: int = 0
    requested: Counter[str] = field(default_factory=Counter)
    terminating: Counter[str] = field(default_factory=Counter)  # a part of `requested`
    nominated: _Nominated = field(default_factory=_Nominated)
    due: _Nominated = field(default_factory=_Nominated)  # only those that will be guaranteed


class Usage(NamedTuple):
    """A mean over the past, as of `at`, and what has been requested since."""

    at: float
    mean: Mapping[str, float]
    requested: Mapping[str, int]

    def value(self, resource: str, now: float, half_life: float) -> float:
        mean = self.mean.get(resource, 0.0)
        # `expm1` keeps a short interval from rounding to nothing under a long half-life.
        weight = -math.expm1(-max(now - self.at, 0) * math.log(2) / half_life)
        return mean + weight * (self.requested.get(resource, 0) - mean)


def _add(groups: dict[_Key, Counter[str]], key: _Key, amounts: Mapping[str, int]) -> None:
    groups.setdefault(key, Counter()).update(amounts)
    if not groups[key]["pods"]:
        del groups[key]


class Queues:
    """The cluster keeps the accounts in step with its pods, inside transactions too."""

    def __init__(self) -> None:
        self.specs: Mapping[str, QueueSpec] = {}
        self.resources: tuple[str, ...] = USUAL_RESOURCES
        self.borrowers = 0  # placed pods
        self.changed: set[str] = set()  # the queues whose accounts have, until a reader empties it
        self.past: dict[str, Usage] = {}
        self._accounts: dict[str, _Account] = {}
        self._amounts = Memo(1024)

    def declare(self, specs: Mapping[str, QueueSpec], resources: Iterable[str]) -> None:
        """Empties the accounts. The caller must count every pod again."""
        self.specs, self.borrowers, self._accounts = specs, 0, {}
        self.resources = tuple(dict.fromkeys((*USUAL_RESOURCES, *resources)))
        self._amounts.clear()

    def amounts_of(self, pod: Pod) -> Amounts:
        """What the pod counts for in its queue."""
        return self._amounts.get(
            pod.resources,
            lambda: FrozenMap({each: amount_of(pod, each) for each in self.resources}),
        )

    def spec(self, name: str | None) -> QueueSpec | None:
        return None if name is None else self.specs.get(name) or self.specs.get(OTHER_QUEUES)

    def in_use(self) -> Collection[str]:
        return self._accounts

    def requested(self, name: str, resource: str) -> int:
        """By its placed pods, which includes those that are terminating."""
        return self._accounts[name].requested[resource] if name in self._accounts else 0

    def terminating(self, name: str, resource: str) -> int:
        return self._accounts[name].terminating[resource] if name in self._accounts else 0

    def nominated(self, name: str, resource: str, priority: float, besides: str) -> int:
        """By its nominees of at least this priority, other than one gang or pod."""
        account = self._accounts.get(name)
        return account.nominated.total(resource, priority, besides) if account else 0

    def due(self, name: str, resource: str, besides: str, priority: float = -math.inf) -> int:
        """Like `nominated`, for only the nominees that will be guaranteed."""
        account = self._accounts.get(name)
        return account.due.total(resource, priority, besides) if account else 0

    def count(self, pod: Pod, standing: Standing, job: str, sign: int, *, placed: bool) -> None:
        """Adds a placed or nominated pod to its queue's account, or takes it out."""
        assert standing.queue is not None
        account = self._accounts.get(standing.queue) or self._accounts.setdefault(
            standing.queue, _Account()
        )
        amounts = {"pods": sign} | {
            name: sign * each for name, each in self.amounts_of(pod).items()
        }
        if placed:
            self.borrowers += sign * standing.borrowing
            for name, amount in amounts.items():
                account.requested[name] += amount
                account.terminating[name] += amount * pod.terminating
        else:
            account.nominated.add(pod, job, amounts)
            if not standing.borrowing:
                account.due.add(pod, job, amounts)
        self.changed.add(standing.queue)
        account.pods += sign
        if not account.pods:
            del self._accounts[standing.queue]

    def usage(self, name: str, resource: str, now: float) -> float:
        past, spec = self.past.get(name), self.spec(name)
        return past.value(resource, now, spec.half_life) if past and spec else 0.0
