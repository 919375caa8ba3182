"""The engine with no API server, under `simulate`, `diff`, `explain` and policy tests."""

from policysched._simulator.diff import Difference, Move, Refusal, compare
from policysched._simulator.simulation import (
    Outcome,
    Simulation,
    simulate,
    start_engine,
    unbound_pods,
)
from policysched._simulator.summary import Allocation, NodeLoad, Usage, group_waiting, measure_usage
from policysched._simulator.warnings import cluster_warnings

__all__ = [
    "Allocation",
    "Difference",
    "Move",
    "NodeLoad",
    "Outcome",
    "Refusal",
    "Simulation",
    "Usage",
    "cluster_warnings",
    "compare",
    "group_waiting",
    "measure_usage",
    "simulate",
    "start_engine",
    "unbound_pods",
]
