"""`--gpu-driver` means the same to the offline commands as to `run`."""

import pytest

from tests.support.devices import claimant, device_class, gpus, resource_slice, wanted
from tests.support.objects import node
from tests.support.offline import as_text, run_command

DRIVER = "gpu.example.com"
CLUSTER = as_text(
    node("n"),
    device_class(DRIVER),
    resource_slice("n", gpus(1), driver=DRIVER),
    *claimant("p", wanted(of=DRIVER)),
)


@pytest.mark.parametrize("command", [["simulate"], ["explain", "p"]])
def test_a_named_drivers_devices_count_as_gpu(tmp_path, command):
    (policy := tmp_path / "a.pol").write_text("policy a { filter pod.requests.gpu > 0 }")

    def output(*flags):
        result = run_command(*command, "-f", "-", "--policy", policy, *flags, stdin=CLUSTER)
        assert result.stderr == ""
        return result.stdout

    assert "RefusedByPolicy" in output()
    assert "RefusedByPolicy" not in output("--gpu-driver", DRIVER)
