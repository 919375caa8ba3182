"""`policysched configmap`."""

import json
import sys
from typing import Annotated

import typer

from policysched.cli._inputs import load_bundle
from policysched.cli._terminal import report


def configmap(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="A .pol file, a folder, a ConfigMap manifest, or -."
        ),
    ],
    name: Annotated[str, typer.Option(help="The ConfigMap's name.")] = "policysched-policies",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The ConfigMap's namespace.")
    ] = "policysched",
) -> None:
    """Check a bundle, then print its ConfigMap for `kubectl apply -f -`."""
    from policysched.files import _configmap as manifests

    data = manifests.configmap_data(load_bundle(paths).sources)
    manifest = manifests.format_configmap(data, namespace, name)
    if len(json.dumps(data)) > manifests.MAX_CLIENT_SIDE_APPLY_BYTES:
        report("warning", "a ConfigMap this large needs `kubectl apply --server-side`")
    sys.stdout.buffer.write(manifest.encode())
