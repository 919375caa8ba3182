from xml.etree import ElementTree

import pytest
import yaml

from policysched._files import InputError
from policysched._policytest import find_tests, load_suite
from tests.support.offline import run_command

POLICY = 'policy p {\n  score big: node.allocatable.memory\n  filter idle: node.name != "x"\n}\n'
TEST = """version: 1
nodes: [{name: a, memory: 1Gi}, {name: b, memory: 2Gi, cpu: 100m}]
pods: [{name: web}]
cases:
  - {name: "largest <\\a>", expect: [{pod: web, node: b}]}
"""
FAILING = TEST.replace("node: b", "node: a")


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "p.pol").write_text(POLICY)
    (tmp_path / "p.test.yaml").write_text(TEST)
    return tmp_path


def test_coverage_counts_untested_files_and_fails_only_when_strict(bundle):
    (bundle / "p.test.yaml").write_bytes(TEST.replace("\n", "\r\n").encode("utf-16"))
    (bundle / "q.pol").write_text("policy q { order pod.age }")
    printed = run_command("test", bundle, bundle / "p.pol", "--coverage")
    assert (printed.returncode, printed.stderr) == (0, "")
    assert printed.stdout.replace(f"{bundle}/", "").splitlines() == [
        "ok    p.test.yaml (1 case)",
        "1 passed, 0 failed.",
        "p.pol:3: p/idle never decided anything that a test checks",
        "q.pol:1: q/order#1 never decided anything that a test checks",
        "Covered 1 of 3 rules.",
    ]
    assert run_command("test", bundle, "--strict").returncode == 1


@pytest.mark.parametrize(
    ("policy", "test"),
    [("p.pol", "p.test.YAML"), ("p.POL", "p.TEST.yml"), ("a.b.pol", "a.b.test.yaml")],
)
def test_a_test_is_found_whatever_the_case_of_its_suffix(tmp_path, policy, test):
    (tmp_path / policy).write_text(POLICY)
    (tmp_path / test).write_text(TEST)
    for path in (tmp_path, tmp_path / policy, tmp_path / test):
        assert find_tests(str(path)) == [tmp_path / test]
    assert len(load_suite(tmp_path / test).cases) == 1


def test_a_misspelt_folder_is_said_to_be_missing(tmp_path):
    with pytest.raises(InputError, match="polices: cannot read it: No such file"):
        find_tests(str(tmp_path / "polices"))


@pytest.mark.parametrize(
    ("right", "wrong", "ending"),
    [
        ("version: 1", 'version: "1"', ":1: version must be 1; write 1 without quotes"),
        ("version: 1", 'version: "2"', ":1: version must be 1"),
        ("name: web", 'name: web, replicas: "2"', "10000; write 2 without quotes"),
        ("name: web", 'name: web, replicas: "0"', "from 1 to 10000"),
        ("node: b", 'waits: "true"', "; write true without quotes"),
        ("node: b", "same: 7", "must be a name; put it in quotes"),
    ],
)
def test_quotes_are_blamed_only_where_they_are_the_fault(bundle, right, wrong, ending):
    (bundle / "p.test.yaml").write_text(TEST.replace(right, wrong))
    with pytest.raises(InputError) as raised:
        load_suite(bundle / "p.test.yaml")
    assert str(raised.value).endswith(ending)


def test_a_failure_exits_1_and_says_where_and_why(bundle):
    (bundle / "p.test.yaml").write_text(FAILING)
    printed = run_command("test", bundle / "p.test.yaml")
    assert printed.returncode == 1
    assert "p.test.yaml:5\n    expected: web on a\n    got:      web on b\n" in printed.stdout
    assert "why:      p/big is 2Gi on b and 1Gi on a" in printed.stdout
    assert "\a" not in printed.stdout


def test_junit_holds_passes_failures_and_files_that_could_not_run(bundle):
    (bundle / "fails.test.yml").write_text(FAILING + "policies: [p.pol]\n")
    (bundle / "empty.test.yaml").write_text("")
    (bundle / "invalid.pol").write_text("policy {")
    (bundle / "invalid.test.yaml").write_text(TEST)
    printed = run_command("test", bundle, "--junit", bundle / "out/junit.xml")
    assert printed.returncode == 2
    assert printed.stdout.endswith("1 passed, 1 failed, 2 errors.\n")
    assert "empty.test.yaml: it is empty" in printed.stderr
    assert "invalid.pol:1:" in printed.stderr
    root = ElementTree.parse(bundle / "out/junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    outcomes = [[child.tag for child in case] for case in root.iter("testcase")]
    assert outcomes == [["error"], ["failure"], ["error"], []]
    assert root.find(".//failure").get("message") == "expected web on a, got web on b"


def test_a_path_without_tests_fails_even_beside_one_that_passes(bundle):
    (bundle / "empty").mkdir()
    printed = run_command("test", bundle, bundle / "empty")
    assert printed.returncode == 1
    assert "empty: no tests found" in printed.stderr


def test_a_path_that_does_not_exist_could_not_run(bundle):
    printed = run_command("test", bundle / "absent.pol")
    assert (printed.returncode, printed.stdout) == (2, "")


def test_configmap_prints_nothing_while_a_test_fails(bundle):
    (bundle / "p.test.yaml").write_text(FAILING)
    for path in (bundle, bundle / "p.pol"):
        printed = run_command("configmap", path)
        assert (printed.returncode, printed.stdout) == (1, "")
        assert "expected: web on a" in printed.stderr
    printed = run_command("configmap", bundle, "--skip-tests")
    assert yaml.safe_load(printed.stdout)["data"] == {"p.pol": POLICY}
