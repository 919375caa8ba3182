"""What KAI's pod-grouper reads from a job: its queue, its priority, its size and its topology."""

from policysched._importer.output import Output
from policysched._importer.queues.inputs import Inputs
from policysched._importer.queues.rules import add_gangs, job_label, table

MANAGED = "managed_by_kai"
_KAI = "kai.scheduler"
_CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
_CLASS_OF_KIND = {"Deployment": "inference", "Service": "inference", "Notebook": "build"}
_LETS = """\
let kai_queue = {queue}
let managed_by_kai = has(kai_queue) or pod.schedulerName == "kai-scheduler"
let priority_classes = {classes}
let usual_class = {kinds}[pod.workload.kind] ?? "train"
let kai_priority = priority_classes[{priority}]
  ?? (if has(pod.priorityClassName) then pod.priority else priority_classes[usual_class])
let preemptibility = {preemptibility}
let kai_preemptible = preemptibility == "preemptible"
  or (preemptibility != "non-preemptible" and kai_priority < 100)"""
_ADMISSION = """\
let has_quota = pod.requests.gpu > 0 or (pod.requests.cpu > 0 and has(queue.guarantee.cpu))
  or (pod.requests.memory > 0 and has(queue.guarantee.memory))
filter within-quota: kai_preemptible or not (has_quota and pod.borrowing)
  reason "a job that is not preemptible must fit its queue's quota"
filter whole-gpus: not has(pod.annotations["gpu-fraction"] ?? pod.annotations["gpu-memory"])
  reason "a share of a GPU needs a ResourceClaim"
score pack: -(if pod.requests.gpu > 0 then node.free.gpu else node.free.cpu)"""


def add_jobs(inputs: Inputs, output: Output) -> None:
    classes = _CLASSES | {
        each["metadata"]["name"].name(): each["value"].priority()
        for each in inputs.facts("PriorityClass")
        if not each["metadata"]["name"].name().startswith("system-")
    }
    lets = _LETS.format(
        queue=job_label(f"{_KAI}/queue"),
        classes=table(classes),
        kinds=table(_CLASS_OF_KIND),
        priority=job_label("priorityClassName"),
        preemptibility=job_label(f"{_KAI}/preemptibility"),
    )
    output.statements.append(lets)
    rules = [
        f'queue by kai_queue ?? {job_label("project")} ?? "default-queue"',
        "order kai_priority",
        f"evict {max(classes.values())} - kai_priority",
        _ADMISSION,
    ]
    output.add_policy("kai", MANAGED, rules)
    # A pod that names a PodGroup has its gang from there.
    when = f'{MANAGED} and not has(pod.annotations["pod-group-name"])'
    of_job = f'number(pod.workload.annotations["{_KAI}/batch-min-member"] ?? "1")'
    least = f'if pod.workload.kind == "Job" then {of_job} else pod.workload.size'
    add_gangs(output, "kai", when, least, ["Job"])
    topology = [
        f'let required = pod.workload.annotations["{_KAI}/topology-required-placement"]',
        f'let preferred = pod.workload.annotations["{_KAI}/topology-preferred-placement"]',
        'gang within preferred, required ?? "*"',
    ]
    is_asked = f'has(pod.workload.annotations["{_KAI}/topology"])'
    output.add_policy("kai-topology", f"{MANAGED} and {is_asked}", topology)
