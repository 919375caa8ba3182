"""A Kubernetes scheduler whose placement rules are a few lines of a small typed language.

The names in `__all__` are the Python API, which docs/python.md describes. Every name that starts
with an underscore, of a module or of an attribute, is private and may change in any release.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "CheckResult",
    "Cluster",
    "Diagnostic",
    "DiffResult",
    "ExplainResult",
    "InputError",
    "JobOutcome",
    "PodOutcome",
    "PolicyError",
    "QueueSummary",
    "QueuesResult",
    "ReplayResult",
    "ReplayRun",
    "SimulateResult",
    "Trace",
    "__version__",
    "check",
    "diff",
    "explain",
    "load_cluster",
    "load_trace",
    "queues",
    "replay",
    "simulate",
]

if TYPE_CHECKING:
    from policysched._api import (
        CheckResult,
        Cluster,
        Diagnostic,
        DiffResult,
        ExplainResult,
        InputError,
        JobOutcome,
        PodOutcome,
        PolicyError,
        QueuesResult,
        QueueSummary,
        ReplayResult,
        ReplayRun,
        SimulateResult,
        Trace,
        check,
        diff,
        explain,
        load_cluster,
        load_trace,
        queues,
        replay,
        simulate,
    )
else:
    # Importing any module of the package runs this file, so the API is loaded on first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from policysched import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return __all__
