"""Asks our engine the same question, without changing it."""

import time

from policysched._engine import Engine, Failure, Settings
from policysched._engine.placement.single import LoneAttempts
from policysched._plugins import KUBE_SCORE
from tests.conformance.oracle import Answer
from tests.support.world import bundle_of, decode

PLUGINS = {
    "scores.taints": "TaintToleration",
    "scores.affinity": "NodeAffinity",
    "scores.podAffinity": "InterPodAffinity",
    "scores.spread": "PodTopologySpread",
    "scores.leastAllocated": "NodeResourcesFit",
    "scores.balanced": "NodeResourcesBalancedAllocation",
    "scores.images": "ImageLocality",
}


class Ours:
    def __init__(self, served):
        self._engine = Engine(bundle_of(""), Settings(), time.time())
        self._lone = LoneAttempts(self._engine.placer, self._engine.store.gangs)
        for each in served:
            self._engine.upsert(decode(each))

    def answer(self, served):
        engine, pod = self._engine, decode(served)
        engine.upsert(pod)
        engine.placer.nominator.withdraw([pod.uid])
        pending = engine.store.pending(pod.uid)
        pending.nominated_node = pod.nominated_node
        outcome = self._lone.attempt(pending)
        if isinstance(outcome, Failure):
            answer = self._refusal(outcome)
        elif engine.cluster.nodes.names[outcome[0][1]] == pod.nominated_node:
            answer = Answer({pod.nominated_node})  # kube-scheduler then looks at no other node
        else:
            answer = self._fit(pending)
        engine.remove("Pod", pod.uid)
        return answer

    def _refusal(self, failure):
        names = self._engine.cluster.nodes.names
        return Answer(
            message=failure.message,
            nominated="".join(names[row] for _, row in failure.nominated),
            victims={self._engine.pod(uid).full_name for uid in failure.victims},
        )

    def _fit(self, pending):
        placer = self._engine.placer
        feasible = placer.feasible(pending)
        rows = {placer.cluster.nodes.names[row]: row for row in feasible.nonzero()[0]}
        if len(rows) == 1:
            return Answer(set(rows))

        def by_node(score, weight=1):
            values = score.values(pending.attempt(placer.actual), feasible) * feasible
            return {name: weight * float(values[row]) for name, row in rows.items()}

        scores = {PLUGINS[part.name]: by_node(part, weight) for part, weight in KUBE_SCORE.parts}
        return Answer(set(rows), by_node(KUBE_SCORE), scores)
