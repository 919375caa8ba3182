"""Asks our engine the same question, without changing it."""

import time

from policysched._engine import Engine, Place, Preempt, Settings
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
        for each in served:
            self._engine.upsert(decode(each))

    def answer(self, served):
        engine, pod = self._engine, decode(served)
        engine.upsert(pod)
        with engine.what_if().tried_next(pod) as trial:
            pending, outcome = trial.own, trial.outcome
        if not isinstance(outcome, Place):
            answer = self._refusal(trial.message, outcome)
        elif engine.cluster.nodes.names[outcome.assignments[0][1]] == pod.nominated_node:
            answer = Answer({pod.nominated_node})  # kube-scheduler then looks at no other node
        else:
            answer = self._fit(pending)
        engine.remove("Pod", pod.uid)
        return answer

    def _refusal(self, message, outcome):
        if not isinstance(outcome, Preempt):
            return Answer(message=message)
        [(_, row)] = outcome.assignments
        return Answer(
            message=message,
            nominated=self._engine.cluster.nodes.names[row],
            victims={each.pod.full_name for each in outcome.victims},
        )

    def _fit(self, pending):
        what_if = self._engine.what_if()
        feasible = what_if.feasible(pending)
        rows = {what_if.nodes.names[row]: row for row in feasible.nonzero()[0]}
        if len(rows) == 1:
            return Answer(set(rows))

        def by_node(score, weight=1):
            values = score.values(pending.attempt(what_if.view), feasible) * feasible
            return {name: weight * float(values[row]) for name, row in rows.items()}

        scores = {PLUGINS[part.name]: by_node(part, weight) for part, weight in KUBE_SCORE.parts}
        return Answer(set(rows), by_node(KUBE_SCORE), scores)
