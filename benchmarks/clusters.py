"""The nodes and pods that the benchmarks use."""

import json
import uuid

from tests.support.objects import container, node, pod

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
SCHEDULER = "default-scheduler"  # both schedulers answer to it, so both get the very same pods
PODS_AN_APP = 50
SIZES = ((8, 32), (16, 64), (32, 128), (64, 256))  # cores and GiB


def size_of(index):
    return SIZES[index % len(SIZES)]


def nodes(count):
    def labels(index):
        return {
            ZONE: f"zone-{index % 3}",
            "kubernetes.io/os": "linux",
            "rack": f"rack-{index % 300}",
            "pool": ("general", "batch", "spot")[index % 7 % 3],
            "driver": f"550.{54 + index % 5}",
        }

    return [
        node(f"node-{i}", size_of(i)[0], f"{size_of(i)[1]}Gi", labels=labels(i))
        for i in range(count)
    ]


def plain(name, cpu="250m", memory="512Mi", **fields):
    return pod(name, cpu, memory, scheduler=SCHEDULER, **fields)


def app_of(index):
    return {"app": f"app-{index // PODS_AN_APP}"}


def identical(index):
    return plain(f"pod-{index}", labels={"app": "web"})


def different(index):
    return plain(f"pod-{index}", f"{100 + index % 900}m", f"{256 + index}Mi")


def apart(index):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": app_of(index)}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return plain(f"pod-{index}", labels=app_of(index), affinity=affinity)


def spread(index):
    constraint = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": app_of(index)},
    }
    return plain(f"pod-{index}", labels=app_of(index), topologySpreadConstraints=[constraint])


def realistic(index, node_count):
    """A Deployment's running pod: about 5 KB of JSON."""
    app = app_of(index)["app"]
    token = {"name": f"kube-api-access-{index:x}", "mountPath": "/var/run/secrets/token"}
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    requests = {"cpu": "100m", "memory": "256Mi"}
    main = container(
        "main",
        requests,
        image=f"example.com/team/{app}:1.42.0",
        args=["--listen=:8080", "--config=/etc/app/config.yaml"],
        env=[{"name": f"SETTING_NUMBER_{i}", "value": f"{app}-value-{i}"} for i in range(36)],
        ports=[{"name": "http", "containerPort": 8080}],
        livenessProbe=probe,
        readinessProbe=probe,
        volumeMounts=[token, {"name": "config", "mountPath": "/etc/app"}],
    )
    expiring = {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}}
    manifest = plain(
        f"{app}-7d9f8c6b5d-{index:05x}",
        node=f"node-{index % node_count}",
        labels={"app": app, "pod-template-hash": "7d9f8c6b5d", "version": "1.42.0", "tier": "web"},
        annotations={"prometheus.io/scrape": "true", "example.com/address": f"address-{index}"},
        containers=[main],
        serviceAccountName=app,
        volumes=[
            {"name": token["name"], "projected": {"sources": [expiring]}},
            {"name": "config", "configMap": {"name": app}},
        ],
        tolerations=[
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner | {"uid": _uid(app)}]
    started = f"2026-01-01T{index % 24:02}:{index % 60:02}:00Z"
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
    manifest["status"] = {
        "phase": "Running",
        "startTime": started,
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": started} for each in conditions
        ],
        "containerStatuses": [
            {
                "name": "main",
                "ready": True,
                "restartCount": 0,
                "image": main["image"],
                "imageID": f"{main['image']}@sha256:{_uid(app) * 2}",
                "containerID": f"containerd://{_uid(str(index)) * 2}",
                "state": {"running": {"startedAt": started}},
                "resources": {"requests": requests},
                "allocatedResources": requests,
            }
        ],
    }
    return manifest


def as_served(manifest):
    """The JSON that a watch would deliver."""
    identity = {"uid": _uid(manifest["metadata"]["name"]), "resourceVersion": "1234567"}
    if owners := manifest["metadata"].get("ownerReferences"):
        identity["ownerReferences"] = [{"uid": _uid(each["name"])} | each for each in owners]
    return json.dumps(manifest | {"metadata": manifest["metadata"] | identity}).encode()


def _uid(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))
