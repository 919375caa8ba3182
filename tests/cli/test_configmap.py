import yaml

from policysched import __version__
from tests.support.objects import configmap
from tests.support.offline import ROOT, run_command


def test_the_shipped_bundle_round_trips_through_validate():
    printed = run_command("configmap", "policies")
    assert (printed.returncode, printed.stderr) == (0, "")
    text = (ROOT / "policies/memory.pol").read_text()
    assert yaml.safe_load(printed.stdout) == configmap({"memory.pol": text})
    assert "memory.pol: |\n" in printed.stdout
    assert run_command("validate", "--strict", "-", stdin=printed.stdout).returncode == 0


def test_warnings_stay_out_of_the_manifest():
    text = "let unused = 1\n"
    printed = run_command("configmap", "-", "--name", "a", "--namespace", "b", stdin=text)
    assert yaml.safe_load(printed.stdout) == configmap({"stdin.pol": text}, "a", "b")
    assert "warning" in printed.stderr


def test_an_invalid_bundle_prints_nothing_to_apply():
    printed = run_command("configmap", "-", stdin="policy a { filter node.free.memory > 4 }")
    assert (printed.returncode, printed.stdout) == (1, "")
    assert "4Gi" in printed.stderr


def test_a_name_that_the_api_server_would_refuse_is_an_error():
    printed = run_command("configmap", "policies", "--name", "My_Policies")
    assert (printed.returncode, printed.stdout) == (2, "")
    assert '"My_Policies" is not a valid name' in printed.stderr


def test_the_version_is_printed():
    assert run_command("--version").stdout == f"policysched {__version__}\n"
