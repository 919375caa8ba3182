"""A snapshot keeps what the decoders read, and nothing that may hold a secret."""

import json
import re

import pytest
from msgspec import inspect

from policysched._manifests import trimmed
from policysched._model import Mount
from policysched._model.objects import pod_group
from policysched._model.objects.wire import Metadata
from policysched._model.storage import decode as _storage_wire
from tests.conformance.dice import Dice
from tests.conformance.storage import Storage
from tests.support.objects import manifest, pod
from tests.support.sites import bundle_text
from tests.support.world import decode

WIRE_TYPES = {
    "PersistentVolumeClaim": _storage_wire._WireClaim,
    "PersistentVolume": _storage_wire._WireVolume,
    "StorageClass": _storage_wire._WireClass,
    "CSIStorageCapacity": _storage_wire._WireCapacity,
    "CSIDriver": _storage_wire._WireDriver,
    "CSINode": _storage_wire._WireNodeDrivers,
    "VolumeAttachment": _storage_wire._WireAttachment,
    "PodGroup": pod_group._WireGroup,
}


def names_in(struct):
    return set(struct.__struct_encode_fields__)


# What these types share with others, and the API does not have in this place.
ONLY_INHERITED = {
    "PersistentVolumeClaim.spec": names_in(Mount),
    "PersistentVolume.spec": {"name", "persistentVolumeClaim", "ephemeral"},
    "PersistentVolume.spec.claimRef": names_in(Metadata) - {"namespace", "name", "uid"},
}


def with_every_field(shape, path):
    match shape:
        case inspect.StructType(fields=fields):
            return {
                each.encode_name: with_every_field(each.type, f"{path}.{each.encode_name}")
                for each in fields
                if each.encode_name not in ONLY_INHERITED.get(path, ())
            }
        case inspect.UnionType(types=[first, *_]):
            return with_every_field(first, path)
        case inspect.CollectionType(item_type=item):
            return [with_every_field(item, path)]
        case inspect.DictType():
            return {"any key": "any value"}
    return "any value"


def kept(body):
    return trimmed(body["apiVersion"], body["kind"], body)


@pytest.mark.parametrize("kind", WIRE_TYPES)
def test_every_field_that_a_decoder_declares_is_kept(kind):
    body = with_every_field(inspect.type_info(WIRE_TYPES[kind]), kind)
    del body["metadata"]["annotations"]  # these are kept by name, which the next test covers
    del body["metadata"]["finalizers"]  # only the live scheduler's writes depend on them
    body |= {"apiVersion": "v1", "kind": kind}
    assert kept(body) == body


def test_random_storage_decodes_the_same_from_a_snapshot():
    storage = Storage(Dice(0), [f"node-{index}" for index in range(8)])
    for index in range(200):
        storage.mount(pod(f"p-{index}"), placed=False)
    for each in storage.objects:
        if "deletionTimestamp" in each["metadata"]:
            each["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        assert decode(kept(each)) == decode(each)


def test_a_pod_keeps_what_scheduling_reads_and_nothing_else():
    secret = "do-not-keep"
    resources = {"requests": {"cpu": "1"}, "claims": [{"name": "gpu"}]}
    container = {"name": "a", "image": "b", "resources": resources}
    port = {"containerPort": 80, "hostPort": 80}
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}

    def with_extras(extra):
        running = extra(env=[{"name": "A", "value": secret}], command=[secret], args=[secret])
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "p"} | extra(managedFields=[secret], generateName=secret),
            "spec": {
                "containers": [container | running | {"ports": [port | extra(name=secret)]}],
                "initContainers": [container | running],
                "volumes": [
                    {"name": "v"} | extra(secret={"secretName": secret}),
                    {"name": "w", "iscsi": {"iqn": "i"} | extra(secretRef={"name": secret})},
                ],
                **extra(imagePullSecrets=[{"name": secret}], serviceAccount=secret, novel=secret),
            },
            "status": {
                "conditions": [condition | extra(message=secret)],
                "containerStatuses": [{"name": "a"} | extra(state={"message": secret})],
            },
        }

    assert secret in json.dumps(with_extras(dict))
    assert kept(with_extras(dict)) == with_extras(lambda **_: {})


def test_a_field_that_stops_a_gang_still_does_in_a_snapshot():
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"novel": "rule"})
    assert decode(kept(group)).unsupported == ("novel",)


def test_a_snapshot_keeps_when_a_pod_was_bound():
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "1970-01-01T00:10:00Z"}
    running = manifest("v1", "Pod", "p", spec={"nodeName": "a"}, status={"conditions": [bound]})
    assert decode(kept(running)).scheduled == 600


@pytest.mark.parametrize(("api_version", "kind"), [("v1", "Pod"), ("batch/v1", "Job")])
def test_a_snapshot_keeps_time_limits(api_version, kind):
    body = manifest(api_version, kind, "a", spec={"activeDeadlineSeconds": 90})
    assert decode(kept(body)).active_deadline == 90


@pytest.mark.parametrize(("version", "kind"), [("v1", "Namespace"), ("apps/v1", "Deployment")])
def test_of_a_workloads_annotations_only_those_that_are_read_or_asked_for_are_kept(version, kind):
    imports = "".join(map(bundle_text, ("kueue", "volcano", "kai")))
    read = re.findall(r'(?:workload\.a|namespaceA)nnotations\[\s*"(.+?)"', imports)
    assert len(read) >= 6
    wanted = dict.fromkeys([*read, "example.com/queue"], "1")
    cause = {"kubernetes.io/change-cause": "kubectl set env deploy/a PASSWORD=hunter2"}
    body = manifest(version, kind, "a", annotations=wanted | cause)
    assert trimmed(version, kind, body, ["example.com/queue"])["metadata"]["annotations"] == wanted
