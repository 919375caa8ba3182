"""Sites of other projects, with jobs as their users write them."""

from policysched._files import Source
from policysched._importer import import_configuration
from tests.support.objects import manifest, namespace, node, pod, priority_class
from tests.support.offline import ROOT

SITES = ROOT / "tests/importer/sites"
TEAMS = ("vision", "speech", "ads", "search", "guest")


def bundle_text(project):
    return import_configuration(Source(project, (SITES / f"{project}.yaml").read_text())).text


def hall(each=4):
    """This many nodes of each model, with 4 GPUs each and two to a rack."""
    nodes = [
        node(
            f"{model}-{n}",
            64,
            gpu=4,
            labels={
                "model": model,
                "volcano.sh/nodegroup-name": model,
                "rack": f"{model}-r{n // 2}",
            },
        )
        for model in ("h100", "a100")
        for n in range(each)
    ]
    classes = {"train": 50, "build-preemptible": 75, "build": 100}
    return [*nodes, *(priority_class(*each) for each in classes.items())]


def namespaces():
    return list(map(namespace, TEAMS))


def template(gpu=2, model=None, marks=None, **spec):
    spec |= {"nodeSelector": {"model": model}} if model else {}
    made = pod("main", 1, gpu=gpu, restartPolicy="Never", **spec)
    return {"metadata": {"annotations": marks or {}}, "spec": made["spec"]}


def job(team, name, pods, labels=None, annotations=None, **more):
    spec = {"parallelism": pods, "completions": pods, "template": template(**more)}
    marks = {"labels": labels, "annotations": annotations}
    return manifest("batch/v1", "Job", name, namespace=team, spec=spec, **marks)


def kueue_job(team, name, pods, labels=None, **more):
    return job(team, name, pods, {"kueue.x-k8s.io/queue-name": "gpus"} | (labels or {}), **more)
