"""One simulated cluster, and what `simulate`, `diff` and `validate -f` work out on it."""

from policysched._simulator.cluster import PastUsage, SimulatedCluster, needs_node
from policysched._simulator.diff import (
    Difference,
    Exposure,
    Move,
    RefusedPod,
    StandingChange,
    compare,
)
from policysched._simulator.simulation import Outcome, Preemption, Simulation, simulate
from policysched._simulator.summary import Allocation, NodeLoad, Usage, group_waiting, measure_usage
from policysched._simulator.warnings import cluster_warnings
