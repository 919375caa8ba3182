"""`policysched simulate`."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched.cli import _inputs as inputs
from policysched.cli._progress import Progress


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


def simulate(
    files: inputs.FilesOption,
    more_files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="More manifests, so that `-f *.yaml` works."),
    ] = None,
    policy: inputs.PolicyOption = None,
    now: inputs.NowOption = None,
    output: Annotated[
        Format, typer.Option("--format", help="html is one self-contained page.")
    ] = Format.TEXT,
) -> None:
    """Place every unbound pod in the files, with no cluster."""
    from policysched.cli import _simulation_report as report
    from policysched.cli._html_report import as_html
    from policysched.offline import _simulate as driver
    from policysched.offline._summary import measure_usage

    paths = [*files, *(more_files or ())]
    inputs.refuse_second_stdin(*paths, *(policy or ()))
    moment = inputs.read_now(now)
    bundle = inputs.load_bundle(policy or ())
    objects = inputs.load_objects(paths, moment)

    engine = driver.start_engine(bundle, objects, moment.timestamp())
    pods = driver.unbound_pods(objects)
    with Progress("pods decided", len(pods)) as progress:
        simulation = driver.simulate(engine, pods, progress)

    usage = measure_usage(engine.cluster, objects)
    if output is Format.HTML:
        rules = ", ".join(policy) if policy else "kube-scheduler's ranking"
        caption = f"{', '.join(paths)} under {rules}, at {moment:%Y-%m-%d %H:%M} UTC"
        print(as_html(simulation, usage, caption))
    else:
        print((report.as_json if output is Format.JSON else report.as_text)(simulation, usage))
