"""No deployment tool changes or deletes policies that it was not given.

Each `release-*` folder holds an earlier release's rendered base, and the part of its chart that
makes the ConfigMaps and the Deployment.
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

DEPLOY, CHART = ROOT / "deploy", ROOT / "deploy" / "chart"
FIRST, SECOND = (Path(__file__).parent / f"release-{each}" for each in ("0.1.0", "0.2.0"))
NAME, SOURCE, COPY = "policysched", "policysched-policies", "policysched-policies-active"
SHIPPED = {"memory.pol": (ROOT / "policies" / "memory.pol").read_text()}
MINE = {"mine.pol": "policy mine { score -node.allocatable.memory }\n"}
EDITED = MINE | {"memory.pol": '# "edited": {{ not a template }} é <&>\n'}
PRUNE = ["--prune", f"--selector=app.kubernetes.io/name={NAME}"]
PRUNE += ["--prune-allowlist=core/v1/ConfigMap"]

each_release = pytest.mark.parametrize("released", [FIRST, SECOND], ids=lambda path: path.name)


def policies(cluster, name=SOURCE):
    found = cluster.api.get("ConfigMap", name, NAME)
    return found and found.get("data")


def stored(cluster):
    """With its resource version, so that any write shows."""
    return cluster.api.get("ConfigMap", SOURCE, NAME)


def edit(cluster, data, how="apply"):
    cluster.kubectl(*how.split(), "--filename=-", stdin=yaml.safe_dump(configmap(data)))
    assert policies(cluster) == data


def apply_base(cluster, *flags):
    cluster.kubectl("apply", "--kustomize", DEPLOY, *flags)


def rendered(cluster, tool):
    if tool == "kustomize":
        return cluster.kubectl("kustomize", DEPLOY)
    return helm(cluster, "template", NAME, CHART, f"--namespace={NAME}", "--no-hooks")


def two_nodes():
    return [node("small", memory="4Gi"), node("large", memory="16Gi")]


@pytest.mark.parametrize("tool", ["kustomize", "helm template"])
def test_rendered_manifests_schedule_at_once_and_never_touch_the_policies(cluster, api, tool):
    apply = partial(cluster.kubectl, "apply", "--filename=-", stdin=rendered(cluster, tool))
    apply()
    api.create_all([*two_nodes(), pod("web")])
    assert Scheduler(cluster).wait_until_bound("web") == "large"
    change = yaml.safe_dump({"data": EDITED})
    cluster.kubectl("patch", "configmap", SOURCE, f"-n{NAME}", f"--patch={change}")
    before = stored(cluster)

    apply(*PRUNE)
    apply("--server-side", "--force-conflicts")

    assert (stored(cluster), policies(cluster)) == (before, EDITED)


@each_release
def test_applying_the_base_over_an_earlier_one_keeps_edited_policies(cluster, api, released):
    cluster.kubectl("apply", "--filename", released / "base.yaml")
    edit(cluster, EDITED)
    before = stored(cluster)

    apply_base(cluster, *PRUNE)
    apply_base(cluster, "--server-side", "--force-conflicts")

    assert stored(cluster) == before
    api.create_all([*two_nodes(), pod("web")])
    assert Scheduler(cluster).wait_until_bound("web") == "small"


@pytest.mark.parametrize("tool", ["kustomize", "helm template"])
def test_the_next_leader_puts_back_what_an_earlier_release_left_to_be_pruned(cluster, tool):
    cluster.kubectl("apply", "--filename", FIRST / "base.yaml")
    change = yaml.safe_dump({"data": EDITED})
    cluster.kubectl("patch", "configmap", SOURCE, f"-n{NAME}", f"--patch={change}")
    old = Scheduler(cluster, "--leader-elect")
    old.wait_for(lambda: policies(cluster, COPY) == EDITED, "the edit to be in force")
    apply = partial(cluster.kubectl, "apply", "--filename=-", *PRUNE, stdin=rendered(cluster, tool))

    assert f"configmap/{SOURCE} pruned" in apply()
    new = Scheduler(cluster, "--leader-elect")
    new.wait_until_ready()
    assert old.stop() == 0

    new.wait_for(lambda: stored(cluster), "the policies to be put back")
    apply()
    assert policies(cluster) == EDITED


@pytest.mark.parametrize("how", ["apply", "apply --server-side"])
def test_the_shipped_policy_is_in_force_until_the_first_edit_and_never_again(cluster, api, how):
    apply_base(cluster)
    api.create_all([*two_nodes(), pod("first")])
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
    assert stored(cluster) is None

    apply_base(cluster)
    api.create(pod("second"))
    scheduler = Scheduler(cluster, "--leader-elect")
    assert scheduler.wait_until_bound("second") == "small"
    assert scheduler.stop() == 0
    assert (policies(cluster), policies(cluster, COPY)) == (MINE, MINE)


def test_a_failure_to_create_the_policies_is_reported_and_tried_again(cluster):
    apply_base(cluster)
    with Proxy(cluster) as proxy:
        proxy.spoil(f"{SOURCE}-initial", status=403)
        scheduler = Scheduler(cluster, kubeconfig=proxy.kubeconfig)
        scheduler.wait_until_ready()

    assert f"cannot write ConfigMap {NAME}/{SOURCE}, and will keep trying" in scheduler.log
    assert policies(cluster) == SHIPPED


def test_the_shipped_policy_does_not_replace_a_copy_that_cannot_be_loaded(cluster, api):
    apply_base(cluster)
    copy = configmap(MINE, COPY)
    copy["metadata"]["annotations"] = {"policysched.io/format": "2"}
    api.create(copy)

    scheduler = Scheduler(cluster)
    scheduler.wait_for_log("no usable bundle remains")

    assert scheduler.stop() == 0
    assert (policies(cluster), policies(cluster, COPY)) == (None, MINE)


def generator(behavior):
    entry = {"name": SOURCE, "namespace": NAME, "behavior": behavior, "files": ["mine.pol"]}
    return {"configMapGenerator": [entry]}


def patch(**fields):
    return {"patches": [{"patch": yaml.safe_dump(configmap(MINE) | fields)}]}


@pytest.mark.parametrize(
    ("overlay", "expected"),
    [
        (generator("replace"), MINE),
        (generator("merge"), SHIPPED | MINE),
        (patch(), SHIPPED | MINE),
        (patch(items=None), SHIPPED | MINE),
    ],
    ids=["replace", "merge", "patch", "patch-for-0.2.0"],
)
def test_an_overlay_sets_the_policies_or_is_refused(cluster, tmp_path, overlay, expected):
    def apply(*folders, check=True):
        resources = [os.path.relpath(each, tmp_path) for each in folders]
        text = yaml.safe_dump(overlay | {"resources": resources})
        (tmp_path / "kustomization.yaml").write_text(text)
        return cluster.kubectl("apply", "--kustomize", tmp_path, check=check)

    cluster.kubectl("apply", "--filename", FIRST / "base.yaml")
    (tmp_path / "mine.pol").write_text(MINE["mine.pol"])

    complaint = apply(DEPLOY, check=False)
    assert complaint.startswith("error:")
    assert SOURCE in complaint

    apply(DEPLOY, ROOT / "policies")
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


@pytest.fixture(params=[3, 4], ids="helm-{}".format)
def run(request, cluster):
    """Runs Helm in a cluster that has none of the chart's objects."""
    program = request.getfixturevalue("helm_3") if request.param == 3 else None
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")
    return partial(helm, cluster, f"--namespace={NAME}", program=program)


