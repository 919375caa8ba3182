import re

import pytest

from policysched._compiler import compile_bundle
from policysched._files import read_policies
from policysched._policytest import Coverage, load_suite
from tests.support.offline import ROOT

COOKBOOK = ROOT / "policies/examples"
ENTRIES = sorted(COOKBOOK.glob("*.pol"))


@pytest.mark.parametrize("policy", ENTRIES, ids=lambda path: path.stem)
def test_an_entry_is_commented_free_of_warnings_and_tested_in_every_rule(policy):
    assert policy.read_text().startswith("# ")
    assert compile_bundle(read_policies([str(policy)])).warnings == ()
    suite = load_suite(policy.with_suffix(".test.yaml"))
    assert list(suite.bundle.sources) == [str(policy)]
    assert [found for case in suite.cases for found in case.failures(suite.bundle)] == []
    coverage = Coverage()
    coverage.measure(suite.bundle, suite.cases)
    assert coverage.rules()
    assert [rule.name for rule in coverage.rules() if not rule.covered] == []


def test_the_index_lists_every_entry_and_no_test_is_orphaned():
    names = [path.stem for path in ENTRIES]
    linked = re.findall(r"\]\(([\w-]+)\.pol\)", (COOKBOOK / "README.md").read_text())
    assert sorted(linked) == sorted(names)
    assert {path.name for path in COOKBOOK.glob("*.yaml")} == {f"{n}.test.yaml" for n in names}


def test_the_example_in_the_manual_passes(tmp_path):
    example, _ = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)
    (tmp_path / "a.pol").write_text((COOKBOOK / "team-quota.pol").read_text())
    (tmp_path / "a.test.yaml").write_text(example)
    suite = load_suite(tmp_path / "a.test.yaml")
    assert [case.failures(suite.bundle) for case in suite.cases] == [[]]
