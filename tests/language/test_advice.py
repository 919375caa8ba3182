"""Mistakes that are easy to make with functions, tables, reasons and conditions."""

import pytest

from policysched._language import check_bundle

OTHER = "let most = 1 let team(p) = p.name policy other { filter team(pod) != string(most) }"
READY = 'node.conditions["Ready"]'


def found(text):
    return check_bundle({"a.pol": text, "b.pol": OTHER}).diagnostics


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ('filter false reason "it has " + pod.requests.gpu', "`string(...)`"),
        ('filter false reason pod.name + " is " + pod.age', "`string(...)`"),
        ('filter node.labels["n"] + 1 > 2', "`number(node.labels"),
        ("filter most > 1", "b.pol:1:5 is only for its own file; write `export let`"),
        ('filter team(pod) == "a"', "write `export let`"),
        ("filter later(1)", "comes later, on line 2"),
        ("let x = 1 filter x(2) > x", "`x` is a value"),
        ("filter any(p.ready for p in node.pods)", "`any(p in SET if condition)`"),
        ("filter all(p in node.pods if p.ready)", "`not any("),
        ('filter {"a": 1}.a > 0', '`["a"]`'),
        ('filter {"a": 1 "b": 2}["a"] > 0', "a comma"),
        ("filter node.free.cpu / node.allocatable.cpu < 80%", "such as `0.8`"),
        (f"filter {READY} == true", '`"True"`'),
    ],
)
def test_the_advice_leads_to_what_was_meant(rule, advice):
    diagnostics = found(f"policy a {{ {rule} }}\nlet later(x) = x > 0")
    [error] = [each for each in diagnostics if each.severity == "error"]
    assert advice in error.help


def test_export_needs_let():
    assert "`export let" in found("export f(x) = 1")[0].help


@pytest.mark.parametrize(
    ("rule", "codes"),
    [
        (f'filter {READY} == "true"', ["unknown-status"]),
        (f'filter "Ready" != {READY} ?? "False"', ["unknown-status"]),
        (f'filter {READY} in ["True", "unknown"]', ["unknown-status"]),
        (f'filter {READY} ?? "none" in ["True", "none"]', []),
        ('runsFor duration(pod.annotations["limit"] ?? "1w")', ["unreadable-time"]),
        ('runsFor duration(pod.annotations["limit"] ?? "")', []),
        ('filter age("2025-01-01") > 1h', ["unreadable-time"]),
        ('filter age("2025-01-01T00:00:00Z") > duration("1h30m")', []),
    ],
)
def test_a_literal_that_can_never_serve_earns_a_warning(rule, codes):
    assert [each.code for each in found(f"policy a {{ {rule} }}")] == codes
