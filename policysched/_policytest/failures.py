"""Why a pod of a failed test went where it did."""

from itertools import takewhile

import numpy as np

from policysched._compiler import Bundle
from policysched._engine import Engine, values_at
from policysched._explain import ValueDescriber, value_on
from policysched._model import Pod
from policysched._plugins import KUBE_SCORE
from policysched._policytest.cluster import CaseCluster
from policysched._policytest.expectations import Mismatch
from policysched._simulator import Simulation


def why(mismatch: Mismatch, bundle: Bundle, given: CaseCluster, simulation: Simulation) -> str:
    if (subject := mismatch.subject) is None:
        return _what_orders(bundle) if mismatch.key == "order" else ""
    if subject.node is None:
        return subject.message or ""
    engine = _just_before(subject.pod, bundle, given, simulation)
    if mismatch.wanted_nodes:
        return _compare(engine, subject.pod, subject.node, mismatch.wanted_nodes[0])
    rules = engine.what_if().pending(subject.pod).rules
    ranking = ", ".join(rule.name for rule in (*rules.prefers, *rules.scores)) or "kube.score"
    passed = ", ".join(rule.name for rule in rules.filters if not rule.builtin)
    verdict = f"passed {passed}" if passed else "no filter of the bundle applies"
    return f"for {subject.pod.name} on {subject.node}: {verdict}; ranked by {ranking}"


def _what_orders(bundle: Bundle) -> str:
    steps = ["priority", *(rule.name for rule in bundle.orders)]
    if bundle.has_queues:
        steps = [
            "whether they fit their guarantee",
            *steps,
            "how far their queue is below its share",
        ]
    steps += ["age", "their place in the file"]
    return f"pods go by {', then '.join(steps)}"


def _just_before(pod: Pod, bundle: Bundle, given: CaseCluster, simulation: Simulation) -> Engine:
    """An engine in the state in which `pod` was placed."""
    cluster = given.simulated(bundle)
    earlier = list(takewhile(lambda each: each.pod.uid != pod.uid, simulation.placements))
    for each in earlier:
        cluster.write_claims(each)
        cluster.bind(each)
    preemptors = {pod.uid, *(each.pod.uid for each in earlier)}
    for preemption in simulation.preemptions:
        victim, preemptor = preemption.victim, preemption.preemptor
        is_earlier = preemptor is None or preemptor.uid in preemptors
        is_back = victim.destination and victim.pod.uid in preemptors
        if is_earlier and victim.pod.uid != pod.uid and not is_back:
            cluster.evict(victim, preemption.cause)
    return cluster.engine


def _compare(engine: Engine, pod: Pod, chosen: str, wanted: str) -> str:
    what_if = engine.what_if()
    pending, view = what_if.pending(pod), what_if.view
    nodes = engine.cluster.nodes
    rows = np.array([nodes.row_of[chosen], nodes.row_of[wanted]])
    for rule in pending.rules.filters:
        for verdict in rule.verdicts(pending.attempt(view)):
            if not np.broadcast_to(verdict.passes, nodes.size)[rows[1]]:
                return f"{rule.name} refuses {wanted}: {verdict.reason}"
    feasible = what_if.feasible(pending)
    attempt, describer = pending.attempt(view), ValueDescriber(engine.bundle)
    values = {
        rule.name: [value_on(describer, rule.rule.expr, attempt, feasible, row) for row in rows]
        for rule in (*pending.rules.prefers, *pending.rules.scores)
    }
    values["kube.score"] = [f"{each:g}" for each in values_at(KUBE_SCORE, attempt, feasible, rows)]
    differences = [
        f"{name} is {there} on {chosen} and {here} on {wanted}"
        for name, (there, here) in values.items()
        if there != here
    ]
    if pending.gang.name or pending.within:
        differences.append("a gang's nodes must also suit all of its members")
    return "; ".join(differences) or f"{chosen} and {wanted} tie, and the first by name wins"
