from tests.support.offline import run_command

CASE = """
version: 1
nodes: [{name: one}]
cases: [{name: c, pods: [{name: p}], expect: [{pod: p, refusedBy: a/no}]}]
"""


def test_a_files_tests_see_the_exports_of_its_folder_and_none_of_its_other_rules(tmp_path):
    files = {
        "a.pol": "policy a { filter no: small(2) }",
        "a.test.yaml": CASE,
        "lib.pol": "let top = 1 policy b {\n filter false\n} export let small(x) = x < top",
        "untested.pol": "policy u { filter ever: small(0) }",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = run_command("test", "--coverage", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Covered 1 of 3 rules." in result.stdout
