"""`policysched explain`."""

from enum import StrEnum
from typing import Annotated

import typer

from policysched._cli.options import cluster, inputs
from policysched._cli.options import values as _values


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def explain(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="[NS/]POD...", help="Pods, or the workloads or gangs that own them."
        ),
    ],
    files: cluster.FilesOption = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="A .pol file, a folder, a ConfigMap manifest, or -. May be repeated. "
            "Without it: the bundle in force, or with -f no policy at all.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NS",
            help="The namespace of bare names. Without it: the context's, or else any.",
        ),
    ] = None,
    now: inputs.NowOption = None,
    output: Annotated[Format, typer.Option("--format", help="JSON has every node.")] = Format.TEXT,
    configmap: Annotated[
        str, typer.Option(metavar="NS/NAME", help="The ConfigMap that the scheduler follows.")
    ] = _values.DEFAULT_CONFIGMAP,
    node_selector: cluster.NodeSelectorOption = "",
    kubeconfig: cluster.KubeconfigOption = None,
    context: cluster.ContextOption = None,
) -> None:
    """Say why a pod waits, or why it gets the node that it gets, rule by rule."""
    from policysched._cli.render.explain_json import print_json
    from policysched._cli.render.explain_text import print_text
    from policysched._engine import Settings
    from policysched._explain import Explainer, find_pods, samples
    from policysched._simulator import start_engine

    inputs.refuse_second_stdin(*(files or ()), *(policy or ()))
    moment = inputs.read_now(now)
    selector = cluster.parsed("--node-selector", lambda: _values.label_selector(node_selector))
    place = cluster.parsed("--configmap", lambda: _values.configmap_place(configmap))
    if files or policy:
        bundle = inputs.load_bundle(policy or ())
    else:
        from policysched._live import read_bundle_in_force

        bundle = cluster.ask(kubeconfig, context, lambda at: read_bundle_in_force(at, *place))
    objects = cluster.read_objects(files or (), moment, kubeconfig, context)
    engine = start_engine(bundle, objects, moment.timestamp(), Settings(node_selector=selector))

    home = (None if files else cluster.context_namespace(kubeconfig, context)) or "default"
    found = [find_pods(engine.store, name, namespace, home) for name in dict.fromkeys(names)]
    explainer = Explainer(engine)
    if output is Format.JSON:
        pods = {pod.uid: pod for group in found for pod in group}
        print_json(map(explainer.explain, pods.values()), engine.cluster.nodes)
    else:
        shown = [sample for group in found for sample in samples(group)]
        print_text(((explainer.explain(pod), others) for pod, others in shown), live=not files)
