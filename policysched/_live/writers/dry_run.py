"""A dry run: each decision is logged instead of carried out.

A pod that would be bound keeps its room until the watch shows it gone, or bound by somebody else,
at which point it counts where it really is.
"""

import logging
from typing import assert_never

from policysched._engine import Bind, Engine, Evict, PodState, Wait
from policysched._live.writers.binder import log_bind

log = logging.getLogger(__name__)


class DryRun:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._preemptor_of: dict[str, str] = {}

    def carry_out(self, decision: Bind | Wait | Evict) -> None:
        match decision:
            case Bind():
                for placement in decision.placements:
                    log_bind("would bind", placement.pod, placement.node, decision.bundle_hash)
            case Wait():
                log.info("%s would wait: %s", decision.pod.full_name, decision.message)
            case Evict(victims, preemptor):
                for victim in victims:
                    self._preemptor_of[victim.pod.uid] = preemptor.uid
                    names = victim.pod.full_name, victim.node, preemptor.full_name
                    log.info("would preempt %s on %s for %s", *names)
            case _:
                assert_never(decision)

    def cancel_stale_evictions(self) -> None:
        """No victim was really deleted, so each stays once its preemptor has stopped waiting."""
        for victim, preemptor in list(self._preemptor_of.items()):
            if self._engine.state(preemptor) is not PodState.PENDING:
                del self._preemptor_of[victim]
                self._engine.eviction_failed(victim)
