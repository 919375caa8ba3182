import pytest

from policysched._language import Reads, Type
from policysched._language.fields import FIELDS, PluginField, Shape
from policysched._model import View
from policysched._plugins import FILTERS, SCORES
from tests.support.compiled import NOW, Twin, bundle_of, policy_of
from tests.support.objects import node, pod

KEYS = {Shape.VALUE: "", Shape.MAP: '["k"]', Shape.METHOD: '("k")', Shape.RESOURCES: ".cpu"}


@pytest.mark.parametrize("path", FIELDS)
def test_on_bare_objects_a_field_is_missing_just_if_it_is_declared_optional(path):
    field = FIELDS[path]
    test = f"has({path}{KEYS[field.shape]})"
    if path.startswith("p."):
        test = f"count(p in node.pods if {test}) == 1"
    twin = Twin(node("a"), pod("placed", node="a"))
    if field.reads & (Reads.PREEMPTOR | Reads.RUNNING_GANG):
        protected = bundle_of(f"policy a {{ protect {test} }}").eviction.protect.holds(
            View(twin.cluster), NOW
        )
        assert protected[twin.cluster.row_of("placed")] == (not field.optional)
        return
    if path.startswith("device."):  # a filter that reads it passes a pod that asks for none
        (prefer,) = policy_of(f"prefer {test}").prefers
        values = prefer.values(twin.attempt(pod("waiting")), twin.cluster.nodes.present)
        assert twin.by_node(values) == {"a": not field.optional}
        return
    (rule,) = policy_of(f"filter {test}").filters
    (verdict,) = rule.verdicts(twin.attempt(pod("waiting")))
    assert twin.by_node(verdict.passes) == {"a": not field.optional}


def test_the_kube_fields_are_the_registered_plugins():
    types = {path: each.type for path, each in FIELDS.items() if isinstance(each, PluginField)}
    filters = {f"kube.{name}": Type.BOOL for name in FILTERS}
    assert types == filters | {f"kube.{name}": Type.NUMBER for name in SCORES}
