from policysched._language import Type
from policysched._language.fields import FIELDS, PluginField
from policysched._plugins import FILTERS, SCORES


def test_the_kube_fields_are_the_registered_plugins():
    types = {path: each.type for path, each in FIELDS.items() if isinstance(each, PluginField)}
    filters = {f"kube.{name}": Type.BOOL for name in FILTERS}
    assert types == filters | {f"kube.{name}": Type.NUMBER for name in SCORES}
