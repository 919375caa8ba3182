"""Queue, placement, gangs and preemption. Events go in, decisions come out; no I/O, no clock."""

from policysched._engine.decisions import (
    Bind,
    Cause,
    Deallocate,
    Decision,
    Evict,
    Fault,
    Notice,
    Placement,
    Reason,
    Release,
    Wait,
    internal_error,
)
from policysched._engine.engine import Engine
from policysched._engine.pending import PendingPod
from policysched._engine.placement.placer import Assignment
from policysched._engine.placement.ranking import (
    TOLERANCE,
    highest,
    preferred,
    score_terms,
    values_at,
)
from policysched._engine.plan import Failure
from policysched._engine.search.domains import ANYWHERE, Domain
from policysched._engine.settings import Settings
from policysched._engine.store import PodState
from policysched._engine.teams.report import (
    GATED_MESSAGE,
    HeldRoom,
    Place,
    Prospect,
    QueueReport,
    QueueStatus,
    Victim,
    WaitingJob,
    may_reclaim,
)
from policysched._engine.what_if import Trial, WhatIf
