"""Runs a test file's cases, each on a simulated cluster of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from policysched._compiler import Bundle
from policysched._policytest.cluster import CaseCluster, build_cluster
from policysched._policytest.expectations import Expectation, Mismatch
from policysched._policytest.exports import compile_with_exports
from policysched._policytest.failures import why
from policysched._policytest.file import policy_paths, read_test_file
from policysched._simulator import Simulation, simulate


@dataclass(frozen=True, slots=True)
class Failure:
    place: str
    expected: str
    got: str
    why: str


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    given: CaseCluster
    expectations: list[Expectation]

    def passes(self, bundle: Bundle) -> bool:
        return not any(self._mismatches(self._simulate(bundle)))

    def failures(self, bundle: Bundle) -> list[Failure]:
        simulation = self._simulate(bundle)
        return [
            Failure(
                expectation.entry.place([mismatch.key]),
                mismatch.expected,
                mismatch.got,
                why(mismatch, bundle, self.given, simulation),
            )
            for expectation, mismatch in self._mismatches(simulation)
        ]

    def _simulate(self, bundle: Bundle) -> Simulation:
        return simulate(self.given.simulated(bundle))

    def _mismatches(self, simulation: Simulation) -> Iterator[tuple[Expectation, Mismatch]]:
        return (
            (each, mismatch)
            for each in self.expectations
            for mismatch in each.mismatches(simulation)
        )


@dataclass(frozen=True, slots=True)
class Suite:
    bundle: Bundle
    cases: list[Case]


def load_suite(path: Path) -> Suite:
    file = read_test_file(path)
    bundle = compile_with_exports(policy_paths(path, file), path.parent)
    cases: dict[str, Case] = {}
    for entry in file.entries("cases"):
        if (name := entry.value["name"]) in cases:
            raise entry.error(f'another case is named "{name}"', ["name"])
        given = build_cluster(file, entry, bundle)
        expectations = [Expectation(each, given, bundle) for each in entry.entries("expect")]
        cases[name] = Case(name, given, expectations)
    return Suite(bundle, list(cases.values()))
