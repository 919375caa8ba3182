"""`load_trace` and `replay`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from policysched._api import arguments
from policysched._api.cluster import Cluster, Progress, StrPath, ignore, moment, objects_of
from policysched._api.policy import CheckResult, Policy, bundle_of
from policysched._api.variants import Vary, variants_of
from policysched._files import InputError

if TYPE_CHECKING:
    from policysched import _trace
    from policysched._compiler import Bundle
    from policysched._engine import Settings
    from policysched._model import Object
    from policysched._simulator import Comparison, Findings, Summary


_LONGEST_SECONDS = 32e9
_MOST_REPEATS, _REPEATS_TO_COMPARE = 100, 5


class Trace:
    """A workload over time, as `load_trace` read it. No call changes it."""

    def __init__(self, trace: _trace.Trace) -> None:
        self._trace = trace
        self.warnings = tuple(trace.warnings)

    def __repr__(self) -> str:
        return f"<Trace arrivals={self._trace.arrivals} warnings={len(self.warnings)}>"


@dataclass(frozen=True, slots=True, kw_only=True)
class JobOutcome:
    """What became of a gang, or of a pod in none. Times are seconds on the trace's own clock."""

    namespace: str
    name: str
    queue: str | None
    pods: int
    gpus: float  # of all its pods
    submit: float
    start: float | None  # its first
    end: float | None
    wait: float | None  # until `start`
    evictions: int
    lost_gpu_hours: float
    withdrawn: bool  # in the recording it was deleted, and here it had not started by then
    reason: str | None  # why it waited, if it did
    message: str | None
    pool: str | None = None  # in which it first had GPUs
    faults: int = 0  # how often a node went down under it


class ReplayRun:
    """The trace under one policy."""

    def __init__(self, policy: str, summary: Summary) -> None:
        self._summary = summary
        self.policy = policy
        self.mean_wait = summary.overall.wait.mean if summary.overall.wait else None
        self.goodput = summary.overall.goodput

    @cached_property
    def jobs(self) -> list[JobOutcome]:
        """In the order of the trace. `pandas.DataFrame(run.jobs)` has a row for each."""
        from msgspec.structs import asdict

        from policysched._output.replay import jobs_of

        return [JobOutcome(**asdict(each)) for each in jobs_of(self._summary)]

    def __repr__(self) -> str:
        overall = self._summary.overall
        return f"<ReplayRun jobs={overall.jobs} started={overall.started}>"


class ReplayResult:
    """One run for `policy` and, if it was given, a second for `against`."""

    def __init__(
        self,
        runs: tuple[ReplayRun, ...],
        warnings: tuple[str, ...],
        findings: Findings | None = None,
    ) -> None:
        from policysched._simulator import Findings

        self.runs = runs
        self.warnings = warnings
        self._findings = findings or Findings()

    @cached_property
    def _comparison(self) -> Comparison | None:
        from policysched._simulator import compare_replays

        return compare_replays(*(run._summary for run in self.runs)) if self.runs[1:] else None

    def to_dict(self) -> dict[str, Any]:
        """What `policysched replay --format json` prints."""
        from policysched._output.replay import ReplayOutput, Run, jobs_of

        runs = [Run.of(e.policy, e._summary, list(jobs_of(e._summary))) for e in self.runs]
        return ReplayOutput.of(runs, self._comparison, self._findings).to_dict()

    def __repr__(self) -> str:
        return f"<ReplayResult runs={len(self.runs)} jobs={self.runs[0]._summary.overall.jobs}>"


def load_trace(path: StrPath, *, now: datetime | str | None = None) -> Trace:
    """Read a recording or a CSV table of jobs. `now` is the time of a table's second 0."""
    from policysched._trace import read_trace

    return Trace(read_trace(os.fspath(path), None if now is None else moment(now).timestamp()))


