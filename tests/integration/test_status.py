"""`policysched status`, as a pipeline that has just applied an edit would use it."""

import json
import subprocess
import sys

import jsonschema

from policysched._files import load_schema
from tests.support.objects import configmap
from tests.support.scheduler import Scheduler

GOOD = "policy memory { score +node.allocatable.memory }\n"
BROKEN = "policy typo { score +node.alocatable.cpu } # \x1b[2J\n"


def status(cluster, *flags):
    command = [sys.executable, "-m", "policysched", "status", *flags]
    command += ["--kubeconfig", str(cluster.scheduler_kubeconfig)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert "Traceback" not in result.stderr
    return result


def status_json(cluster, *flags):
    result = status(cluster, "--format=json", *flags)
    document = json.loads(result.stdout)
    jsonschema.validate(document, load_schema("status"))
    return result.returncode, document


def test_the_exit_code_says_whether_the_present_edit_was_accepted(cluster, api):
    api.apply(configmap({"main.pol": GOOD}))
    scheduler = Scheduler(cluster, "--leader-elect")

    code, accepted = status_json(cluster, "--wait")

    assert (code, accepted["accepted"]) == (0, True)
    assert f"bundle {accepted['bundle']} from" in scheduler.log
    assert f"is held by {accepted['leader']['identity']}" in scheduler.log

    api.apply(configmap({"main.pol": BROKEN}))
    refused = status(cluster, "--wait")

    assert refused.returncode == 1
    assert f"Bundle:     {accepted['bundle']}\nLast edit:  refused\n" in refused.stdout
    assert "main.pol:1:27: error" in refused.stdout
    assert "node.alocatable.cpu" in refused.stdout
    assert "\x1b" not in refused.stdout

    assert scheduler.stop() == 0
    api.apply(configmap({"main.pol": GOOD}))
    code, unjudged = status_json(cluster, "--wait", "--timeout=300ms")

    assert (code, unjudged["accepted"], unjudged["leader"]) == (2, None, None)
    assert unjudged["bundle"] == accepted["bundle"]
    assert "has yet judged the latest edit" in unjudged["message"]


def test_with_no_scheduler_and_no_right_to_the_lease_it_says_what_it_cannot_tell(cluster, api):
    api.apply(configmap({"main.pol": GOOD}))

    result = status(cluster, "--lock-object-name=not-ours")

    assert result.returncode == 2
    assert "Leader:     unknown: " in result.stdout
    assert "policysched-policies-active does not exist" in result.stderr
