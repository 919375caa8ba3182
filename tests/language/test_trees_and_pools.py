import pytest

from policysched._language import check_bundle, format_policy, guarantees
from tests.support.language import diagnose, underlined

REST = "\npool p when true pool q when true queue z {} policy teams { queue by pod.namespace }"
INVALID, UNREADABLE = "invalid-queue", "not-readable-here"


def family(parent, *children):
    below = (f"queue c{n} {{ parent top {each} }}" for n, each in enumerate(children))
    return f"queue top {{ {parent} }} {' '.join(below)}"


def chain(depth):
    below = (f"queue q{n + 1} {{ parent q{n} }}" for n in range(1, depth))
    return f"queue q1 {{}} {' '.join(below)}"


def guarantee_of(name, text):
    bundle = check_bundle({"a.pol": text + REST})
    assert bundle.diagnostics == ()
    return {str(quota): amount for quota, amount in guarantees(bundle.queues)[name].items()}


@pytest.mark.parametrize(
    ("parent", "children", "expected"),
    [
        ("", ["gpu 1 in p", "gpu 2 in p, gpu 4 in q"], {"gpu in p": 3, "gpu in q": 4}),
        ("gpu 9 in p", ["gpu 2 in p, gpu 4 in q"], {"gpu in p": 9, "gpu in q": 4}),
        ("gpu 6", ["gpu 2 in p, gpu 4 in q"], {"gpu": 6}),
        ("", ["gpu 1", "gpu 2 in p, gpu 4 in q"], {"gpu": 7}),
        ("", ["gpu 8, gpu 2 in p", "gpu 1 in p"], {"gpu": 9}),
        ("gpu 9, gpu 2 in p", ["gpu 1", "gpu 2 in p"], {"gpu": 9, "gpu in p": 2}),
        ("gpu 1 in p", ["cpu 2, gpu 1 in p", "cpu 500m"], {"gpu in p": 1, "cpu": 2.5}),
    ],
)
def test_a_parent_takes_what_it_leaves_out_from_its_children(parent, children, expected):
    text = family(parent and f"guarantee {parent}", *(f"guarantee {each}" for each in children))
    assert guarantee_of("top", text) == expected


def test_defaults_rise_through_every_level_and_the_star_counts_once():
    text = (
        chain(15)
        + ' queue "*" { parent q15 guarantee gpu 2 } queue a { parent q2 guarantee gpu 1 }'
    )
    assert guarantee_of("q1", text) == {"gpu": 3}


@pytest.mark.parametrize(
    ("text", "code", "place", "said"),
    [
        ("queue team {} queue a { parent taem }", "unknown-name", "taem", "`team`?"),
        ('queue "*" {} queue a { parent b }', "unknown-name", "b", "any file"),
        ("pool h100 when true queue a { limit gpu 1 in h10 }", "unknown-name", "h10", "`h100`?"),
        ("queue a { parent a }", INVALID, "a", "`a > a`"),
        (
            "queue d { parent a } queue a { parent b } queue b { parent a }",
            INVALID,
            "b",
            "a > b > a",
        ),
        ('queue "*" {} queue a { parent "*" }', INVALID, '"*"', "cannot be a parent"),
        (chain(18), INVALID, "q16", "16 levels"),
        ("queue b {} queue a { parent b parent b }", "duplicate", "b", "already has a parent"),
        ("queue a { limit gpu 1 in p, gpu 2 in p }", "duplicate", "gpu 2 in p", "`gpu in p`"),
        ('pool a when true pool "a" when true', "duplicate", '"a"', "a.pol:1:6"),
        ("reclaim fairShare reclaim fairShare", "duplicate", "reclaim fairShare", "a.pol:1:1"),
        ('pool "" when true', "invalid-pool", '""', "empty"),
        ('pool "*" when true', "invalid-pool", '"*"', "when true"),
        ("queue a { keep gpu 1 }", INVALID, "gpu 1", "is guaranteed 0"),
        ("queue a { guarantee memory 1Gi keep memory 2Gi }", INVALID, "memory 2Gi", "keeps 2Gi"),
        ("queue a { guarantee gpu 4 in p keep gpu 1 in q }", INVALID, "gpu 1 in q", "guaranteed 0"),
        ("queue a { guarantee gpu 3 keep gpu 2 in p, gpu 2 in q }", INVALID, "queue a", "keeps 4"),
        ('queue "*" { guarantee gpu 1 keep gpu 1 }', INVALID, "gpu 1", "cannot keep"),
        ("queue a { guarantee gpu 2 in p limit gpu 1 }", INVALID, "gpu 2 in p", "above"),
        ("queue a { guarantee gpu 2 in p limit gpu 1 in p }", INVALID, "gpu 2 in p", "above"),
        ("queue a { guarantee gpu 2 in p, gpu 2 in q limit gpu 3 }", INVALID, "gpu 3", "up to 4"),
        (family("limit gpu 3", *["guarantee gpu 2"] * 2), INVALID, "gpu 3", "add up to 4"),
        (
            family("guarantee gpu 9 limit gpu 1 in p", "guarantee gpu 2 in p"),
            *(INVALID, "gpu 1 in p", "add up to 2"),
        ),
        (
            family("guarantee gpu 3", "guarantee gpu 2 in p", "guarantee gpu 2 in q"),
            *(INVALID, "gpu 3", "add up to 4"),
        ),
        (family("guarantee gpu 1 in p", "guarantee gpu 2 in p"), INVALID, "gpu 1 in p", "up to 2"),
        (family("guarantee gpu 9 in p", "guarantee gpu 2"), INVALID, "gpu 9 in p", "in any pool"),
        ("queue a { priority 1h }", "type-mismatch", "1h", "unit"),
        ("queue a { parent }", "syntax", "parent", "expected a name"),
        ("queue a { parent ml.prod }", "syntax", ".", "quote"),
        ("queue a { parent 2nd }", "syntax", "2nd", "quote"),
        ("queue a { limit gpu 1 in\nweight 2 }", "syntax", "weight", "expected a name"),
        ("queue a { praent b }", "syntax", "praent", "`parent`"),
        ("pool 4090 when true", "syntax", "4090", "quote"),
        ("pool a.b when true", "syntax", ".", "quote"),
        ("pool a node.name", "syntax", "node", "`pool NAME when"),
        ("pool a when 1 + ) queue b { limit gpu 1 in a }", "syntax", ")", "an expression"),
        ("reclaim fairshare", "syntax", "fairshare", "`fairShare`?"),
        ("policy a { filter true pool b when true }", "syntax", "pool", "after the policy"),
        ("policy a { reclaim fairShare }", "syntax", "reclaim", "after the policy"),
        ("pool a when node.name", "type-mismatch", "node.name", "bool"),
        ("pool a when has(node.pool)", UNREADABLE, "node.pool", "only `node.name`"),
        ("pool a when node.allocatable.gpu > 0", UNREADABLE, "node.allocatable.gpu", "labels"),
        ("let k = pod.name pool a when has(node.labels[k])", UNREADABLE, "k", "pod.name"),
        ("pool a when now.hour > 1", UNREADABLE, "now.hour", "labels"),
        ("policy a { filter gang.runtime > 0 }", UNREADABLE, "gang.runtime", "`evict`"),
        ("let r = gang.runtime policy a { order r }", UNREADABLE, "r", "`protect`"),
        ("policy a { evict preemptor.priority }", UNREADABLE, "preemptor.priority", "`protect`"),
        ("policy a when preemptor.borrowing {}", UNREADABLE, "preemptor.borrowing", "`protect`"),
        ('policy a { prefer node.pool in ["p", "r"] }', "unknown-pool", '"r"', "declare"),
        (
            'pool h100 when true policy a { prefer "H100" == node.pool }',
            "unknown-pool",
            '"H100"',
            "h100",
        ),
    ],
)
def test_one_mistake_gets_one_message_with_its_place(text, code, place, said):
    (found,) = diagnose(text + REST)
    assert (found.code, underlined(text + REST, found)) == (code, place)
    assert said in found.one_line()


