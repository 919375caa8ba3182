"""Terse builders of storage manifests, as plain dicts."""

from tests.support.objects import manifest, pod

DRIVER = "disks.example.com"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_STORAGE = "storage.k8s.io/v1"


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", **fields):
    fields.setdefault("volumeBindingMode", "WaitForFirstConsumer")
    return manifest(_STORAGE, "StorageClass", name, provisioner=provisioner, **fields)


def claim(name, size="1Gi", of="local", *, volume=None, mode="ReadWriteOnce", **spec):
    """Bound, if a volume is named."""
    spec |= {
        "storageClassName": of,
        "accessModes": [mode],
        "resources": {"requests": {"storage": size}},
    }
    if volume:
        spec["volumeName"] = volume
    bound = {"pv.kubernetes.io/bind-completed": "yes"} if volume else None
    kind = "PersistentVolumeClaim"
    return manifest("v1", kind, name, namespace="default", annotations=bound, spec=spec)


def volume(name, size="1Gi", of="local", *, on=None, labels=None, mode="ReadWriteOnce", **spec):
    """`on` is a node's name, or a list of match expressions."""
    spec = {
        "storageClassName": of,
        "accessModes": [mode],
        "capacity": {"storage": size},
        "csi": {"driver": DRIVER, "volumeHandle": name},
    } | spec
    if on:
        expressions = [among(HOST, on)] if isinstance(on, str) else on
        term = {"matchExpressions": expressions}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    status = {"phase": "Available"}
    return manifest("v1", "PersistentVolume", name, labels=labels, spec=spec, status=status)


def bound_pair(name, mode="ReadWriteOnce", **fields):
    """A claim and its volume, both of that name."""
    reference = {"namespace": "default", "name": name}
    return (
        claim(name, volume=name, mode=mode),
        volume(name, mode=mode, claimRef=reference, **fields),
    )


def among(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def user(name, *claims, **fields):
    """A pod that mounts the claims."""
    volumes = [
        {"name": f"v{i}", "persistentVolumeClaim": {"claimName": each}}
        for i, each in enumerate(claims)
    ]
    return pod(name, volumes=volumes, **fields)


def attach_limit(node, count, driver=DRIVER):
    drivers = [{"name": driver, "nodeID": node, "allocatable": {"count": count}}]
    return manifest(_STORAGE, "CSINode", node, spec={"drivers": drivers})


def attachment(volume, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return manifest(_STORAGE, "VolumeAttachment", f"{volume}-{node}", spec=spec)


def capacity_driver():
    return manifest(_STORAGE, "CSIDriver", DRIVER, spec={"storageCapacity": True})


def capacity(node, size, of="fast", **fields):
    fields |= {"storageClassName": of, "nodeTopology": {"matchLabels": {HOST: node}}}
    kind = "CSIStorageCapacity"
    return manifest(_STORAGE, kind, node, namespace="default", capacity=size, **fields)


def migrated(node, plugins):
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": plugins}
    return manifest(_STORAGE, "CSINode", node, annotations=annotations, spec={"drivers": []})
