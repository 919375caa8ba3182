"""What an editor relies on: a check after an edit is a fresh one, and help never fails."""

import random
from collections import Counter

import pytest

from policysched._language import (
    BundleChecker,
    Cursor,
    check_bundle,
    complete,
    describe,
    filter_at,
    limits,
    outline,
)
from policysched._language.assist.help import KEYWORDS
from policysched._language.syntax.errors import RULE_WORDS, SETTING_WORDS

BUNDLE = {
    "a.pol": """\
let key = "zone"
let big(n) = n > floor_size
policy a when team(pod) == "x" {
  let free = node.free.memory
  filter big(free) and node.labels[key] == pod.labels[key]
  prefer node.free.cpu
}
policy b { filter any(q in node.pods if tolerant(q)) }
""",
    "m.pol": """\
pool fast when node.labels["size"] == string(floor_size)
queue top { guarantee gpu 4 in fast  keep gpu 1  priority -1 }
queue "*" { parent top  limit gpu 8, cpu 2 }
reclaim fairShare
policy c {
  queue by team(pod)
  prefer node.free.gpu
}
policy d { score sum(p.priority for p in domain("k").pods) * {"a": 1}[node.name] }
""",
    "z.pol": """\
let taint = "spot"
export let floor_size = 4Gi
export let team(p) = p.namespaceLabels["team"] ?? "shared"
export let tolerant(p) = p.tolerates(taint)
""",
}
REWRITES = [
    *[("4Gi", "4"), ("4Gi", "5Gi"), ("4Gi", "free"), ('"spot"', "1"), ('"spot"', '"other"')],
    *[("export let team", "let team"), ("floor_size =", "floor_sise ="), ("\n", "\n\n")],
    *[("let free", "let key"), ("policy c", "policy a"), ("}", ""), ("(taint)", '("a")')],
    *[('"zone"', "node.name"), ("let key", "let floor_size"), ("prefer", "order")],
]


def summary(checked):
    return checked.diagnostics, repr(checked.policies), checked.queues, repr(checked.pools)


def test_a_check_after_any_edits_equals_a_fresh_one():
    chance, checker, sources = random.Random(1), BundleChecker(), dict(BUNDLE)
    seen = Counter()
    for _ in range(200):
        name, (old, new) = chance.choice(list(BUNDLE)), chance.choice(REWRITES)
        if (roll := chance.random()) < 0.25:
            sources = dict(BUNDLE)
        elif roll < 0.3:
            sources.pop(name, None)
        else:
            name = next((n for n in (name, *sources) if old in sources.get(n, "")), name)
            sources[name] = sources.get(name, BUNDLE[name]).replace(old, new, 1)
        fresh = check_bundle(sources)
        if roll % 0.1 < 0.05:  # as a server does, which may then be interrupted
            seen["draft"] += checker.check(sources, [name]).is_draft
            next(checker.steps(sources))
        assert summary(checker.check(sources).checked) == summary(fresh), sources
        seen.update({"ok" if fresh.ok else "error", *(each.code for each in fresh.diagnostics)})
    assert min(seen["ok"], seen["error"]) > 40
    assert seen["draft"] > 10
    assert {"unused-let", "type-mismatch", "duplicate", "shadowed-name", "syntax"} <= set(seen)


def test_only_the_policies_that_an_edit_reaches_are_checked_again():
    checker = BundleChecker()
    before = checker.check(BUNDLE).checked.policies
    edited = BUNDLE | {"z.pol": BUNDLE["z.pol"].replace("spot", "cold")}
    after = checker.check(edited).checked.policies
    assert [new.name for old, new in zip(before, after, strict=True) if old is not new] == ["b"]


@pytest.mark.parametrize("was_checked", [False, True])
def test_a_draft_has_the_edited_files_diagnostics_and_no_false_ones(was_checked):
    shared = 'export let most = 1\nqueue "*" {}\nlet idle = 1\n'
    sources = {"a.pol": shared, "b.pol": 'policy b { queue by "q" filter node.free.gpu < most }'}
    checker = BundleChecker()
    if was_checked:
        checker.check(sources)
    sources["a.pol"] = shared.replace("1", "1Gi", 1)
    draft = checker.check(sources, ["a.pol"])
    assert draft.is_draft
    assert [each.message for each in draft.checked.diagnostics] == ["`idle` is never used"]
    whole = checker.check(sources)
    assert not whole.is_draft
    assert [each.code for each in whole.checked.diagnostics] == ["unused-let", "type-mismatch"]


@pytest.mark.parametrize("limit", ["BUNDLE_TERMS", "BUNDLE_TOKENS"])
def test_what_is_remembered_still_counts_towards_the_limits(monkeypatch, limit):
    checker = BundleChecker()
    assert checker.check(BUNDLE).checked.ok
    monkeypatch.setattr(limits, limit, 12)
    assert not check_bundle(BUNDLE).ok
    assert summary(checker.check(BUNDLE).checked) == summary(check_bundle(BUNDLE))


def test_help_is_given_at_every_moment_of_typing():
    checker, answers = BundleChecker(), Counter()
    for name, text in BUNDLE.items():
        for end in range(len(text)):
            analysis, lines = checker.check({name: text[:end]}), text[:end].split("\n")
            cursor = Cursor(analysis, name, len(lines), len(lines[-1]) + 1)
            answers["completion"] += bool(complete(cursor, {})[1])
            answers["hover"] += bool(describe(cursor) or filter_at(cursor))
            answers["outline"] += bool(outline(analysis, name))
    assert min(answers.values()) > 100


def test_every_rule_and_setting_has_help():
    assert {*RULE_WORDS, *SETTING_WORDS} <= set(KEYWORDS)
