from fractions import Fraction

import pytest

from policysched._language import check_bundle, format_policy, parse_duration
from tests.support.language import checked_policy, codes, diagnose, in_policy, underlined

USED = "\npolicy teams { queue by pod.namespace }"
UNREADABLE = "not-readable-here"


def errors(text):
    return [found for found in diagnose(text) if found.severity == "error"]


def by_name(amounts):
    return {str(quota): amount for quota, amount in amounts.items()}


def test_a_declaration_keeps_its_settings_in_whole_units():
    text = """
        queue ml-2 { guarantee gpu 4, cpu 500m, limit gpu 4, storage 1Ki weight 0.5 halfLife 2h }
        queue "a.b" { limit "example.com/fpga" 0 limit memory 0, }
        queue "*" {}
    """
    bundle = check_bundle({"a.pol": text + USED})
    assert bundle.diagnostics == ()
    assert [
        (q.name, by_name(q.guarantee), by_name(q.limit), q.weight, q.half_life)
        for q in bundle.queues
    ] == [
        ("ml-2", {"gpu": 4, "cpu": 0.5}, {"gpu": 4, "ephemeral-storage": 1024}, 0.5, 7200),
        ("a.b", {}, {"example.com/fpga": 0, "memory": 0}, None, None),
        ("*", {}, {}, None, None),
    ]


@pytest.mark.parametrize(
    ("text", "code", "place", "advice"),
    [
        ("queue a { halfLife 0s }", "invalid-queue", "0s", "leave it out"),
        ("queue a { halfLife 0 }", "invalid-queue", "0", "leave it out"),
        ("queue a { limit gpu 4 guarantee gpu 5 }", "invalid-queue", "gpu 5", "a.pol:1:17"),
        ("queue a { limit gpu 500m }", "invalid-queue", "500m", "round"),
        ('queue "team-*" {}', "invalid-queue", '"team-*"', '`queue "*"`'),
        ('queue "" {}', "invalid-queue", '""', "by its name"),
        ('queue a {} queue "a" {}', "duplicate", '"a"', "a.pol:1:1"),
        ("queue a { limit gpu 1, gpu 2 }", "duplicate", "gpu 2", "a.pol:1:17"),
        ('queue a { limit cpu 1 limit "cpu" 2 }', "duplicate", '"cpu" 2', "only"),
        ("queue a { weight 1 weight 2 }", "duplicate", "weight 2", "only"),
        ("queue a { limit memory 4 }", "type-mismatch", "4", "`4Gi`"),
        ("queue a { limit cpu 4Gi }", "type-mismatch", "4Gi", "unit"),
        ("queue a { halfLife 30m }", "type-mismatch", "30m", "`30min`"),
        ("queue a { weight 2h }", "type-mismatch", "2h", "unit"),
        ("queue a { limit memory 4GiB }", "invalid-number", "4GiB", "`4Gi`"),
        ("queue a { limit gpus 4 }", "unknown-field", "gpus", "`gpu`"),
        ("queue a { limit fpga 4 }", "unknown-field", "fpga", "in quotes"),
        ("queue a { gaurantee gpu 4 }", "syntax", "gaurantee", "`guarantee`"),
        ("queue a { weight 1 halflife 1d }", "syntax", "halflife", "`halfLife`"),
        ("queue a { limit gpu 4 cpu 2 }", "syntax", "cpu", "gpu 8, cpu 64"),
        ("queue a { limit 4 gpu }", "syntax", "4", "gpu 8"),
        ("queue a { limit gpu: 4 }", "syntax", "gpu:", "gpu 8"),
        ("queue a { limit gpu = 4 }", "syntax", "=", "gpu 8"),
        ("queue a { limit gpu -4 }", "syntax", "-", "gpu 8"),
        ("queue a { limit nvidia.com/gpu 4 }", "syntax", ".", "quotes"),
        ("queue a { weight -1 }", "syntax", "-", "`weight 2`"),
        ("queue a { limit gpu }", "syntax", "gpu", "unfinished"),
        ("queue a { weight 1", "syntax", "{", "add `}`"),
        ("queue ml.prod {}", "syntax", "ml.prod", "quote"),
        ("queue 2nd {}", "syntax", "2nd", "quote"),
        ("queue * { weight 1 }", "syntax", "*", '"*"'),
        ("queue by pod.name", "syntax", "queue", "inside a policy"),
        ("policy a { queue a { weight 1 } }", "syntax", "queue", "after the policy"),
        ("policy a {\nqueue pod.name }", "syntax", "queue", "`queue by"),
        ("policy a {\nlimit gpu 4 }", "syntax", "limit", "`queue NAME"),
        ("policy a { queue by 1 }", "type-mismatch", "1", '"1"'),
        ("policy a { runsFor pod.name }", "type-mismatch", "pod.name", "duration(pod.name)"),
        ("policy a { protect pod.runtime }", "type-mismatch", "pod.runtime", "compare"),
        ("policy a { prefer true wait }", "syntax", "wait", "`filter`"),
        ("let queue = 1 policy a { order queue.weight }", "unknown-field", "weight", "hides"),
        ("policy a { queue by queue.name }", UNREADABLE, "queue.name", "only `pod`"),
        ("let t = pod.runtime * 2 policy a { runsFor t }", UNREADABLE, "t", "pod.runtime"),
        ("policy a { runsFor now.hour * 1h }", UNREADABLE, "now.hour", "only `pod`"),
        ("policy a { gang by queue.name }", UNREADABLE, "queue.name", "queue"),
        ("policy a { gang minAvailable pod.runtime / 1s }", UNREADABLE, "pod.runtime", "runtime"),
        ("policy a when pod.borrowing { runsFor 1h }", UNREADABLE, "pod.borrowing", "their own"),
        ("policy a when has(pod.runtime) { gang }", UNREADABLE, "pod.runtime", "their own"),
        ("policy a { protect node.free.cpu > 1 }", UNREADABLE, "node.free.cpu", "`free`"),
        ("policy a { expel node.usage.cpu > 1 }", UNREADABLE, "node.usage.cpu", "`usage`"),
        ("policy a { evict gang.size }", UNREADABLE, "gang.size", "one running pod"),
        ("policy a { evict count(p in node.pods) }", UNREADABLE, "count(p in node.pods)", "one"),
    ],
)
def test_one_mistake_gets_one_error_with_its_place_and_help(text, code, place, advice):
    (found,) = errors(text + USED)
    assert (found.code, underlined(text, found)) == (code, place)
    assert advice in found.help


