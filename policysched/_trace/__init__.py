"""Workloads over time: the format that `record` writes, and tables of jobs."""

from policysched._trace.events import (
    MOST_JOBS,
    Arrival,
    Gone,
    NodeGone,
    Put,
    Trace,
    TraceEvent,
)
from policysched._trace.faults import NodeDown, NodeUp, read_faults
from policysched._trace.format import Bound, Deleted, Ended, Entry, Gap, Seen, Tick, header
from policysched._trace.namesakes import Namesakes
from policysched._trace.read import read_trace
