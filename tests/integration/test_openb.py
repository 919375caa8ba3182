"""A production GPU cluster's trace, scheduled live and offline."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime

import pytest

from benchmarks import openb
from tests.support.binaries import ROOT
from tests.support.invariants import overcommitted
from tests.support.scheduler import Scheduler

FOLDER = os.environ.get("OPENB_DIR")
POLICY = ROOT / "policies" / "memory.pol"

pytestmark = pytest.mark.skipif(
    not FOLDER, reason=f"set OPENB_DIR to the folder that holds {openb.PODS_FILE}"
)


def simulated(nodes, pods, folder):
    path = folder / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))
    command = [sys.executable, "-m", "policysched", "simulate", "--format=json"]
    output = subprocess.check_output([*command, "--policy", POLICY, "-f", path])
    return {pod["name"]: pod["node"] for pod in json.loads(output)["pods"]}


def test_the_trace_is_placed_as_simulate_places_it_with_no_overcommit(fresh_cluster, tmp_path):
    api = fresh_cluster.api
    nodes = api.create_all(openb.read_nodes(FOLDER))
    pods = api.create_all(openb.read_pods(FOLDER))
    assert (len(nodes), len(pods)) == (1213, 8152)
    pods.sort(key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))
    expected = simulated(nodes, pods, tmp_path)
    fitting = sum(node is not None for node in expected.values())

    scheduler = Scheduler(fresh_cluster, "--policy", POLICY)

    def all_decided():
        log = scheduler.log
        return log.count(" info bound ") + log.count(" waits: ") >= len(pods)

    def events():
        path = api.path("v1/Event")
        return api.request("GET", path, limit=1)["metadata"].get("remainingItemCount", 0) + 1

    scheduler.wait_for(all_decided, "a decision on every pod", timeout=180)
    scheduler.wait_for(lambda: events() >= len(pods), "an event for every pod", timeout=120)
    assert scheduler.stop() == 0

    placed = api.list("Pod")
    assert overcommitted(nodes, placed) == []
    assert {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in placed} == expected
    reasons = Counter(event["reason"] for event in api.list("v1/Event", "default"))
    assert reasons["Scheduled"] == fitting
    assert reasons["FailedScheduling"] >= len(pods) - fitting

    times = re.findall(r"^(\S+) info bound ", scheduler.log, re.MULTILINE)
    seconds = (datetime.fromisoformat(times[-1]) - datetime.fromisoformat(times[0])).total_seconds()
    print(f"{fitting} of {len(pods)} pods bound in {seconds:.1f} s: {fitting / seconds:.0f} pods/s")
