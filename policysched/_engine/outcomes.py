"""What an attempt concludes. Reaching an outcome changes nothing; `commit/` carries it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from policysched._engine.decisions import Cause
from policysched._engine.dependencies import NOTHING, Dependencies
from policysched._engine.findings import Account, Finding
from policysched._engine.state.pending import Assignment
from policysched._engine.state.reservations import UNKNOWN, HoldHistory
from policysched._model import AssignedPod


class Disruption(NamedTuple):
    """A running job, or spare members of one, that must go."""

    pods: tuple[AssignedPod, ...]
    cause: Cause
    destinations: Sequence[Assignment] = ()  # of the stand-ins for its replacements


@dataclass(frozen=True, slots=True)
class Place:
    """The job starts."""

    assignments: Sequence[Assignment]


@dataclass(frozen=True, slots=True)
class Waiting:
    """What the other three outcomes have in common."""

    account: Account
    dependencies: Dependencies = NOTHING
    assignments: Sequence[Assignment] = ()  # the room that is reserved for it
    gave_up: bool = False  # the search ran out of work, so a placement may exist
    is_stranded: bool = False  # its gang's other members have been idle for too long

    @property
    def retry_at(self) -> float:
        return self.dependencies.retry_at

    def finding(self, *findings: Finding) -> Self:
        return replace(self, account=self.account.adding(*findings))

    def depending_on(self, more: Dependencies) -> Self:
        return self if more is NOTHING else replace(self, dependencies=self.dependencies | more)


@dataclass(frozen=True, slots=True, kw_only=True)
class Preempt(Waiting):
    """The job starts once these victims, and the pods that are already leaving, have gone."""

    disruptions: Sequence[Disruption]

    @property
    def victims(self) -> list[AssignedPod]:
        return [each for disruption in self.disruptions for each in disruption.pods]

    @property
    def destinations(self) -> list[Assignment]:
        return [each for disruption in self.disruptions for each in disruption.destinations]


@dataclass(frozen=True, slots=True, kw_only=True)
class Reserve(Waiting):
    """The job holds room as it frees up."""

    latest_start: float
    history: HoldHistory

    @property
    def retry_at(self) -> float:
        """Just after the latest start it looks for pods that overran. With none, it may expire."""
        review = self.history.expires if self.latest_start == UNKNOWN else self.latest_start + 1
        return min(self.dependencies.retry_at, review)


@dataclass(frozen=True, slots=True, kw_only=True)
class Blocked(Waiting):
    """The job gets nothing."""

    history: HoldHistory | None = None  # set if a hold of the job's has just expired


Outcome = Place | Preempt | Reserve | Blocked
