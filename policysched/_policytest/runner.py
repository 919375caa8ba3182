"""Runs a test file's cases, each on an engine of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from policysched._compiler import Bundle, compile_bundle
from policysched._files import read_policies
from policysched._policytest.cluster import Scene, build_scene
from policysched._policytest.expectations import Expectation, Miss
from policysched._policytest.failures import why
from policysched._policytest.file import policy_paths, read_test_file
from policysched._simulator import Simulation, simulate, start_engine, unbound_pods


@dataclass(frozen=True, slots=True)
class Failure:
    place: str
    expected: str
    got: str
    why: str


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    scene: Scene
    expectations: list[Expectation]

    def passes(self, bundle: Bundle) -> bool:
        return not any(self._misses(self._simulate(bundle)))

    def failures(self, bundle: Bundle) -> list[Failure]:
        simulation = self._simulate(bundle)
        return [
            Failure(
                expectation.entry.place([miss.key]),
                miss.expected,
                miss.got,
                why(miss, bundle, self.scene, simulation),
            )
            for expectation, miss in self._misses(simulation)
        ]

    def _simulate(self, bundle: Bundle) -> Simulation:
        engine = start_engine(bundle, self.scene.objects, self.scene.now.timestamp())
        return simulate(engine, unbound_pods(self.scene.objects))

    def _misses(self, simulation: Simulation) -> Iterator[tuple[Expectation, Miss]]:
        return ((each, miss) for each in self.expectations for miss in each.misses(simulation))


@dataclass(frozen=True, slots=True)
class Suite:
    bundle: Bundle
    cases: list[Case]


def load_suite(path: Path) -> Suite:
    file = read_test_file(path)
    bundle = compile_bundle(read_policies(policy_paths(path, file)))
    filters = [rule.name for policy in reversed(bundle.policies) for rule in policy.filters]
    cases: dict[str, Case] = {}
    for entry in file.entries("cases"):
        if (name := entry.value["name"]) in cases:
            raise entry.error(f'another case is named "{name}"', ["name"])
        scene = build_scene(file, entry)
        expectations = [Expectation(each, scene, filters) for each in entry.entries("expect")]
        cases[name] = Case(name, scene, expectations)
    return Suite(bundle, list(cases.values()))
