"""Terse builders of resource.k8s.io manifests. Further keywords become fields."""

from tests.support.objects import manifest, pod

API = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, attributes=None, capacity=None, *, shareable=False, **fields):
    """An attribute or a capacity is a plain value, or the dict that the API has for it."""
    typed = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
        for key, value in (attributes or {}).items()
    }
    amounts = {
        key: value if isinstance(value, dict) else {"value": str(value)}
        for key, value in (capacity or {}).items()
    }
    given = {"attributes": typed, "capacity": amounts, "allowMultipleAllocations": shareable}
    return {"name": name, **{key: value for key, value in given.items() if value}, **fields}


def gpus(count, attributes=None, memory="80Gi", **fields):
    return [device(f"gpu-{i}", attributes, {"memory": memory}, **fields) for i in range(count)]


def resource_slice(node, devices, *, driver=DRIVER, name=None, pool=None, **spec):
    """With no node, give `allNodes`, `nodeSelector` or `perDeviceNodeSelection`."""
    pool = {"name": node or name, "generation": 1, "resourceSliceCount": 1} | (pool or {})
    spec = {"driver": driver, "pool": pool, "devices": devices, **spec}
    if node:
        spec["nodeName"] = node
    return manifest(API, "ResourceSlice", name or f"{node}-{driver}", spec=spec)


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, driver=None, **spec):
    own = selectors(f'device.driver == "{driver or name}"')
    return manifest(API, "DeviceClass", name, spec={"selectors": own, **spec})


def wanted(*expressions, of=DRIVER, count=1, memory=None, **fields):
    """The body of `exactly`. A count of "All" asks for every device."""
    mode = {"allocationMode": "All"} if count == "All" else {"count": count}
    body = {"deviceClassName": of, **mode, **fields}
    if expressions:
        body["selectors"] = selectors(*expressions)
    if memory:
        body["capacity"] = {"requests": {"memory": memory}}
    return body


def claim_spec(*requests, constraints=()):
    """A request is what `wanted` gives, or a list of those for `firstAvailable`."""
    listed = [
        {"name": f"r{i}", "exactly": each}
        if isinstance(each, dict)
        else {
            "name": f"r{i}",
            "firstAvailable": [{"name": f"s{j}", **one} for j, one in enumerate(each)],
        }
        for i, each in enumerate(requests or [wanted()])
    ]
    return {"devices": {"requests": listed, "constraints": list(constraints)}}


def claim(name, *requests, constraints=(), namespace="default"):
    spec = claim_spec(*requests, constraints=constraints)
    return manifest(API, "ResourceClaim", name, namespace=namespace, spec=spec)


def claim_template(name, *requests, constraints=(), namespace="default"):
    spec = {"spec": claim_spec(*requests, constraints=constraints)}
    return manifest(API, "ResourceClaimTemplate", name, namespace=namespace, spec=spec)


def using(*claims, templates=()):
    """Keywords for `pod`."""
    named = [{"name": each, "resourceClaimName": each} for each in claims]
    made = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return {"resourceClaims": named + made}


def claimant(name, *requests, constraints=(), namespace="default", **fields):
    """A claim and a pod that uses it, of one name."""
    own = claim(name, *requests, constraints=constraints, namespace=namespace)
    return own, pod(name, namespace=namespace, **using(name), **fields)