@pytest.fixture
def upgrade(run):
    return partial(run, "upgrade", "--install", NAME, CHART)


def replicas(cluster):
    return cluster.api.get("Deployment", NAME, NAME)["spec"]["replicas"]


def test_a_release_schedules_at_once_and_never_touches_the_policies(cluster, api, run, upgrade):
    upgrade()
    api.create_all([*two_nodes(), pod("web")])
    scheduler = Scheduler(cluster, kubeconfig=cluster.kubeconfig_for(cluster.token_for(NAME, NAME)))
    assert scheduler.wait_until_bound("web") == "large"
    assert scheduler.stop() == 0
    edit(cluster, EDITED, "replace")
    before = stored(cluster)

    upgrade("--set=replicas=3")
    assert (stored(cluster), replicas(cluster)) == (before, 3)
    run("rollback", NAME)
    assert (stored(cluster), replicas(cluster)) == (before, 2)
    run("uninstall", NAME, "--no-hooks")  # there is no kubelet to run the Job
    upgrade()
    assert stored(cluster) == before


@each_release
def test_upgrading_an_earlier_release_keeps_edited_policies(cluster, api, run, upgrade, released):
    run("install", NAME, released / "chart")
    edit(cluster, EDITED)
    before = stored(cluster)

    upgrade("--reuse-values", "--set=replicas=3")

    assert (stored(cluster), replicas(cluster)) == (before, 3)
    assert cluster.kubectl("get", "networkpolicy", NAME, f"-n{NAME}")


