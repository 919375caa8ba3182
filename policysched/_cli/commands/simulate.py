"""`policysched simulate`."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched._cli.options import inputs
from policysched._cli.render.progress import Progress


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
    from policysched._cli.render import simulation as report
    from policysched._cli.render.html import as_html
    from policysched._simulator import measure_usage, start_engine, unbound_pods
    from policysched._simulator import simulate as run_simulation

    paths = [*files, *(more_files or ())]
    inputs.refuse_second_stdin(*paths, *(policy or ()))
    moment = inputs.read_now(now)
    bundle = inputs.load_bundle(policy or ())
    objects = inputs.load_objects(paths, moment)

    engine = start_engine(bundle, objects, moment.timestamp())
    pods = unbound_pods(objects)
    with Progress("pods decided", len(pods)) as progress:
        simulation = run_simulation(engine, pods, progress)

    usage = measure_usage(engine.cluster, objects)
    if output is Format.HTML:
        rules = ", ".join(policy) if policy else "kube-scheduler's ranking"
        caption = f"{', '.join(paths)} under {rules}, at {moment:%Y-%m-%d %H:%M} UTC"
        print(as_html(simulation, usage, caption))
    else:
        print((report.as_json if output is Format.JSON else report.as_text)(simulation, usage))
