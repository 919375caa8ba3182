"""One simulated cluster, and what `simulate`, `diff`, `replay` and `validate -f` work out on it."""

from policysched._simulator.cluster import PastUsage, SimulatedCluster, needs_node
from policysched._simulator.diff import (
    Difference,
    Exposure,
    Move,
    RefusedPod,
    StandingChange,
    compare,
)
from policysched._simulator.gpus import (
    GpuDemand,
    Parts,
    as_gpus,
    device_parts,
    free_amounts,
    size_of,
    spanning_parts,
)
from policysched._simulator.pools import PoolStatus, pool_statuses
from policysched._simulator.replay.alone import Alone
from policysched._simulator.replay.comparison import Comparison, Shift, compare_replays
from policysched._simulator.replay.fates import Means
from policysched._simulator.replay.figures import (
    Figures,
    PoolFigures,
    Spread,
    Summary,
    summarise,
    wait_of,
)
from policysched._simulator.replay.history import JobRecord
from policysched._simulator.replay.intervals import Differences, Interval, Intervals
from policysched._simulator.replay.plays import Play
from policysched._simulator.replay.spelling import alike_queues
from policysched._simulator.replay.study import Findings, Study, Variant
from policysched._simulator.replay.timeline import Timeline
from policysched._simulator.replay.work import Recovery
from policysched._simulator.simulation import Outcome, Preemption, Simulation, simulate
from policysched._simulator.summary import (
    GPU_DEVICES,
    Allocation,
    NodeLoad,
    Usage,
    gist_of,
    group_waiting,
    measure_usage,
)
from policysched._simulator.warnings import ClusterChecker, Passing, cluster_warnings
