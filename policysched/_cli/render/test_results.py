"""The results of policy tests, as text and as JUnit XML."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from xml.etree import ElementTree

from policysched._escaping import inert
from policysched._policytest import Failure, RuleCoverage


@dataclass(frozen=True, slots=True)
class FileResult:
    path: str
    cases: dict[str, list[Failure]] = field(default_factory=dict)
    error: str = ""  # why no case ran
    unreadable: bool = False

    @property
    def failed(self) -> int:
        return sum(map(bool, self.cases.values()))

    @property
    def exit_code(self) -> int:
        return 2 if self.unreadable else int(bool(self.error or self.failed))


def as_text(result: FileResult) -> str:
    if result.error:
        return f"ERROR {inert(result.path)}"
    if not result.failed:
        return f"ok    {inert(result.path)} ({_count(len(result.cases), 'case')})"
    lines = []
    for name, failures in result.cases.items():
        if failures:
            lines += [f"FAIL  {result.path}: {name}", *(f"  {x}" for x in _details(failures))]
    return "\n".join(map(inert, lines))


def summary(results: Sequence[FileResult]) -> str:
    failed = sum(each.failed for each in results)
    passed = sum(len(each.cases) for each in results) - failed
    errors = sum(bool(each.error) for each in results)
    return f"{passed} passed, {failed} failed" + (
        f", {_count(errors, 'error')}." if errors else "."
    )


def coverage_text(rules: Sequence[RuleCoverage]) -> str:
    idle = [
        inert(f"{rule.file}:{rule.line}: {rule.name} never decided anything that a test checks")
        for rule in rules
        if not rule.covered
    ]
    return "\n".join([*idle, f"Covered {len(rules) - len(idle)} of {_count(len(rules), 'rule')}."])


def as_junit(results: Sequence[FileResult]) -> bytes:
    root = ElementTree.Element("testsuites", _totals(results), name="policysched")
    for result in results:
        path = inert(result.path)
        suite = ElementTree.SubElement(root, "testsuite", _totals([result]), name=path)
        if result.error:
            case = ElementTree.SubElement(suite, "testcase", classname=path, name=path)
            ElementTree.SubElement(case, "error", message=inert(result.error))
        for name, failures in result.cases.items():
            case = ElementTree.SubElement(suite, "testcase", classname=path, name=inert(name))
            if failures:
                message = inert(f"expected {failures[0].expected}, got {failures[0].got}")
                failure = ElementTree.SubElement(case, "failure", message=message)
                failure.text = "\n".join(map(inert, _details(failures)))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _totals(results: Sequence[FileResult]) -> dict[str, str]:
    errors = sum(bool(each.error) for each in results)
    return {
        "tests": str(sum(len(each.cases) for each in results) + errors),
        "failures": str(sum(each.failed for each in results)),
        "errors": str(errors),
    }


def _details(failures: Sequence[Failure]) -> Iterator[str]:
    for failure in failures:
        yield failure.place
        yield f"  expected: {failure.expected}"
        yield f"  got:      {failure.got}"
        if failure.why:
            yield f"  why:      {failure.why}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