def test_a_queue_is_declared_once_in_the_whole_bundle():
    bundle = check_bundle({"a.pol": "queue a {}" + USED, "b.pol": "\nqueue a {}"})
    assert [(each.span.file, each.span.line) for each in bundle.diagnostics] == [("b.pol", 2)]
    assert (bundle.policies, bundle.queues) == ((), ())


@pytest.mark.parametrize(
    "word",
    "queue runsFor protect evict wait guarantee limit halfLife duration".split(),  # noqa: SIM905
)
def test_a_word_of_queues_or_eviction_is_still_free_as_a_name(word):
    text = f"""
        policy {word} {{ filter count({word} in node.pods if {word}.ready) > 0 }}
        policy {word}-a {{ score sum({word}.age for {word} in node.pods) }}
        let {word} = pod.name == "a"
        policy a-{word} when {word} {{
          filter {word}: {word}
          filter
          {word}
          filter true and
          {word} reason "a"
          gang within "a", if {word} then "b" else "c"
          order {word}
        }}
        policy b when {word} in[true]{{ prefer {word} }}
    """
    assert diagnose(text) == ()
    kinds = [rule.kind for rule in check_bundle({"a.pol": text}).policies[2].rules]
    assert kinds == ["filter", "filter", "filter", "order"]
    assert diagnose(format_policy("a.pol", text)) == ()


def test_rules_end_where_the_next_begins_on_one_line():
    policy = checked_policy(
        'let queue = "a" gang within "a", queue by queue runsFor 1h protect true evict a: 1 '
        'filter true wait filter true wait reason "a" filter true reason "b" wait filter true'
    )
    assert [
        (rule.name, rule.reason and rule.reason.value, rule.waits) for rule in policy.rules
    ] == [
        ("a/queue#1", None, False),
        ("a/runsFor#1", None, False),
        ("a/protect#1", None, False),
        ("a/a", None, False),
        ("a/filter#1", None, True),
        ("a/filter#2", "a", True),
        ("a/filter#3", "b", True),
        ("a/filter#4", None, False),
    ]


def test_a_filter_that_compares_priorities_is_pointed_to_protect():
    young = "count(p in node.pods if p.priority < pod.priority and p.runtime < 10min) == 0"
    text = in_policy(f"filter {young}")
    (found,) = diagnose(text)
    assert (found.code, underlined(text, found)) == (
        "compares-priority",
        "p.priority < pod.priority",
    )
    assert "`protect`" in found.help
    assert codes(f"filter {young} wait") == codes(f"prefer {young}") == []
    assert codes("filter count(p in node.pods if p.priority < 5 and pod.priority > 5) == 0") == []


def test_queues_and_queue_by_are_each_useless_without_the_other():
    assert [found.code for found in diagnose("queue a {}")] == ["unused-queues"]
    assert [found.code for found in diagnose(USED)] == ["no-queues"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("90min", 5400), ("1h30m", 5400), ("1.5h", 5400), ("5m", 300), ("1d12h", 129600)],
        *[("0", 0), ("-1m30s", -90), ("+2s", 2), ("1e3s", 1000), (".5s", Fraction(1, 2))],
        *[("1s500ms", Fraction(3, 2)), ("1000000us", 1), ("1000000µs", 1), ("1000000000ns", 1)],
        *[(text, None) for text in ("", "3600", "h", "1h 30m", "1H", "1h30", "1h-5m", "1Gi")],
        *[("9" * 30 + "h", None), ("1s" * 33, None), ("\N{ARABIC-INDIC DIGIT ONE}s", None)],
    ],
)
def test_duration_reads_our_literals_and_those_of_go(text, seconds):
    assert parse_duration(text) == seconds
