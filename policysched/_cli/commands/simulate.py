"""`policysched simulate`."""

from typing import Annotated

import typer

from policysched import _api
from policysched._cli import inputs
from policysched._cli.options import shared
from policysched._cli.options.shared import TextJsonOrHtml
from policysched._cli.render.progress import Progress
from policysched._cli.render.terminal import print_json


def simulate(
    files: Annotated[
        list[str],
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Manifests in YAML or JSON: files, folders, or -. May be repeated.",
        ),
    ],
    more_files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="More manifests, so that `-f *.yaml` works."),
    ] = None,
    policy: shared.PolicyOption = None,
    now: shared.NowOption = None,
    gpu_drivers: shared.GpuDriversOption = None,
    output: Annotated[
        TextJsonOrHtml, typer.Option("--format", help="html is one self-contained page.")
    ] = TextJsonOrHtml.TEXT,
) -> None:
    """Place every unbound pod in the files, with no cluster."""
    from policysched._cli.render.simulate import as_text

    paths = [*files, *(more_files or ())]
    inputs.refuse_second_stdin(*paths, *(policy or ()))
    moment = inputs.read_now(now)
    drivers = _api.parsed("--gpu-driver", gpu_drivers or [], _api.driver_names)
    checked = inputs.load_policy(policy or ())
    cluster = inputs.load_cluster(paths, moment)
    with Progress("pods decided", cluster._count_unbound()) as progress:
        result = _api.simulate(cluster, policy=checked, gpu_drivers=drivers, progress=progress)

    if output is TextJsonOrHtml.JSON:
        print_json(result.to_dict())
    elif output is TextJsonOrHtml.HTML:
        from policysched._cli.render.html import as_html

        rules = ", ".join(policy) if policy else "kube-scheduler's ranking"
        caption = f"{', '.join(paths)} under {rules}, at {moment:%Y-%m-%d %H:%M} UTC"
        print(as_html(result._simulation, result._usage, caption))
    else:
        print(as_text(result._simulation, result._usage))
