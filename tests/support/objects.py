"""Terse builders of manifests, as plain dicts. Further keywords become fields of the spec."""

GPU = "nvidia.com/gpu"
SCHEDULER_NAME = "policysched"


def node(
    name,
    cpu="4",
    memory="16Gi",
    gpu=None,
    *,
    pods=110,
    resources=None,
    labels=None,
    annotations=None,
    taints=(),
    **spec,
):
    """A taint is a dict, or `key=value:Effect` as kubectl writes it."""
    allocatable = _quantities({"cpu": cpu, "memory": memory, "pods": pods, GPU: gpu}, resources)
    if taints:
        spec["taints"] = [taint(each) if isinstance(each, str) else each for each in taints]
    labels = {"kubernetes.io/hostname": name, **(labels or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _metadata(name, None, labels, annotations),
        "spec": spec,
        "status": {"allocatable": allocatable, "capacity": dict(allocatable)},
    }


def pod(
    name,
    cpu=None,
    memory=None,
    gpu=None,
    *,
    resources=None,
    labels=None,
    annotations=None,
    namespace="default",
    node=None,
    priority=None,
    scheduler=SCHEDULER_NAME,
    **spec,
):
    """It vanishes as soon as it is deleted. `Api.create` makes the class that `priority` needs."""
    requests = _quantities({"cpu": cpu, "memory": memory, GPU: gpu}, resources)
    defaults = {
        "schedulerName": scheduler,
        "terminationGracePeriodSeconds": 0,
        "containers": [container("main", requests)],
    }
    if node is not None:
        defaults["nodeName"] = node
    if priority is not None:
        defaults["priority"] = priority
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _metadata(name, namespace, labels, annotations),
        "spec": defaults | spec,
    }


def container(name, requests=None, **fields):
    requests = _quantities(requests or {})
    # The API server wants a limit equal to the request for what cannot be overcommitted.
    limits = {
        resource: amount
        for resource, amount in requests.items()
        if "/" in resource or resource.startswith("hugepages-")
    }
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def gang(name, minimum):
    """The labels that make a pod a member."""
    return {"groupName": name, "minAvailable": str(minimum)}


def taint(text):
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect or "NoSchedule"} | ({"value": value} if value else {})


def namespace(name, labels=None):
    return manifest("v1", "Namespace", name, labels=labels)


def priority_class(name, value, **fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def configmap(data, name="policysched-policies", namespace="policysched"):
    return manifest("v1", "ConfigMap", name, namespace=namespace, data=data)


def usage_configmap(text="[]", version="1"):
    stored = configmap({"usage.json": text}, "policysched-policies-usage")
    stored["metadata"]["annotations"] = {"policysched.io/format": version}
    return stored


def manifest(api_version, kind, name, *, namespace=None, labels=None, annotations=None, **fields):
    """Any other object. Here further keywords are top-level fields."""
    metadata = _metadata(name, namespace, labels, annotations)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _metadata(name, namespace, labels, annotations):
    fields = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {key: value for key, value in fields.items() if value}


def _quantities(amounts, more=None):
    return {key: str(value) for key, value in (amounts | (more or {})).items() if value is not None}
