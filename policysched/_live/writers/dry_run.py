"""A dry run: each decision is logged instead of carried out.

A pod that would be bound keeps its room until the watch shows it gone, or bound by somebody else,
at which point it counts where it really is.
"""

import logging
import time
from collections import deque
from typing import assert_never

from policysched._engine import (
    Bind,
    Deallocate,
    Engine,
    Evict,
    Expel,
    Notice,
    PodState,
    Release,
    Wait,
)
from policysched._live.writers.binder import log_bind
from policysched._live.writers.messages import WaitLog, bounded, grounds_of, summary_of

log = logging.getLogger(__name__)

_EXPELLED_SECONDS = 300.0  # then it is due again, behind those that have not had their turn


class DryRun:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._victims_of: dict[str, list[str]] = {}
        self._expelled: deque[tuple[float, str]] = deque()
        self._bundle = engine.bundle
        self._waits = WaitLog("would wait")

    def carry_out(
        self, decision: Bind | Wait | Evict | Expel | Release | Deallocate | Notice
    ) -> None:
        match decision:
            case Bind():
                for placement in decision.placements:
                    log_bind("would bind", placement.pod, placement.node, decision.bundle_hash)
            case Wait():
                self._waits.add(decision)
            case Evict(victims, preemptor, causes):
                for victim, cause in zip(victims, causes, strict=True):
                    self._victims_of.setdefault(preemptor.uid, []).append(victim.pod.uid)
                    log.info("%s", summary_of(victim, preemptor, cause, would=True))
            case Expel(victims):
                for each in victims:
                    self._expelled.append((time.time() + _EXPELLED_SECONDS, each.pod.uid))
                    log.info("would expel %s: %s", each.pod.full_name, grounds_of(decision, each))
            case Release():
                log.info(
                    "would release gang %s: %s", *map(bounded, (decision.gang, decision.message))
                )
            case Deallocate(claim):
                log.info("would deallocate claim %s", claim)
            case Notice(pod, _, message):
                log.info("would warn %s: %s", pod.full_name, bounded(message))
            case _:
                assert_never(decision)

    def cancel_stale_evictions(self) -> None:
        """No victim was really deleted, so each stays once the grounds against it have passed."""
        is_edited, self._bundle = self._bundle is not self._engine.bundle, self._engine.bundle
        while self._expelled and (is_edited or self._expelled[0][0] <= time.time()):
            self._engine.eviction_cancelled(self._expelled.popleft()[1])
        for preemptor in list(self._victims_of):
            if self._engine.state(preemptor) is not PodState.PENDING:
                for victim in self._victims_of.pop(preemptor):
                    self._engine.eviction_cancelled(victim)
