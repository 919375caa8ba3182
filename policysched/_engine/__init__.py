"""Queue, placement, gangs and preemption. Events go in, decisions come out; no I/O, no clock."""

from policysched._engine.decisions import (
    Bind,
    Cause,
    Deallocate,
    Decision,
    Evict,
    Expel,
    Fault,
    Notice,
    Placement,
    Reason,
    Release,
    Wait,
    internal_error,
)
from policysched._engine.engine import Engine
from policysched._engine.outcomes import Blocked, Outcome, Place, Preempt, Reserve, Waiting
from policysched._engine.planning.expulsions import DuePod, Expulsion, Stay
from policysched._engine.planning.placement.ranking import (
    TOLERANCE,
    highest,
    preferred,
    score_terms,
    tie_breaks,
    values_at,
)
from policysched._engine.planning.search.domains import ANYWHERE, Domain
from policysched._engine.reporting.queues import (
    GATED_MESSAGE,
    HeldRoom,
    PlaceInLine,
    PoolStanding,
    Prospect,
    QueueReport,
    QueueStatus,
    Victim,
    WaitingJob,
    counted_resources,
    may_reclaim,
    standings_by_pool,
    victims_of,
)
from policysched._engine.reporting.teams import TeamSurvey
from policysched._engine.reporting.wording import BEYOND_LIMIT
from policysched._engine.settings import Settings
from policysched._engine.state.pending import Assignment, PendingPod, PoolOption
from policysched._engine.state.pod_states import PodState
from policysched._engine.what_if import BreakState, BrokenGang, Movability, Trial, WhatIf
