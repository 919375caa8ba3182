"""`policysched simulate`."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched.cli import _inputs as inputs
from policysched.cli._progress import Progress


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def simulate(
    files: inputs.FilesOption,
    more_files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="More manifests, so that `-f *.yaml` works."),
    ] = None,
    policy: inputs.PolicyOption = None,
    now: inputs.NowOption = None,
    output: Annotated[Format, typer.Option("--format", help="How to print.")] = Format.TEXT,
) -> None:
    """Place every unbound pod in the files, with no cluster."""
    from policysched.cli import _simulation_report as report
    from policysched.offline import _simulate as driver
    from policysched.offline._summary import allocation

    paths = [*files, *(more_files or ())]
    inputs.refuse_second_stdin(*paths, *(policy or ()))
    moment = inputs.read_now(now)
    bundle = inputs.load_bundle(policy or ())
    objects = inputs.load_objects(paths, moment)

    engine = driver.start_engine(bundle, objects, moment.timestamp())
    pods = driver.unbound_pods(objects)
    with Progress("pods decided", len(pods)) as progress:
        simulation = driver.simulate(engine, pods, progress)

    render = report.as_json if output is Format.JSON else report.as_text
    print(render(simulation, allocation(engine.cluster, objects)))