@each_release
def test_an_upgrade_stops_while_helm_would_delete_the_policies(cluster, run, upgrade, released):
    run("install", NAME, released / "chart")
    edit(cluster, EDITED, "replace")

    complaint = upgrade("--set=replicas=3", check=False)
    assert (policies(cluster), replicas(cluster)) == (EDITED, 2)

    cluster.kubectl(*complaint.partition("First run: kubectl")[2].split())
    upgrade("--set=replicas=3")
    assert (policies(cluster), replicas(cluster)) == (EDITED, 3)


@each_release
def test_an_earlier_chart_can_leave_a_safe_revision_to_go_back_to(cluster, run, upgrade, released):
    run("install", NAME, released / "chart")
    edit(cluster, EDITED, "replace")
    cluster.kubectl("annotate", "configmap", SOURCE, f"-n{NAME}", "helm.sh/resource-policy=keep")
    before = stored(cluster)

    run("upgrade", NAME, released / "chart", "--reuse-values", "--set=managePolicies=false")
    upgrade("--reuse-values", "--set=managePolicies=true,replicas=3")
    run("rollback", NAME)

    assert (stored(cluster), replicas(cluster)) == (before, 2)


def test_values_set_the_policies_but_never_over_an_edit(cluster, api, run, upgrade):
    other = {"other.pol": "# other"}
    run("install", NAME, SECOND / "chart", values={"policies": other})
    upgrade("--reuse-values")
    upgrade(values={"policies": EDITED})
    assert policies(cluster) == EDITED
    upgrade(values={"policies": MINE})
    assert policies(cluster) == MINE

    edit(cluster, EDITED)
    values = {"policies": other, "replicas": 3}
    assert "nothing was changed" in upgrade(values=values, check=False)
    assert (policies(cluster), replicas(cluster)) == (EDITED, 2)

    api.delete("ConfigMap", SOURCE, NAME)
    upgrade(values=values)
    assert (policies(cluster), replicas(cluster)) == (other, 3)

    upgrade(values={"replicas": 3})
    assert policies(cluster) == other


@pytest.mark.parametrize(
    "mistake", [{"mine.pol": "# a mistake"}, {"new.pol": ""}], ids=["changed", "added"]
)
def test_a_helm_upgrade_does_not_undo_a_rollback(cluster, api, mistake):
    cluster.kubectl("delete", "--filename", DEPLOY / "rbac.yaml")
    install = partial(helm, cluster, f"-n{NAME}", "upgrade", "--install", NAME, CHART)
    install(values={"policies": MINE | mistake})
    copy = configmap(MINE, COPY)
    copy["metadata"]["annotations"] = {"policysched.io/format": "1"}
    api.create(copy)
    admin = CredentialSource(str(cluster.kubeconfig), None)
    plan = asyncio.run(plan_rollback(admin, FromConfigMap(NAME, SOURCE), None))
    asyncio.run(roll_back(admin, plan))

    assert "nothing was changed" in install(check=False)
    install(values={"policies": MINE, "replicas": 3})
    assert (policies(cluster), replicas(cluster)) == (MINE, 3)
