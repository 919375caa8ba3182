"""A dry run: each decision is logged instead of carried out.

A pod that would be bound keeps its room until the watch shows it gone, or bound by somebody else,
at which point it counts where it really is.
"""

import logging
from typing import assert_never

from policysched._engine import Bind, Engine, Evict, PodState, Wait

log = logging.getLogger(__name__)


class Rehearsal:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._preemptor_of: dict[str, str] = {}

    def carry_out(self, decision: Bind | Wait | Evict) -> None:
        match decision:
            case Bind():
                for placement in decision.placements:
                    pod = placement.pod
                    log.info(
                        "would bind %(namespace)s/%(pod)s to %(node)s (bundle %(bundle)s)",
                        {
                            "namespace": pod.namespace,
                            "pod": pod.name,
                            "node": placement.node,
                            "bundle": decision.bundle_hash,
                        },
                    )
            case Wait():
                pod = decision.pod
                log.info("%s/%s would wait: %s", pod.namespace, pod.name, decision.message)
            case Evict():
                for victim in decision.victims:
                    pod, preemptor = victim.pod, decision.preemptor
                    self._preemptor_of[pod.uid] = preemptor.uid
                    log.info(
                        "would preempt %s/%s on %s for %s/%s",
                        *(
                            pod.namespace,
                            pod.name,
                            victim.node,
                            preemptor.namespace,
                            preemptor.name,
                        ),
                    )
            case _:
                assert_never(decision)

    def reprieve(self) -> None:
        """The engine takes a victim to be leaving, but these never do."""
        for victim, preemptor in list(self._preemptor_of.items()):
            if self._engine.state(preemptor) is not PodState.PENDING:
                del self._preemptor_of[victim]
                self._engine.eviction_failed(victim)
