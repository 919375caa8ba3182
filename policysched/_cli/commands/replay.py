"""`policysched replay`."""

import math
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared, values
from policysched._cli.options.shared import TextJsonOrHtml
from policysched._cli.render.progress import Progress
from policysched._files import InputError


def replay(
    trace: Annotated[
        str,
        typer.Option(metavar="FILE", help="A recording from `record`, a CSV table of jobs, or -."),
    ],
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="The nodes, as manifests or a snapshot. A recording has its own.",
        ),
    ] = None,
    policy: shared.PolicyOption = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A second bundle to compare with, such as today's."),
    ] = None,
    repeat: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Plays of each bundle, with submissions shifted by a few seconds. "
            "[default: 1, or 5 with --against]",
        ),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=V1,V2,...",
            help="Play each value of a top-level `let`, or of a queue's setting such as "
            "research.guarantee.gpu. Repeat it for every combination.",
        ),
    ] = None,
    alone: Annotated[
        bool,
        typer.Option(
            "--alone", help="Also play each queue on a cluster the size of its guarantee."
        ),
    ] = False,
    faults: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A CSV table of when nodes are down: node, start, end."),
    ] = None,
    checkpoint: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How often a job saves its work. 0 is never."),
    ] = "0",
    restart: Annotated[
        str,
        typer.Option(metavar="DURATION", help="What each start after a job's first costs it."),
    ] = "0",
    hold_after: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="As given to `run`, or `never`. [default: 60s]"),
    ] = None,
    release_after: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="As given to `run`. 0 is never. [default: 5min]"),
    ] = None,
    expel_share: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="As given to `run`. [default: 10%]")
    ] = None,
    expel_count: Annotated[
        str | None, typer.Option(metavar="N", help="As given to `run`. [default: 10]")
    ] = None,
    gpu_drivers: shared.GpuDriversOption = None,
    now: Annotated[
        str | None,
        typer.Option("--now", metavar="TIME", help="The time of a table's second 0."),
    ] = None,
    output: Annotated[
        TextJsonOrHtml, typer.Option("--format", help="html is one self-contained page.")
    ] = TextJsonOrHtml.TEXT,
) -> None:
    """Play a workload over simulated time, and report who waited and for how long."""
    inputs.refuse_second_stdin(
        trace, faults or "", *(files or ()), *(policy or ()), *(against or ())
    )
    if output is TextJsonOrHtml.HTML and not find_spec("matplotlib"):
        raise InputError("--format html draws with matplotlib; install it, or our extra `charts`")
    seconds = None if hold_after is None else _api.parsed("--hold-after", hold_after, _patience)
    release = (
        None if release_after is None else _api.parsed("--release-after", release_after, _patience)
    )
    share = (
        None
        if expel_share is None
        else _api.parsed("--expel-share", expel_share, values.percentage)
    )
    count = (
        None
        if expel_count is None
        else _api.parsed("--expel-count", expel_count, values.positive_count)
    )
    saves_every = _api.parsed("--checkpoint", checkpoint, values.duration)
    restart_costs = _api.parsed("--restart", restart, values.duration)
    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
    choices = _api.parsed("--vary", vary or [], _api.varied)
    variants = math.prod(len(set(map(str.strip, e))) for e in choices.values()) if choices else 0
    plays = _api.repeats(repeat, is_pair=bool(against)) * (1 + bool(against) + variants + alone)
    epoch = None if now is None else inputs.read_now(now)
    rules = inputs.load_policy(policy or ())
    baseline = inputs.load_policy(against) if against else None
    loaded = _api.load_trace(trace, now=epoch)
    for warning in loaded.warnings:
        inputs.warn(warning)
    played = loaded._trace
    start = datetime.fromtimestamp(played.epoch + played.start, UTC)
    cluster = inputs.load_cluster(files, start) if files else None
    with Progress("jobs finished", played.arrivals * plays) as progress:
        result = _api.replay(
            loaded,
            cluster,
            policy=rules,
            against=baseline,
            repeat=repeat,
            vary=choices,
            alone=alone,
            faults=faults,
            checkpoint=saves_every,
            restart=restart_costs,
            hold_after=seconds,
            release_after=release,
            expel_share=share,
            expel_count=count,
            gpu_drivers=drivers,
            progress=progress,
        )
    for run, paths in zip(result.runs, (policy, against), strict=False):
        run.policy = ", ".join(paths or ()) or run.policy
    for warning in result.warnings:
        inputs.warn(warning)
    _print(result, output, trace)


def _patience(text: str) -> float:
    return math.inf if text == "never" else values.duration(text)


def _print(result: _api.ReplayResult, output: TextJsonOrHtml, trace: str) -> None:
    if output is TextJsonOrHtml.HTML:
        from policysched._cli.render.replay.page import as_html

        print(as_html(result, trace))
    elif output is TextJsonOrHtml.JSON:
        from policysched._cli.render.replay.document import print_document

        print_document(result)
    else:
        from policysched._cli.render.replay.text import as_text

        print(as_text(result))
