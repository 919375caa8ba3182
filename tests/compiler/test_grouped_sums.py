"""Sums that are kept for every team at once."""

from fractions import Fraction

import pytest

from policysched._compiler import groups
from policysched._model import AssignedPod
from tests.support.compiled import Twin, decode, policy_of
from tests.support.objects import node, pod

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

OWN_NAMESPACE = "for p in cluster.pods if p.namespace == pod.namespace"


def total(rule, twin, namespace):
    return rule.values(twin.attempt(pod("asking", namespace=namespace)), twin.cluster.nodes.present)


def test_the_pods_are_sorted_once_however_many_teams_ask_and_however_rarely(monkeypatch):
    sorts, sort = [], groups.GroupedSums._sort
    monkeypatch.setattr(groups.GroupedSums, "_sort", lambda *given: sorts.append(1) or sort(*given))
    (rule,), twin = policy_of(f"order sum(p.requests.cpu {OWN_NAMESPACE})").orders, Twin(node("a"))
    for lap in range(2):
        for team in range(4200):
            assert total(rule, twin, f"team-{team}") == 2 * lap
            twin.put(pod(f"pod-{lap}-{team}", cpu=2, namespace=f"team-{team}", node="a"))
    assert len(sorts) == 1


def test_a_total_does_not_drift_or_depend_on_the_order_of_arrival():
    (rule,) = policy_of(f"order sum(p.requests.cpu / 7 {OWN_NAMESPACE})").orders
    twin = Twin(node("a"), pod("stays", cpu="100m", node="a"))
    alone = total(rule, twin, "default")
    with twin.cluster.transaction():
        for index, cpu in enumerate(["1e12", "300m", "1m"]):
            twin.cluster.place(AssignedPod(decode(pod(f"pod-{index}", cpu=cpu)), "a"))
            together = total(rule, twin, "default")
    assert together == float(sum(Fraction(milli / 7) for milli in (100, 10**15, 300, 1))) / 1000
    assert total(rule, twin, "default") == alone == 100 / 7 / 1000


def test_a_nominated_pod_adds_nothing():
    (rule,) = policy_of(f"order sum(p.requests.cpu {OWN_NAMESPACE})").orders
    twin = Twin(node("a"), pod("placed", cpu=1, node="a"))
    twin.cluster.nominate(AssignedPod(decode(pod("nominated", cpu=2)), "a"))
    assert total(rule, twin, "default") == 1
    twin.cluster.withdraw("nominated")
    assert total(rule, twin, "default") == 1
