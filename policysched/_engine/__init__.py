"""Queue, placement, gangs and preemption. Events go in, decisions come out; no I/O, no clock."""

from policysched._engine.decisions import (
    Bind,
    Decision,
    Evict,
    Placement,
    Reason,
    Wait,
    internal_error,
)
from policysched._engine.engine import Engine
from policysched._engine.gangs.attempt import anchors_of, first_obstacle
from policysched._engine.pending import PendingPod
from policysched._engine.placement.diagnosis import verdicts_on
from policysched._engine.placement.placer import Assignment, Placer
from policysched._engine.placement.ranking import (
    TOLERANCE,
    highest,
    preferred,
    score_terms,
    values_at,
)
from policysched._engine.plan import Failure
from policysched._engine.search.backtracking import FreeRoom, Request, Search
from policysched._engine.search.domains import ANYWHERE, Domain
from policysched._engine.settings import Settings
from policysched._engine.store import PodStore

__all__ = [
    "ANYWHERE",
    "TOLERANCE",
    "Assignment",
    "Bind",
    "Decision",
    "Domain",
    "Engine",
    "Evict",
    "Failure",
    "FreeRoom",
    "PendingPod",
    "Placement",
    "Placer",
    "PodStore",
    "Reason",
    "Request",
    "Search",
    "Settings",
    "Wait",
    "anchors_of",
    "first_obstacle",
    "highest",
    "internal_error",
    "preferred",
    "score_terms",
    "values_at",
    "verdicts_on",
]
