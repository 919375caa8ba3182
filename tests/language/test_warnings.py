import pytest

from tests.support.language import codes, diagnose

SAME_APP = 'node.labels["app"] == pod.labels["app"]'


@pytest.mark.parametrize(
    ("rules", "code"),
    [
        (f"filter {SAME_APP}", "both-missing"),
        (f"let same = {SAME_APP} filter same prefer same", "both-missing"),
        (f'filter has(pod.labels["app"]) or {SAME_APP}', "both-missing"),
        ("score count(p in node.pods if p.gang == pod.gang)", "both-missing"),
        ("filter number(node.name) == pod.limits.cpu + 1", "both-missing"),
        ("filter kube.taints or pod.priority > 0", "kube-exemption"),
        ("let fits = kube.resources filter not fits", "kube-exemption"),
        ("prefer node.free.cpu prefer has(node.labels[pod.name])", "after-numeric-prefer"),
        ("score node.age prefer node.free.cpu", "after-numeric-prefer"),
        ("prefer node.free.cpu } policy b { score node.age", "after-numeric-prefer"),
        ("score pod.priority", "constant-score"),
        ("let x = 1", "unused-let"),
    ],
)
def test_a_misleading_rule_gets_one_warning(rules, code):
    (found,) = diagnose(f"policy a {{ {rules} }}")
    assert (found.severity, found.code) == ("warning", code)


@pytest.mark.parametrize(
    "rules",
    [
        'filter node.labels["app"] == (pod.labels["app"] ?? "none")',
        f'filter has(pod.labels["app"]) and {SAME_APP}',
        f'filter not has(pod.labels["app"]) or {SAME_APP}',
        f'}} policy b when has(pod.labels["app"]) {{ filter {SAME_APP}',
        'filter version(node.name) == version("1.2")',
        "filter kube.taints and (kube.score > 1 or true)",
        "prefer node.free.cpu filter true",
        "prefer node.free.cpu > 1 score node.age",
        'prefer if node.name == "a" then 2 else -1 score node.age',
    ],
)
def test_the_sound_form_gets_none(rules):
    assert codes(rules) == []
