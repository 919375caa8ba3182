"""`policysched configmap`."""

import json
import sys
from typing import Annotated

import typer

from policysched._cli.commands.test import run_file
from policysched._cli.inputs import load_policy
from policysched._cli.render.terminal import report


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
    skip_tests: Annotated[
        bool, typer.Option("--skip-tests", help="Do not run the bundle's NAME.test.yaml files.")
    ] = False,
) -> None:
    """Check a bundle and run its tests, then print its ConfigMap for `kubectl apply -f -`."""
    from policysched._files import MAX_CLIENT_SIDE_APPLY_BYTES, configmap_data, format_configmap

    data = configmap_data(load_policy(paths)._sources)
    manifest = format_configmap(data, namespace, name)
    if not skip_tests:
        _stop_if_a_test_fails(paths)
    if len(json.dumps(data)) > MAX_CLIENT_SIDE_APPLY_BYTES:
        report("warning", "a ConfigMap this large needs `kubectl apply --server-side`")
    sys.stdout.buffer.write(manifest.encode())


def _stop_if_a_test_fails(paths: list[str]) -> None:
    from policysched._cli.render.test_results import as_text
    from policysched._policytest import tests_beside

    files = dict.fromkeys(file for path in paths for file in tests_beside(path))
    if failed := [result for result in map(run_file, files) if result.exit_code]:
        print(*map(as_text, failed), sep="\n", file=sys.stderr)
        report("error", "the bundle's tests do not pass; --skip-tests prints it regardless")
        raise typer.Exit(max(result.exit_code for result in failed))
