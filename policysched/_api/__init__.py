"""The Python API. Each call's module also holds its result.

`validate` and shell completion import this package, so its modules import the parser, the
engine and `_output` only inside functions. The commands print from the results' private attributes.
"""

from policysched._api.arguments import driver_names, label_selector, parsed, scheduler_names
from policysched._api.cluster import Cluster, load_cluster
from policysched._api.difference import DiffResult, diff
from policysched._api.explanation import ExplainResult, engine_to_explain, explain
from policysched._api.policy import CheckResult, Diagnostic, PolicyError, bundle_of, check
from policysched._api.replaying import (
    JobOutcome,
    ReplayResult,
    ReplayRun,
    Trace,
    load_trace,
    repeats,
    replay,
)
from policysched._api.simulation import PodOutcome, SimulateResult, simulate
from policysched._api.team_queues import QueuesResult, QueueSummary, queues
from policysched._api.variants import varied
from policysched._files import InputError
