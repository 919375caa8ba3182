"""deploy/rbac.yaml grants what the scheduler asks of the API server, and nothing else."""

import itertools
import re
import subprocess
import sys

import yaml
from yarl import URL

from policysched._model import KINDS
from tests.support import devices, operators
from tests.support.binaries import ROOT
from tests.support.objects import configmap, manifest, node, pod, usage_configmap
from tests.support.operators import definition
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler
from tests.support.storage import DRIVER, claim, storage_class, user, volume

VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?P<subresource>/[^/]+)?)?"
)
KUBEFLOW_JOBS = ("JAXJob", "MPIJob", "MXJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")
VIEW = "policysched-policies-queues"
# No request names these: the API server asks for them for an allocation, an owner or an apply.
IMPLIED = {
    (None, "patch", "resource.k8s.io", "resourceclaims/binding", None),
    (None, "update", "resource.k8s.io", "resourceclaims/binding", None),
    (None, "update", "", "pods/finalizers", None),
    (None, "create", "", "configmaps", VIEW),
}
MARKED = {"policysched.io/held": '{"version":1,"schedulerNames":["policysched"],"added":[]}'}
QUEUES = 'queue "*" {}\npolicy teams { queue by pod.workload.labels["queue"] ?? pod.namespace }'
EXPEL = 'policy gone { expel pod.name == "expelled" }'


def granted():
    """Each right as (namespace, verb, group, resource, name), where None is any."""
    return {
        (role["metadata"].get("namespace"), *right)
        for role in yaml.safe_load_all((ROOT / "deploy" / "rbac.yaml").read_text())
        for rule in role.get("rules", ())
        for right in itertools.product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [None])
        )
    }


def needed_for(request):
    """The narrowest right that RBAC can give for it. None for discovery, which is open to all."""
    method, target = request.split()
    url = URL(target)
    if not (parts := PATH.fullmatch(url.path)):
        return None
    verb, name = VERBS[method], parts["name"]
    if verb == "get" and not name:
        verb = "watch" if "watch" in url.query else "list"
        name = url.query.get("fieldSelector", "").partition("metadata.name=")[2] or None
    right = (verb, parts["group"] or "", parts["plural"] + (parts["subresource"] or ""))
    if name == VIEW:
        return (None, *right, name)
    is_our_own = parts["namespace"] == "policysched" and parts["plural"] != "events"
    return ("policysched", *right, name) if is_our_own else (None, *right, None)


def create_volcano_groups(api):
    groups, jobs = "scheduling.volcano.sh/v1beta1", "batch.volcano.sh/v1alpha1"
    api.create_all([definition(groups, "PodGroup"), definition(jobs, "Job")])
    ours = {"schedulerName": "policysched"}
    job = api.create(manifest(jobs, "Job", "job", namespace="default", spec=ours))
    for api_version, kind in [(jobs, "Job"), *(("kubeflow.org/v1", k) for k in KUBEFLOW_JOBS)]:
        group = manifest(groups, "PodGroup", kind.lower(), namespace="default", spec={})
        owner = {"apiVersion": api_version, "kind": kind, "name": "job", "controller": True}
        group["metadata"]["ownerReferences"] = [owner | {"uid": job["metadata"]["uid"]}]
        api.create(group)


def create_victims_to_suspend(api):
    api.create_all(definition(version, kind) for kind, version in operators.VERSIONS.items())
    for kind in ("PyTorchJob", "TFJob", "MPIJob", "RayJob"):
        owner = operators.create_job(api, kind, name=kind.lower())
        head = {"ray.io/node-type": "head"}
        api.create(operators.owned(pod(kind.lower(), "100m", node="only", labels=head), owner))


def test_a_scheduler_that_does_everything_needs_exactly_the_rights_granted(cluster, api):
    initial = configmap({"queues.pol": QUEUES, "expel.pol": EXPEL}, "policysched-policies-initial")
    api.create_all([initial, node("only", cpu="2"), node("left", "0", annotations=MARKED)])
    api.create_all([storage_class(), storage_class("fast", DRIVER), volume("disk")])
    api.patch("PersistentVolume", "disk", {"status": {"phase": "Available"}}, subresource="status")
    api.create_all([claim("static"), claim("dynamic", of="fast"), user("db", "static", "dynamic")])
    api.create_all([pod("victim", cpu="1", node="only"), pod("urgent", cpu="2", priority=10)])
    api.create(pod("expelled", node="left"))
    gpus = devices.device_class(extendedResourceName="nvidia.com/gpu")
    api.create_all([gpus, devices.resource_slice("only", devices.gpus(3))])
    configured, its_pod = devices.claimant("configured")
    opaque = {"driver": devices.DRIVER, "parameters": {"kind": "GpuConfig"}}
    configured["spec"]["devices"]["config"] = [{"opaque": opaque}]
    api.create_all([configured, its_pod, pod("sharer", **devices.using("configured"))])
    api.create_all([*devices.claimant("claimant"), pod("extended", gpu=1)])
    create_volcano_groups(api)
    create_victims_to_suspend(api)
    api.create(usage_configmap())  # so that it is updated, and not created
    # These are asked for only on a cluster that serves them.
    optional = {
        (None, verb, kind.group, kind.plural, None)
        for kind in KINDS.values()
        for verb in ("list", "watch")
        if kind.optional
    }
    with Proxy(cluster) as proxy:
        proxy.spoil("/urgent/binding", status=409)
        proxy.spoil("/extended/binding", status=403)  # so that its claim is deleted
        scheduler = Scheduler(cluster, "--leader-elect", kubeconfig=proxy.kubeconfig)

        def needed():
            return set(filter(None, map(needed_for, list(proxy.requests)))) | optional | IMPLIED

        scheduler.wait_until_bound("urgent")
        # `kubectl exec` runs this with the pod's own token.
        for name in ("status", "snapshot"):
            command = [sys.executable, "-m", "policysched", name, "--kubeconfig", proxy.kubeconfig]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        try:
            scheduler.wait_for(lambda: needed() >= granted(), "every right to be used")
            assert scheduler.stop() == 0
        finally:
            assert needed() == granted()