def replay(
    trace: Trace | StrPath,
    cluster: Cluster | None = None,
    *,
    policy: Policy | None = None,
    against: Policy | None = None,
    repeat: int | None = None,
    vary: Vary | None = None,
    alone: bool = False,
    faults: StrPath | None = None,
    checkpoint: float = 0,
    restart: float = 0,
    hold_after: float | None = None,
    release_after: float | None = None,
    expel_share: float | None = None,
    expel_count: int | None = None,
    gpu_drivers: str | Iterable[str] = (),
    progress: Progress | None = None,
) -> ReplayResult:
    """Play a workload over simulated time, as `policysched replay` does.

    A recording needs no `cluster`. `faults` is a CSV file of the times when nodes are down.
    `checkpoint` and `restart` are for the jobs that have none of their own. Durations are in
    seconds, and `hold_after` may be `math.inf`. `progress` is called with the number of arrivals
    that have ended so far, over all plays. `repeat` is 1, or 5 with `against`. `vary` maps the name
    of a `let` or of a queue's setting to its values. With `alone`, each queue also plays on a
    private cluster.
    """
    from policysched import _simulator
    from policysched._model import Node
    from policysched._trace import read_faults

    played = (trace if isinstance(trace, Trace) else load_trace(trace))._trace
    objects = () if cluster is None else objects_of(cluster)
    nodes = {*played.nodes, *(each.name for each in objects if isinstance(each, Node))}
    if not nodes:
        raise InputError("neither the trace nor the cluster's files have a Node; give some with -f")
    settings = arguments.settings(gpu_drivers=gpu_drivers)
    if hold_after is not None:
        settings = replace(settings, hold_after=_seconds("hold_after", hold_after, math.inf))
    release_after = settings.release_after if release_after is None else release_after
    settings = replace(settings, release_after=_seconds("release_after", release_after, math.inf))
    settings = _paced(settings, expel_share, expel_count)
    recovery = _simulator.Recovery(_seconds("checkpoint", checkpoint), _seconds("restart", restart))
    down = None if faults is None else read_faults(os.fspath(faults), played, nodes)
    policies = [policy] if against is None else [policy, against]
    bundles = list(map(bundle_of, policies))
    if alone and not bundles[0].has_queues:
        raise InputError("no queue can play alone, as the policy has no `queue by`")
    events = down.events if down else ()
    study = _simulator.Study(
        _simulator.Play(bundles[0], objects, played, settings, events, recovery),
        None if against is None else bundles[1],
        repeats(repeat, is_pair=against is not None),
        variants_of(bundles[0], vary or {}),
        alone,
    )
    warnings = (*played.warnings_on(objects), *_lasting_gpus(objects, played))
    warnings += _unsampled(objects, bundles)
    summaries, findings = study.run(progress or ignore)
    runs = tuple(map(ReplayRun, map(_name_of, policies), summaries))
    alike = (_simulator.alike_queues(each.history) for each in summaries)
    warnings += tuple(dict.fromkeys(each for found in alike for each in found))
    if down:
        warnings += tuple(down.warnings)
        if not (down.events and down.events[0].at <= runs[0]._summary.history.end):
            warnings += (f"{down.name}: no fault falls between the first arrival and the last end",)
    return ReplayResult(runs, (*warnings, *findings.warnings), findings)


def repeats(repeat: int | None, *, is_pair: bool) -> int:
    if repeat is None:
        return _REPEATS_TO_COMPARE if is_pair else 1
    if not (isinstance(repeat, Integral) and 1 <= int(repeat) <= _MOST_REPEATS):
        raise InputError(f"repeat: {repeat!r} is not a whole number from 1 to {_MOST_REPEATS}")
    return int(repeat)


def _paced(settings: Settings, share: float | None, count: int | None) -> Settings:
    share = settings.expel_share if share is None else share
    count = settings.expel_count if count is None else count
    if not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise InputError(f"expel_share: {share!r} is not a number from 0 to 1")
    if not (isinstance(count, Integral) and int(count) >= 1):
        raise InputError(f"expel_count: {count!r} is not a whole number of 1 or more")
    return replace(settings, expel_share=float(share), expel_count=int(count))


def _seconds(name: str, value: float, most: float = _LONGEST_SECONDS) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= most):
        raise InputError(f"{name}: {value!r} is not a number of seconds")
    return float(value)


def _lasting_gpus(objects: Sequence[Object], trace: _trace.Trace) -> tuple[str, ...]:
    from policysched._model import Pod, amount_of

    pods = (each for each in objects if isinstance(each, Pod) and not each.finished)
    gpus = sum(amount_of(pod, "gpu") for pod in pods if not trace.has_pod(pod.uid))
    warning = f"the cluster's own pods never end in a replay, and they ask for {gpus:,} GPUs"
    return (f"{warning}; leave them out if the trace has the whole workload",) if gpus else ()


def _unsampled(objects: Sequence[Object], bundles: Sequence[Bundle]) -> tuple[str, ...]:
    from policysched._model import SampleRecord

    samples = [each.sample for each in objects if isinstance(each, SampleRecord)]
    read = {name for each in bundles for name in each.metrics_read}
    read -= {each.metric for each in samples if not each.is_usage}
    fields = [f'node.metrics["{name}"]' for name in sorted(read)]
    if any(each.reads_usage for each in bundles) and not any(each.is_usage for each in samples):
        fields.insert(0, "node.usage")
    return tuple(
        f"a trace has no samples of load, so {field} is missing throughout; give some with -f"
        for field in fields
    )


def _name_of(policy: Policy | None) -> str:
    if isinstance(policy, str | os.PathLike):
        return os.fspath(policy)
    names = policy._sources if isinstance(policy, CheckResult) else policy
    listed = names if isinstance(names, Mapping | list | tuple) else ()
    return ", ".join(map(os.fspath, listed)) or "no policy"
