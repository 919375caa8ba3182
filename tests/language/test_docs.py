import re
from pathlib import Path

from policysched._language import WarningCode, check_bundle, render
from policysched._language.check.types import FUNCTIONS
from policysched._language.diagnostics import ErrorCode
from policysched._language.fields import FIELDS

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/language.md").read_text(encoding="utf-8")
DIAGNOSTICS = (ROOT / "docs/diagnostics.md").read_text(encoding="utf-8")


def test_every_whole_policy_in_the_docs_is_free_of_errors_and_warnings():
    policies = [
        (page.name, block)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        if re.match(r"(\s*(#|let |version ).*\n)*\s*policy [\w-]+ ", block)
    ]
    assert len(policies) >= 2
    for page, text in policies:
        assert [found.one_line() for found in check_bundle({page: text}).diagnostics] == []


def test_the_reference_lists_every_name_and_function():
    names = [name for name in FIELDS if not name.startswith("p.")]
    assert [name for name in [*names, *FUNCTIONS] if f"`{name}" not in REFERENCE] == []


def test_the_documented_codes_are_the_real_ones():
    assert re.findall(r"^\| `([a-z][a-z-]+)` \|", DIAGNOSTICS, re.M) == [*ErrorCode, *WarningCode]


def test_the_sample_diagnostic_is_what_validate_prints():
    text = "policy big {\n  filter node.free.memory > 4\n}"
    (found,) = check_bundle({"big.pol": text}).diagnostics
    assert render(found, text) in DIAGNOSTICS
