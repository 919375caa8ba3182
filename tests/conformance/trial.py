"""Builds a scenario on a real API server, and puts each probe to both schedulers."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.conformance.oracle import Answer, Oracle
from tests.conformance.ours import PLUGINS, Ours
from tests.support.controlplane import ControlPlane

# What upstream's dynamic resource allocation adds to the message of a pod that uses none.
_DEALLOCATION = re.compile(r" no new claims to deallocate,?|(?<=\.) not found$")
_GATE = [{"name": "example.com/not-yet"}]


class Result(NamedTuple):
    probe: dict
    theirs: Answer
    ours: Answer

    @property
    def differences(self):
        """Maps each thing that differs to kube-scheduler's value and ours."""
        theirs, ours = self.theirs, self.ours
        if theirs.feasible != ours.feasible:
            return {"feasible": tuple(sorted(a.feasible) or a.message for a in (theirs, ours))}
        pairs = {
            "kube.score": (theirs.totals, ours.totals),
            "message": (_DEALLOCATION.sub("", theirs.message), ours.message),
            "victims": tuple((a.nominated, sorted(a.victims)) for a in (theirs, ours)),
        }
        if "resourceClaims" in self.probe["spec"]:  # ours says more about claims
            del pairs["message"]
        skipped = dict.fromkeys(theirs.totals, 0)
        for plugin in PLUGINS.values():
            pairs[plugin] = (theirs.scores.get(plugin, skipped), ours.scores.get(plugin, {}))
        return {aspect: pair for aspect, pair in pairs.items() if pair[0] != pair[1]}


def control_plane(binaries=None):
    """Pods state their priority and overhead themselves, with no class to look up."""
    return ControlPlane(binaries, ["--disable-admission-plugins=Priority,RuntimeClass"])


def run_trial(cluster, scenario):
    try:
        return _Trial(cluster.api, copy.deepcopy(scenario)).run(cluster)
    finally:
        cluster.wipe()


class _Trial:
    def __init__(self, api, scenario):
        self._api = api
        self._objects, self._probes = scenario
        self._uids = {}

    def run(self, cluster):
        pods = [each for each in self._objects if each["kind"] == "Pod"]
        placed = [each for each in pods if "nodeName" in each["spec"]]
        others = [each for each in self._objects if each["kind"] not in ("Pod", "Namespace")]
        served = self._install_all(each for each in self._objects if each["kind"] == "Namespace")
        served.append(self._api.get("Namespace", "default"))
        served += self._install_all(placed)
        # An ephemeral volume's claim names its pod's UID, so such a pod comes first, gated.
        for pod in (*pods, *self._probes):
            volumes = pod["spec"].get("volumes", ())
            if "nodeName" not in pod["spec"] and any("ephemeral" in each for each in volumes):
                self._create_gated(pod)
        served += self._install_all(others)

        with_devices = any(each["kind"] == "DeviceClass" for each in others)
        with Oracle(cluster, with_devices) as oracle:
            for nominee in (each for each in pods if "nodeName" not in each["spec"]):
                self._release(nominee)
                oracle.answer(_full_name(nominee))
                served.append(self._patch(nominee, {"status": nominee["status"]}, "status"))
            engine = Ours(served)
            results = []
            for probe in self._probes:
                nominated = probe.get("status", {}).get("nominatedNodeName", "")
                if nominated:
                    self._create_gated(probe)
                    self._patch(probe, {"status": probe["status"]}, "status")
                ours = engine.answer(self._release(probe))
                theirs = oracle.answer(_full_name(probe), nominated)
                if nominated or theirs.nominated:  # or kube-scheduler would keep room for it
                    self._api.request("DELETE", self._path(probe))
                results.append(Result(probe, theirs, ours))
            return results

    def _install_all(self, manifests):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(self._install, manifests))

    def _install(self, manifest):
        """Returns the object as the API server then serves it."""
        for owner in manifest["metadata"].get("ownerReferences", ()):
            owner.setdefault("uid", self._uids.get(owner["name"], "of-an-absent-pod"))
        served = self._create(manifest)
        for consumer in manifest.get("status", {}).get("reservedFor", ()):
            consumer["uid"] = self._uids.get(consumer["name"], "of-an-absent-pod")
        if "status" in manifest and manifest["kind"] != "Node":
            served = self._patch(manifest, {"status": manifest["status"]}, "status")
        if "deletionTimestamp" in manifest["metadata"]:
            served = self._api.request("DELETE", self._path(manifest))
        return served

    def _create_gated(self, pod):
        if pod["metadata"]["name"] not in self._uids:
            self._create(pod | {"spec": pod["spec"] | {"schedulingGates": _GATE}})

    def _release(self, pod):
        if pod["metadata"]["name"] in self._uids:
            return self._patch(pod, {"spec": {"schedulingGates": None}})
        return self._create(pod)

    def _create(self, manifest):
        metadata = dict(manifest["metadata"])
        metadata.pop("deletionTimestamp", None)
        collection = self._path(manifest).rpartition("/")[0]
        served = self._api.request("POST", collection, manifest | {"metadata": metadata})
        if manifest["kind"] == "Pod":
            self._uids[metadata["name"]] = served["metadata"]["uid"]
        return served

    def _patch(self, manifest, body, subresource=None):
        path = self._path(manifest, subresource)
        return self._api.request("PATCH", path, body, "application/merge-patch+json")

    def _path(self, manifest, subresource=None):
        kind, metadata = f"{manifest['apiVersion']}/{manifest['kind']}", manifest["metadata"]
        return self._api.path(kind, metadata["name"], metadata.get("namespace"), subresource)


def _full_name(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
