"""`policysched test`."""

from pathlib import Path
from typing import Annotated

import typer

from policysched._cli.render.terminal import report
from policysched._files import POLICY_SUFFIX, InputError, is_folder, list_folder


def run_tests(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="A NAME.test.yaml file, a .pol file or a folder."),
    ],
    coverage: Annotated[
        bool, typer.Option("--coverage", help="Name the rules that no test depends on.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Like --coverage, and exit 1 if there are any.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")
    ] = None,
) -> None:
    """Run policies' tests, with no cluster."""
    from policysched._cli.render import test_results as results_of
    from policysched._policytest import Coverage, find_tests

    found = {path: find_tests(path) for path in paths}
    files = {file.resolve(): file for each in found.values() for file in each}
    measured = Coverage() if coverage or strict else None
    results = []
    for file in files.values():
        results.append(results_of.run_file(file, measured))
        print(results_of.as_text(results[-1]), flush=True)
    for path in (path for path in found if not found[path]):
        problem = f"{path}: no tests found; those of NAME.pol go beside it, in NAME.test.yaml"
        report("error", problem)
        results.append(results_of.FileResult(path, error=problem))
    print(results_of.summary(results))
    if junit is not None:
        _write(junit, results_of.as_junit(results))

    exit_code = max(each.exit_code for each in results)
    if measured is not None and not any(each.error for each in results):
        for folder in filter(is_folder, paths):
            for file in list_folder(Path(folder), [POLICY_SUFFIX]):
                measured.include(file)
        print(results_of.coverage_text(measured.rules()))
        if strict and not all(rule.covered for rule in measured.rules()):
            exit_code = 1
    raise typer.Exit(exit_code)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None
