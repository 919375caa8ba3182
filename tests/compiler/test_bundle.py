import pytest

from policysched._compiler import InvalidBundleError, compile_bundle
from policysched._compiler.gangs import DeclaredGang
from policysched._language import Reads
from tests.support.compiled import Twin, bundle_of
from tests.support.objects import node, pod

PREDICATES = """schedulable taints affinity ports resources volumes spread podAffinity devices
features"""
GANGS = """
policy special when pod.namespace == "special" { gang by "all" minAvailable 9 within "*" }
policy labels {
  gang by pod.labels["group"] minAvailable number(pod.labels["min"])
  gang within pod.labels["near"], pod.labels["far"]
}
policy fallback { gang minAvailable number(pod.labels["size"]) + 1 within "zone" }
"""


def attempt(name="waiting", **fields):
    return Twin(node("a")).attempt(pod(name, **fields))


def test_the_empty_bundle_has_kubernetes_own_filters_in_order():
    rules = compile_bundle({}).rules_for(attempt())
    assert [each.name for each in rules.filters] == [
        f"kubernetes/{name}" for name in PREDICATES.split()
    ]
    assert all(each.builtin for each in rules.filters)
    assert rules.inputs(attempt()) == ()


def test_a_policy_named_kubernetes_does_not_replace_the_built_in_one():
    rules = bundle_of("policy kubernetes { filter taints: true }").rules_for(attempt())
    assert [each.builtin for each in rules.filters] == [True] * 10 + [False]


def test_every_policy_whose_when_holds_applies_by_file_name_then_position():
    bundle = compile_bundle(
        {
            "a/2.pol": "policy last { order it: 1 }",
            "b/1.pol": "policy urgent when pod.priority > 0 { order it: 1 }"
            "policy next { order it: 1 }",
        }
    )
    names = ["urgent/it", "next/it", "last/it"]
    assert [each.name for each in bundle.orders] == names
    assert [each.name for each in bundle.rules_for(attempt(priority=1)).orders] == names
    assert [each.name for each in bundle.rules_for(attempt()).orders] == names[1:]
    assert bundle.rules_for(attempt("one")) is bundle.rules_for(attempt("two"))


def test_an_invalid_bundle_is_refused_whole_with_the_place():
    sources = {"good.pol": "policy good {}", "bad.pol": "policy bad {\n  filter node.nmae }"}
    with pytest.raises(InvalidBundleError, match=r"bad\.pol:2:15.*nmae") as refusal:
        compile_bundle(sources)
    assert refusal.value.sources == sources


def test_warnings_do_not_stop_a_bundle():
    (warning,) = bundle_of("let unused = 1 policy a { filter true }").warnings
    assert "unused" in warning.message


def test_the_hash_follows_base_names_and_texts_but_not_folders():
    def hash_of(name, text="policy a {}"):
        return compile_bundle({name: text}).hash

    assert hash_of("a.pol") == hash_of("policies/a.pol")
    assert hash_of("a.pol", "\ufeffpolicy a {}") == "2ae3ccf9381a"  # as in the first release
    assert len({hash_of("a.pol"), hash_of("b.pol"), hash_of("a.pol", "policy b {}")}) == 3


def test_a_when_that_is_false_for_now_still_counts_as_read():
    bundle = bundle_of("policy night when now.hour < 6 { filter false }")
    assert Reads.CLOCK in bundle.rules_for(attempt()).reads
    assert not bundle.grouping_reads | bundle.ordering_reads


def test_a_gang_rule_can_depend_on_the_namespace():
    bundle = bundle_of('policy a { gang by pod.namespaceLabels["a"] filter pod.age > 1s }')
    assert bundle.grouping_reads == Reads.POD | Reads.NAMESPACES


def test_pods_that_no_filter_can_tell_apart_have_equal_inputs():
    bundle = bundle_of(
        'policy a { filter pod.priority > 5 or node.free.cpu > number(pod.labels["cpu"]) }'
    )
    rules = bundle.rules_for(attempt())
    assert rules.inputs(attempt("one", priority=1)) == rules.inputs(attempt("two", priority=2))
    assert rules.inputs(attempt(priority=1)) != rules.inputs(attempt(priority=6))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, DeclaredGang(None, None, ("zone",))),
        ({"labels": {"group": "g", "min": "3", "far": "row"}}, DeclaredGang("g", 3, ("row",))),
        ({"labels": {"min": "three", "size": "4"}}, DeclaredGang(None, 5, ("zone",))),
        ({"labels": {"group": "g"}, "namespace": "special"}, DeclaredGang("all", 9, ("*",))),
    ],
)
def test_the_first_value_that_is_not_missing_declares_the_gang(fields, expected):
    assert bundle_of(GANGS).gang_of(attempt(**fields)) == expected


@pytest.mark.parametrize("label", ["min", "size"])
def test_a_minimum_that_cannot_be_read_is_reported(label):
    gang = bundle_of(GANGS).gang_of(attempt(labels={label: "three"}))
    assert gang.min_available is None
    assert gang.unreadable == 'cannot read the gang\'s minAvailable: "three" is not a number'


def test_bundles_group_alike_unless_a_gang_rule_or_its_condition_differs():
    def grouping(text):
        return bundle_of(text).grouping

    plain = grouping('policy a { gang by pod.labels["x"] }')
    assert plain == grouping('let k = "x"\npolicy b { score node.age gang by pod.labels[k] }')
    others = [
        "policy a {}",
        'policy a { gang by pod.labels["y"] }',
        'policy a { gang by pod.annotations["x"] }',
        'policy a { gang within pod.labels["x"] }',
        'policy a when pod.priority > 0 { gang by pod.labels["x"] }',
        'policy a when pod.priority < 0 { gang by pod.labels["x"] }',
        'policy a when pod.priority < 1 { gang by pod.labels["x"] }',
    ]
    assert len({plain, *map(grouping, others)}) == 1 + len(others)
