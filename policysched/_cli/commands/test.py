"""`policysched test`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policysched._cli.render.terminal import report
from policysched._files import POLICY_SUFFIX, InputError, is_folder, list_folder

if TYPE_CHECKING:
    from policysched._cli.render.test_results import FileResult
    from policysched._policytest import Coverage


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
    from policysched._cli.render import test_results
    from policysched._policytest import Coverage, find_tests

    found = {path: find_tests(path) for path in paths}
    files = {file.resolve(): file for each in found.values() for file in each}
    measured = Coverage() if coverage or strict else None
    results = []
    for file in files.values():
        results.append(run_file(file, measured))
        print(test_results.as_text(results[-1]), flush=True)
    for path in (path for path in found if not found[path]):
        problem = f"{path}: no tests found; those of NAME.pol go beside it, in NAME.test.yaml"
        report("error", problem)
        results.append(test_results.FileResult(path, error=problem))
    print(test_results.summary(results))
    if junit is not None:
        _write(junit, test_results.as_junit(results))

    exit_code = max(each.exit_code for each in results)
    if measured is not None and not any(each.error for each in results):
        for folder in filter(is_folder, paths):
            for file in list_folder(Path(folder), [POLICY_SUFFIX]):
                measured.include(file)
        print(test_results.coverage_text(measured.rules()))
        if strict and not all(rule.covered for rule in measured.rules()):
            exit_code = 1
    raise typer.Exit(exit_code)


def run_file(path: Path, coverage: "Coverage | None" = None) -> "FileResult":
    """A file that cannot run says why on stderr, and does not stop the others."""
    from policysched._cli.render.diagnostics import print_diagnostics
    from policysched._cli.render.test_results import FileResult
    from policysched._compiler import InvalidBundleError
    from policysched._policytest import load_suite

    try:
        suite = load_suite(path)
    except InputError as error:
        report("error", str(error))
        return FileResult(str(path), error=str(error), unreadable=True)
    except InvalidBundleError as error:
        print_diagnostics(error.diagnostics, error.sources)
        return FileResult(str(path), error=str(error))
    cases = {case.name: case.failures(suite.bundle) for case in suite.cases}
    if coverage is not None:
        coverage.measure(suite.bundle, [case for case in suite.cases if not cases[case.name]])
    return FileResult(str(path), cases)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror or error}") from None