@pytest.mark.parametrize(
    "text",
    [
        chain(16),
        "queue a { guarantee gpu 4 limit gpu 1 in p keep gpu 4 in q }",
        "queue a { guarantee gpu 2 in p, gpu 2 in q, keep gpu 3 weight 0 priority -0.5 }",
        family("keep gpu 2", "guarantee gpu 2 limit gpu 2"),
        "queue limit {} queue pool {} queue a { parent limit } queue parent { parent pool }",
        "pool when when true pool keep when true queue a { limit gpu 1 in keep, cpu 1 in when }",
        'let key = "a" let is(v) = node.labels[key] == v pool a when is("b") or node.name == "c"',
    ],
)
def test_what_is_valid(text):
    assert diagnose(text + REST) == diagnose(format_policy("a.pol", text + REST)) == ()


@pytest.mark.parametrize(
    "text",
    [
        "let pool = true let when = true policy a { filter pool and when }",
        "let f(a, pool, when) = a or\npool and when policy a { filter f(true, true, true) }",
        "let when = true policy pool when when {} policy my-pool when when {}",
        "let reclaim = 1 let fairShare = reclaim policy reclaim { order fairShare }",
        "let parent = 1 let keep = parent let priority = keep policy a { order priority }",
        'let preemptor = {"a": true} policy a { filter preemptor["a"] }',
        "policy a { order count(preemptor in cluster.pods if preemptor.priority > 0) }",
        "policy a { order sum(pool.priority for pool in cluster.pods) }",
    ],
)
def test_the_words_of_pools_and_trees_are_names_everywhere_else(text):
    assert diagnose(text) == diagnose(format_policy("a.pol", text)) == ()


def test_parents_and_pools_belong_to_the_bundle_and_pools_come_in_its_order():
    bundle = check_bundle(
        {
            "z.pol": "queue top {} pool first when true" + REST,
            "a.pol": "queue a { parent top guarantee gpu 1 in first } pool second when true",
        }
    )
    assert bundle.diagnostics == ()
    assert [pool.name for pool in bundle.pools] == ["second", "first", "p", "q"]


def test_a_thousand_queues_in_a_tree_or_in_one_cycle():
    def queues(parent_of):
        return " ".join(f"queue q{n} {{ parent q{parent_of(n)} }}" for n in range(1, 1000))

    leaves = " ".join(f"queue l{n} {{ parent q{n} guarantee gpu 1 in p }}" for n in range(1000))
    tree = f"queue q0 {{}} {queues(lambda n: n // 10)} {leaves}"
    assert guarantee_of("q0", tree) == {"gpu in p": 1000}
    (found,) = diagnose(queues(lambda n: n % 999 + 1) + REST)
    assert "its own ancestor" in found.message
