"""The flags that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class TextOrJson(StrEnum):
    TEXT = "text"
    JSON = "json"


class TextJsonOrHtml(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


PolicyOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="A .pol file, a folder, a ConfigMap manifest, or -. May be repeated. "
        "Without it, nodes are ranked as kube-scheduler ranks them.",
    ),
]
FilesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="Manifests or a snapshot: files, folders, or -. May be repeated. "
        "Without it, the live cluster.",
    ),
]
KubeconfigOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="Without it: $KUBECONFIG, ~/.kube/config, then the pod's service account.",
    ),
]
ContextOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
]
ConfigOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="The scheduler's config file, read only for where samples of load come from.",
    ),
]
AnnotationOption = Annotated[
    list[str] | None,
    typer.Option(
        "--annotation",
        metavar="KEY",
        help="Keep this annotation of workloads and namespaces, for a policy to read. Repeatable.",
    ),
]
NodeSelectorOption = Annotated[
    str, typer.Option(metavar="SELECTOR", help="As given to `run`.", show_default=False)
]
GpuDriversOption = Annotated[
    list[str] | None,
    typer.Option("--gpu-driver", metavar="NAME", help="As given to `run`. May be repeated."),
]
ConfigMapOption = Annotated[
    str, typer.Option(metavar="NS/NAME", help="The ConfigMap that the scheduler follows.")
]
NowOption = Annotated[
    str | None,
    typer.Option(
        "--now",
        metavar="TIME",
        help="The time to decide at, such as 2025-01-31T09:00:00Z. UTC unless it names a zone.",
    ),
]
PolicyInForceOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="A .pol file, a folder, a ConfigMap manifest, or -. May be repeated. "
        "Without it: the bundle in force, or with -f no policy at all.",
    ),
]
QueuedSchedulersOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Only this scheduler's pods are in queues. May be repeated. "
        "Without it: policysched, or with -f any.",
    ),
]
