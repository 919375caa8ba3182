"""Describes a disagreement, and cuts its scenario down to the objects that cause it."""

import time

import yaml

from tests.conformance.scenarios import Scenario
from tests.conformance.trial import run_trial


def describe(seed, probe_count, result):
    lines = [f"Seed {seed}, {result.probe['metadata']['name']}:"]
    for aspect, (theirs, ours) in result.differences.items():
        if isinstance(theirs, dict):
            nodes = sorted(node for node in theirs | ours if theirs.get(node) != ours.get(node))
            theirs, ours = ({node: each.get(node) for node in nodes} for each in (theirs, ours))
        lines += [f"  {aspect}", f"    kube-scheduler: {theirs}", f"    policysched:    {ours}"]
    devices = int("resourceClaims" in result.probe["spec"])
    again = f"--seed {seed} --clusters {1 - devices} --device-clusters {devices}"
    again += f" --probes {probe_count}"
    return "\n".join([*lines, f"  To see it again: make conformance ARGS='{again}'"])


def minimal_objects(cluster, scenario, probe, seconds):
    """As YAML, the probe last. Drops ever smaller runs of objects while the two still disagree."""
    deadline = time.monotonic() + seconds
    namespaces = [each for each in scenario.objects if each["kind"] == "Namespace"]
    kept = [each for each in scenario.objects if each["kind"] != "Namespace"]

    def differing(objects):
        return set(run_trial(cluster, Scenario(namespaces + objects, [probe]))[0].differences)

    run, at_first = len(kept), differing(kept)
    while run > 1:
        run, start = (run + 1) // 2, 0
        while start < len(kept) and time.monotonic() < deadline:
            fewer = kept[:start] + kept[start + run :]
            if any(each["kind"] == "Node" for each in fewer) and differing(fewer) & at_first:
                kept = fewer
            else:
                start += run
    return yaml.safe_dump_all([*namespaces, *kept, probe], default_flow_style=None, width=100)
