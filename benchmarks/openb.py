"""Alibaba's 2023 GPU cluster trace (github.com/alibaba/clusterdata) as Kubernetes manifests.

The trace is not part of this project: name the folder that holds its CSV files.
"""

import csv
from pathlib import Path

from tests.support import objects

NODES_FILE = "openb_node_list_gpu_node.csv"
PODS_FILE = "openb_pod_list_default.csv"


def read_nodes(folder):
    return [
        objects.node(
            row["sn"],
            f"{row['cpu_milli']}m",
            f"{row['memory_mib']}Mi",
            int(row["gpu"]) or None,
            labels={"nvidia.com/gpu.product": row["model"]},
        )
        for row in rows(folder, NODES_FILE)
    ]


def read_pods(folder, scheduler=objects.SCHEDULER_NAME):
    """A pod takes whole GPUs, whatever share of one the trace says that it used."""
    return [
        objects.pod(
            row["name"],
            f"{row['cpu_milli']}m",
            f"{row['memory_mib']}Mi",
            int(row["num_gpu"]) or None,
            scheduler=scheduler,
        )
        for row in rows(folder, PODS_FILE)
    ]


def rows(folder, name):
    with (Path(folder) / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
