"""`python -m tests.language.test_docs` rewrites the table of fields in docs/language.md."""

import re
from pathlib import Path

from policysched._language import WarningCode, check_bundle, render
from policysched._language.check.types import FUNCTIONS
from policysched._language.diagnostics import ErrorCode
from policysched._language.fields import FIELDS, Shape

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/language.md").read_text(encoding="utf-8")
DIAGNOSTICS = (ROOT / "docs/diagnostics.md").read_text(encoding="utf-8")
TABLE = re.compile(r"^\| Name \| Type \| Meaning \|\n(?:\|.*\n)+", re.M)


def test_every_whole_policy_in_the_docs_is_free_of_errors_and_warnings():
    policies = [
        (page.name, block)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        if re.match(r"(\s*(#|let |version |pool |queue ).*\n)*\s*policy [\w-]+ ", block)
    ]
    assert len(policies) >= 2
    for page, text in policies:
        assert [found.one_line() for found in check_bundle({page: text}).diagnostics] == []


def table_of_fields():
    keys = {Shape.VALUE: "", Shape.MAP: "[k]", Shape.METHOD: "(k)", Shape.RESOURCES: ".R"}
    rows = ["| Name | Type | Meaning |\n|---|---|---|\n"]
    for path, field in FIELDS.items():
        if not (path.startswith("p.") and f"pod{path[1:]}" in FIELDS):
            kind = "by resource" if field.shape is Shape.RESOURCES else field.type.value
            name = path + keys[field.shape]
            rows.append(f"| `{name}` | {kind}{'?' * field.optional} | {field.doc} |\n")
    return "".join(rows)


def test_the_table_of_fields_is_the_registry():
    assert TABLE.findall(REFERENCE) == [table_of_fields()], __doc__


def test_the_reference_lists_every_function():
    assert [name for name in FUNCTIONS if f"`{name}" not in REFERENCE] == []


def test_the_documented_codes_are_the_real_ones():
    assert re.findall(r"^\| `([a-z][a-z-]+)` \|", DIAGNOSTICS, re.M) == [*ErrorCode, *WarningCode]


def test_the_sample_diagnostic_is_what_validate_prints():
    text = "policy big {\n  filter node.free.memory > 4\n}"
    (found,) = check_bundle({"big.pol": text}).diagnostics
    assert render(found, text) in DIAGNOSTICS


if __name__ == "__main__":
    page = TABLE.sub(lambda _: table_of_fields(), REFERENCE)
    (ROOT / "docs/language.md").write_text(page, encoding="utf-8")
