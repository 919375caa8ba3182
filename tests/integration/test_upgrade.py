"""Installing and upgrading never undo a site's policies.

`release-0.1.0/` holds that release's rendered base, and the part of its chart that makes the
ConfigMaps and the Deployment.
"""

import asyncio
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml

from policysched._kube import CredentialSource
from policysched._live import FromConfigMap, plan_rollback, roll_back
from tests.support.binaries import INSTALLERS, ROOT
from tests.support.helm import helm
from tests.support.objects import configmap, node, pod
from tests.support.proxy import Proxy
from tests.support.scheduler import Scheduler

DEPLOY, RELEASED = ROOT / "deploy", Path(__file__).parent / "release-0.1.0"
NAME, SOURCE, COPY = "policysched", "policysched-policies", "policysched-policies-active"
SHIPPED = {"memory.pol": (ROOT / "policies" / "memory.pol").read_text()}
MINE = {"mine.pol": "policy mine { score -node.allocatable.memory }\n"}
EDITED = MINE | {"memory.pol": '# "edited": {{ not a template }} é <&>\n'}


def policies(cluster, name=SOURCE):
    found = cluster.api.get("ConfigMap", name, NAME)
    return found and found.get("data")


def edit(cluster, data, how="apply"):
    cluster.kubectl(*how.split(), "--filename=-", stdin=yaml.safe_dump(configmap(data)))
    assert policies(cluster) == data


def apply_base(cluster, *flags):
    cluster.kubectl("apply", "--kustomize", DEPLOY, *flags)


@pytest.mark.parametrize("how", ["apply", "replace"])
def test_applying_the_base_over_the_last_release_keeps_edited_policies(cluster, api, how):
    cluster.kubectl("apply", "--filename", RELEASED / "base.yaml")
    edit(cluster, EDITED, how)
    before = api.get("ConfigMap", SOURCE, NAME)

    apply_base(cluster)
    apply_base(cluster, "--server-side", "--force-conflicts")

    assert api.get("ConfigMap", SOURCE, NAME) == before
    api.create_all([node("small", memory="4Gi"), node("large", memory="16Gi"), pod("web")])
    assert Scheduler(cluster).wait_until_bound("web") == "small"


@pytest.mark.parametrize("how", ["apply", "apply --server-side"])
def test_the_shipped_policy_is_in_force_until_the_first_edit_and_never_again(cluster, api, how):
    apply_base(cluster)
    api.create_all([node("small", memory="4Gi"), node("large", memory="16Gi"), pod("first")])
    scheduler = Scheduler(cluster, "--leader-elect")
    assert scheduler.wait_until_bound("first") == "large"
    assert policies(cluster) == SHIPPED

    edit(cluster, MINE, how)
    scheduler.wait_for(lambda: policies(cluster, COPY) == MINE, "the edit to be in force")
    api.delete("ConfigMap", SOURCE, NAME)
    scheduler.wait_for_log("it does not exist; bundle")
    api.delete("ConfigMap", COPY, NAME)
    scheduler.wait_for(lambda: policies(cluster, COPY) == MINE, "the copy to be written again")
    assert scheduler.stop() == 0

    apply_base(cluster)
    api.create(pod("second"))
    scheduler = Scheduler(cluster, "--leader-elect")
    assert scheduler.wait_until_bound("second") == "small"
    assert scheduler.stop() == 0
    assert (policies(cluster), policies(cluster, COPY)) == (None, MINE)


def test_a_failure_to_create_the_policies_is_reported_and_tried_again(cluster):
    apply_base(cluster)
    with Proxy(cluster) as proxy:
        proxy.spoil(f"{SOURCE}-initial", status=403)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_until_ready()

    assert f"cannot write ConfigMap {NAME}/{SOURCE}, and will keep trying" in scheduler.log
    assert policies(cluster) == SHIPPED


def generator(behavior):
    entry = {"name": SOURCE, "namespace": NAME, "behavior": behavior, "files": ["mine.pol"]}
    return {"configMapGenerator": [entry]}


