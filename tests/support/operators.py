"""Minimal CRDs and jobs of the operators whose jobs we suspend. No operator runs."""

from tests.support.objects import manifest

VERSIONS = {
    "PyTorchJob": "kubeflow.org/v1",
    "TFJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
}


def definition(api_version, kind):
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names}
    spec["versions"] = [served | {"subresources": {"status": {}}}]
    name = f"{names['plural']}.{group}"
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def owned(child, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    child["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return child


def create_job(api, kind, spec=None, *, name="job", labels=None, owner=None):
    """Returns what owns its pods, which for a RayJob is a RayCluster."""
    if spec is None:
        spec = {"shutdownAfterJobFinishes": True} if kind == "RayJob" else {}
    job = manifest(VERSIONS[kind], kind, name, namespace="default", labels=labels, spec=spec)
    job = api.create(owned(job, owner) if owner else job)
    if kind != "RayJob":
        return job
    api.patch(kind, name, {"status": {"jobDeploymentStatus": "Running"}}, subresource="status")
    cluster = manifest(VERSIONS[kind], "RayCluster", name, namespace="default", spec={})
    return api.create(owned(cluster, job))


def report_suspended(api, kind, name="job"):
    kubeflow = {"conditions": [{"type": "Suspended", "status": "True"}]}
    status = {"jobDeploymentStatus": "Suspended"} if kind == "RayJob" else kubeflow
    api.patch(kind, name, {"status": status}, subresource="status")
