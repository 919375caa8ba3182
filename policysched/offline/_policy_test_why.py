"""Why a pod of a failed test went where it did."""

from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from policysched.compiler._bundle import Bundle
from policysched.compiler._scope import Scope
from policysched.engine._diagnosis import verdicts_on
from policysched.engine._engine import Engine
from policysched.engine._explain_values import Narrator
from policysched.engine._ranking import values_at
from policysched.model._pod import Pod
from policysched.offline._policy_test_expect import Miss
from policysched.offline._policy_test_scene import Scene
from policysched.offline._simulate import Simulation, start_engine
from policysched.plugins._builtins import KUBE_SCORE


def why(miss: Miss, bundle: Bundle, scene: Scene, simulation: Simulation) -> str:
    if (subject := miss.subject) is None:
        return _what_orders(bundle) if miss.key == "order" else ""
    if subject.node is None:
        return subject.message or ""
    engine = _just_before(subject.pod, bundle, scene, simulation)
    if miss.wanted_nodes:
        return _compare(engine, subject.pod, subject.node, miss.wanted_nodes[0])
    rules = engine.roster.applicant(subject.pod.uid).rules
    ranking = ", ".join(rule.name for rule in (*rules.prefers, *rules.scores)) or "kube.score"
    passed = ", ".join(rule.name for rule in rules.filters if not rule.builtin)
    verdict = f"passed {passed}" if passed else "no filter of the bundle applies"
    return f"for {subject.pod.name} on {subject.node}: {verdict}; ranked by {ranking}"


def _what_orders(bundle: Bundle) -> str:
    steps = ["priority", *(rule.name for rule in bundle.orders), "age", "their place in the file"]
    return f"pods go by {', then '.join(steps)}"


def _just_before(pod: Pod, bundle: Bundle, scene: Scene, simulation: Simulation) -> Engine:
    engine = start_engine(bundle, scene.objects, scene.now.timestamp())
    earlier = list(takewhile(lambda each: each.pod.uid != pod.uid, simulation.placements))
    for each in earlier:
        engine.upsert(replace(each.pod, node_name=each.node, nominated_node=""))
    preemptors = {pod.uid, *(each.pod.uid for each in earlier)}
    for preemption in simulation.preemptions:
        if preemption.preemptor.uid in preemptors and preemption.victim.pod.uid != pod.uid:
            engine.remove(Pod.kind, preemption.victim.pod.uid)
    return engine


def _compare(engine: Engine, pod: Pod, chosen: str, wanted: str) -> str:
    applicant, view = engine.roster.applicant(pod.uid), engine.placer.actual
    nodes = engine.cluster.nodes
    rows = np.array([nodes.row_of[chosen], nodes.row_of[wanted]])
    for rule, verdicts in verdicts_on(applicant, view):
        for verdict in verdicts:
            if not np.broadcast_to(verdict.passes, nodes.size)[rows[1]]:
                return f"{rule.name} refuses {wanted}: {verdict.reason}"
    feasible = engine.placer.feasible(applicant)
    attempt, narrator = applicant.attempt(view), Narrator(engine.roster.bundle.sources)
    values = {
        rule.name: [narrator.show(rule.rule.expr, Scope(attempt, feasible), row) for row in rows]
        for rule in (*applicant.rules.prefers, *applicant.rules.scores)
    }
    values["kube.score"] = [f"{each:g}" for each in values_at(KUBE_SCORE, attempt, feasible, rows)]
    differences = [
        f"{name} is {there} on {chosen} and {here} on {wanted}"
        for name, (there, here) in values.items()
        if there != here
    ]
    if applicant.gang.name or applicant.within:
        differences.append("a gang's nodes must also suit all of its members")
    return "; ".join(differences) or f"{chosen} and {wanted} tie, and the first by name wins"