@pytest.mark.parametrize(
    ("overlay", "expected"),
    [
        (generator("replace"), MINE),
        (generator("merge"), SHIPPED | MINE),
        (
            {"patches": [{"patch": yaml.safe_dump(configmap(MINE) | {"items": None})}]},
            SHIPPED | MINE,
        ),
    ],
    ids=["replace", "merge", "patch"],
)
def test_an_overlay_still_sets_the_policies(cluster, tmp_path, overlay, expected):
    cluster.kubectl("apply", "--filename", RELEASED / "base.yaml")
    overlay = overlay | {"resources": [os.path.relpath(DEPLOY, tmp_path)]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    (tmp_path / "mine.pol").write_text(MINE["mine.pol"])

    cluster.kubectl("apply", "--kustomize", tmp_path)

    assert policies(cluster) == expected


@pytest.fixture(scope="module")
def helm_3(tmp_path_factory):
    """It needs a folder of its own, as both versions are named `helm`."""
    installer = next(filter(None, map(shutil.which, INSTALLERS)), None)
    if installer is None:
        pytest.skip(f"installing Helm 3 needs one of {', '.join(INSTALLERS)}")
    prefix = tmp_path_factory.mktemp("helm") / "3"
    command = [installer, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels"]
    subprocess.run([*command, "--channel=conda-forge", "kubernetes-helm=3.19.0"], check=True)
    return prefix / "bin" / "helm"


@pytest.fixture(params=[(4, 4), (3, 3), (3, 4)], ids="helm-{0[0]}-then-{0[1]}".format)
def release(request, cluster):
    """How to install the last release, and how to upgrade to this one."""
    old, new = (request.getfixturevalue("helm_3") if n == 3 else None for n in request.param)
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")
    run = partial(helm, cluster, f"--namespace={NAME}")
    return (
        partial(run, "install", NAME, RELEASED / "chart", program=old),
        partial(run, "upgrade", NAME, DEPLOY / "chart", program=new),
    )


def replicas(cluster):
    return cluster.api.get("Deployment", NAME, NAME)["spec"]["replicas"]


@pytest.mark.parametrize(
    ("values", "how"),
    [({}, "apply"), ({}, "replace"), ({"policies": SHIPPED}, "apply")],
    ids=["applied", "replaced", "shipped-policy-named"],
)
def test_a_helm_upgrade_keeps_edited_policies(cluster, release, values, how):
    install, upgrade = release
    install(values=values)
    edit(cluster, EDITED, how)

    upgrade("--reuse-values", "--set=replicas=3")
    assert (policies(cluster), replicas(cluster)) == (EDITED, 3)

    upgrade(values=values | {"replicas": 4})
    assert (policies(cluster), replicas(cluster)) == (EDITED, 4)

    edit(cluster, MINE, how)
    upgrade(values=values | {"replicas": 5})
    assert (policies(cluster), replicas(cluster)) == (MINE, 5)


def test_values_set_the_policies_but_never_over_an_edit(cluster, api, release):
    install, upgrade = release
    install()
    upgrade(values={"policies": MINE})
    assert policies(cluster) == MINE

    edit(cluster, EDITED)
    values = {"policies": {"other.pol": "# other"}, "replicas": 3}
    assert "edited outside Helm (by kubectl" in upgrade(values=values, check=False)
    assert (policies(cluster), replicas(cluster)) == (EDITED, 2)

    api.delete("ConfigMap", SOURCE, NAME)
    upgrade(values=values)
    assert (policies(cluster), replicas(cluster)) == (values["policies"], 3)

    upgrade(values={"replicas": 3})
    upgrade(values={"managePolicies": False})
    assert policies(cluster) == values["policies"]


def test_helm_starts_with_the_shipped_policy_and_restores_deleted_policies(cluster, api):
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")
    run = partial(helm, cluster, f"--namespace={NAME}")
    install = partial(run, "upgrade", "--install", NAME, DEPLOY / "chart")
    install()
    assert policies(cluster) == SHIPPED

    edit(cluster, EDITED)
    run("uninstall", NAME)
    install()
    assert policies(cluster) == EDITED

    api.create(configmap(EDITED, COPY))
    api.delete("ConfigMap", SOURCE, NAME)
    install()
    assert policies(cluster) == EDITED


@pytest.mark.parametrize(
    ("mistake", "blamed"),
    [({"mine.pol": "# a mistake"}, "policysched"), ({"new.pol": ""}, "whoever removed new.pol")],
    ids=["changed", "added"],
)
def test_a_helm_upgrade_does_not_undo_a_rollback(cluster, api, mistake, blamed):
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")
    install = partial(helm, cluster, f"-n{NAME}", "upgrade", "--install", NAME, DEPLOY / "chart")
    install(values={"policies": MINE | mistake})
    copy = configmap(MINE, COPY)
    copy["metadata"]["annotations"] = {"policysched.io/format": "1"}
    api.create(copy)
    admin = CredentialSource(str(cluster.kubeconfig), None)
    plan = asyncio.run(plan_rollback(admin, FromConfigMap(NAME, SOURCE), None))
    asyncio.run(roll_back(admin, plan))

    assert f"edited outside Helm (by {blamed})" in install(check=False)
    install(values={"policies": MINE, "replicas": 3})
    assert (policies(cluster), replicas(cluster)) == (MINE, 3)
