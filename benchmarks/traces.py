"""Public traces of GPU clusters as tables of jobs, with a cluster and policies for each."""

import csv
import json
import math
import random
import subprocess
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tests.support.objects import node

GPUS_A_NODE = 8
INFINITEHBD_SERVERS = 400  # its file lists only those that failed
PACK = "policy pack { score -node.free.gpu }\n"
_COLUMNS = ("submit", "duration", "namespace", "gpu", "pods", "annotation.limit")


@dataclass(frozen=True)
class Job:
    submit: float
    duration: float
    gpus: int
    team: str = "default"


def nodes(count):
    return [node(f"node-{index}", 64, "512Gi", GPUS_A_NODE) for index in range(count)]


def write_table(path, jobs, limit_of=None):
    """A job that needs more than one node is a gang of whole nodes."""
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for job in jobs:
            gpu, pods = min(job.gpus, GPUS_A_NODE), max(math.ceil(job.gpus / GPUS_A_NODE), 1)
            limit = f"{limit_of(job):.0f}s" if limit_of else ""
            table.writerow((job.submit, job.duration, job.team, gpu, pods, limit))
    return path


def write_cluster(folder, objects, policy):
    """For `play_with`, beside the tables."""
    (folder / "teams.pol").write_text(policy)
    cluster = {"apiVersion": "v1", "kind": "List", "items": objects}
    (folder / "nodes.json").write_text(json.dumps(cluster))


def play_with(python, table):
    """In the table's folder, so that this checkout cannot hide that Python's own package."""
    command = [python, "-m", "policysched", "replay", "--trace", table.name, "-f", "nodes.json"]
    command += ["--policy", "teams.pol", "--format", "json"]
    done = subprocess.run(command, cwd=table.parent, stdout=subprocess.PIPE, check=True)
    overall = json.loads(done.stdout)["runs"][0]["overall"]
    assert overall["finished"] == overall["jobs"]
    return overall


def philly(folder):
    """October and November's jobs of the teams whose size is known, and each team's share."""
    sizes = {row["vc"]: int(row["node num"]) for row in _rows(folder / "philly_vc.csv")}
    jobs = [
        Job(_unix(row["timestamp"]), float(row["duration"]), int(row["num_gpus"]), row["cluster"])
        for row in _rows(folder / "philly.csv")
        if row["cluster"] in sizes and row["timestamp"][:7] in ("2017-10", "2017-11")
    ]
    shares = {team: math.ceil(size / 4) * GPUS_A_NODE for team, size in sizes.items()}
    for job in jobs:
        whole_nodes = math.ceil(job.gpus / GPUS_A_NODE) * GPUS_A_NODE
        shares[job.team] = max(shares[job.team], whole_nodes)
    return sorted(jobs, key=lambda job: job.submit), shares


def queues(shares, word):
    """`word` is `limit` or `guarantee`."""
    declared = "".join(f'queue "{team}" {{ {word} gpu {gpus} }}\n' for team, gpus in shares.items())
    return f"{declared}policy teams {{ queue by pod.namespace }}\n{PACK}"


def itp(path):
    return [
        Job(float(row["submission_time"]), float(row["duration"]), int(row["num_gpu"]))
        for row in _rows(path)
    ]


def infinitehbd(path):
    """Each server's faults, as their starts and ends in seconds. The servers are shuffled."""
    times = {}
    for event in sorted(json.loads(path.read_bytes()), key=lambda event: event["event_time"]):
        own = times.setdefault(event["node_id"], {"fault_start": [], "fault_end": []})
        own[event["event_type"]].append(round(event["event_time"] * 86400))
    # Where faults overlap, any pairing of starts with later ends covers the same time.
    servers = [list(zip(e["fault_start"], e["fault_end"], strict=True)) for e in times.values()]
    servers += [[] for _ in range(INFINITEHBD_SERVERS - len(servers))]
    random.Random(0).shuffle(servers)
    return servers


def at_load(jobs, gpus):
    """The jobs with the time between them scaled, so that they ask for so many GPUs on average."""
    first, last = min(job.submit for job in jobs), max(job.submit for job in jobs)
    scale = sum(job.duration * job.gpus for job in jobs) / gpus / (last - first)
    return [replace(job, submit=round((job.submit - first) * scale)) for job in jobs]


def _rows(path):
    with path.open(newline="") as file:
        yield from csv.DictReader(file)


def _unix(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
