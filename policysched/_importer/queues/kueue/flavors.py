"""ResourceFlavors as pools, and the rules that keep a queue's pods on its flavors.

A node is in one pool, and a pod may have a flavor from each of several resource groups. So only one
group of a queue can be counted by flavor, and GPUs come first.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from policysched._importer.output import as_name
from policysched._importer.queues.declarations import GPU, VENDORS, requests, written
from policysched._importer.queues.kueue.cohorts import Member
from policysched._importer.queues.kueue.quotas import FlavorResource, Group
from policysched._importer.queues.rules import any_of, one_of
from policysched._importer.settings import Setting

_Labels = tuple[tuple[str, str], ...]


class _Flavor(NamedTuple):
    origin: Setting
    labels: _Labels = ()
    taints: tuple[str, ...] = ()  # the keys that a pod must tolerate


class Flavors:
    def __init__(
        self, objects: dict[str, Setting], members: list[Member], names: Mapping[str, str | None]
    ) -> None:
        """`names` has our name for each resource, or None if no queue is to count it."""
        self._names = names
        self._flavors = {name: _read(root["spec"]) for name, root in objects.items()}
        users: dict[str, list[Group]] = defaultdict(list)
        for group in (group for member in members for group in member.groups):
            self._assume_missing(group)
            for resource in self._resources(group):
                users[resource].append(group)
        self._pooled: set[str] = set()
        self._pools: dict[_Labels, str] = {}
        for resource in sorted(users, key=lambda each: each not in (GPU, *VENDORS)):
            self._choose(resource, users[resource], members)
        self._warn_of_overlap()

    def counted(self, key: FlavorResource) -> str | None:
        flavor, resource = key[0], self._names[key[1]]
        return f"{resource} in {self._pool(flavor)}" if resource in self._pooled else resource

    def pools(self) -> Iterator[str]:
        for labels in self._in_order():
            yield f"pool {written(self._pools[labels])} when {_has(labels) or 'true'}"

    def rules(self, group: Group, fungibility: Setting) -> tuple[str, tuple[str, ...]]:
        """Which pods the group is for, and its rules."""
        is_pooled = not self._pooled.isdisjoint(resources := self._resources(group))
        tests = {
            name: one_of("node.pool", [self._pool(name)])
            if is_pooled
            else _has(self._flavors[name].labels)
            for name in group.flavors
        }
        choices = dict.fromkeys(
            " and ".join(filter(None, [test, *map(_tolerates, self._flavors[name].taints)]))
            for name, test in tests.items()
        )
        rules = []
        if resources and all(choices):
            either = " or ".join(
                f"({e})" if " and " in e and len(choices) > 1 else e for e in choices
            )
            reason = json.dumps(f"not of the flavor {' or '.join(group.flavors)}")
            rules.append(f"filter flavor: {either} reason {reason}")
        if resources and len(set(tests.values())) > 1:
            rules += _in_turn(tests, fungibility)
        return any_of([f"{requests(each)} > 0" for each in resources]), tuple(rules)

    def _resources(self, group: Group) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self._names.get, group.resources))))

    def _pool(self, flavor: str) -> str:
        return self._pools[self._flavors[flavor].labels]

    def _assume_missing(self, group: Group) -> None:
        for each in group.origin["flavors"].items():
            if (name := each["name"].name()) not in self._flavors:
                self._flavors[name] = _Flavor(each["name"])
                each["name"].warn(
                    f"the ResourceFlavor {name} is not in the input, "
                    "so pods are not kept to its nodes"
                )

    def _choose(self, resource: str, groups: list[Group], members: list[Member]) -> None:
        flavors = {name: self._flavors[name].labels for each in groups for name in each.flavors}
        pooled, kinds = {*self._pooled, resource}, len(set(flavors.values()))
        is_alone = all(
            sum(not pooled.isdisjoint(self._resources(each)) for each in member.groups) < 2
            for member in members
        )
        if kinds > 1 and is_alone:
            self._pooled = pooled
            for name, labels in flavors.items():
                self._pools.setdefault(labels, name)
        elif kinds > 1:
            groups[0].origin.warn(
                f"a queue has flavors in another resource group too, so the quotas of {resource} "
                f"in {', '.join(flavors)} are added up"
            )
        firsts: dict[_Labels, str] = {}
        for name, labels in flavors.items():
            if (first := firsts.setdefault(labels, name)) != name:
                self._flavors[name].origin.warn(
                    f"it has the node labels of {first}, so their quotas are added up"
                )

    def _in_order(self) -> list[_Labels]:
        """One that takes every node of another comes after it."""
        return sorted(self._pools, key=lambda own: sum(set(own) < set(e) for e in self._pools))

    def _warn_of_overlap(self) -> None:
        for first, second in combinations(self._in_order(), 2):
            if all(dict(first).get(key, value) == value for key, value in second):
                self._flavors[self._pools[second]].origin.warn(
                    "a node that also has the labels of another flavor counts only as that one"
                )


def _read(spec: Setting) -> _Flavor:
    labels = tuple(sorted((key, e.text()) for key, e in spec["nodeLabels"].entries().items()))
    added = {each["key"].text("") for each in spec["tolerations"].items()}
    taints = tuple(
        each["key"].text()
        for each in spec["nodeTaints"].items()
        if each["effect"].text("") != "PreferNoSchedule" and not added & {each["key"].text(), ""}
    )
    spec["tolerations"].drop("nothing adds these to a pod, so write them in its template")
    spec["nodeTaints"].ignore()
    return _Flavor(spec, labels, taints)


def _has(labels: _Labels) -> str:
    return " and ".join(one_of(f"node.labels[{json.dumps(k)}]", [value]) for k, value in labels)


def _tolerates(key: str) -> str:
    return f"pod.tolerates({json.dumps(key)})"


def _in_turn(tests: dict[str, str], fungibility: Setting) -> Iterator[str]:
    """Among pools, `prefer` outranks a guarantee, and a guarantee outranks `score`."""
    borrowing = fungibility["whenCanBorrow"]
    borrows = borrowing.choice(("MayStopSearch", "Borrow", "TryNextFlavor"), "Borrow")
    preempts = fungibility["whenCanPreempt"]
    for setting, usual in (
        (preempts, "TryNextFlavor"),
        (
            fungibility["preference"],
            "BorrowingOverPreemption",
        ),
    ):
        if setting.text(usual) != usual:
            setting.warn("free room in any flavor comes before evicting")
    for place, (name, test) in enumerate(list(tests.items())[:-1], 1):
        label, rank = f"{as_name(f'flavor-{place}-{name}')}:", len(tests) - place
        if test and borrows == "TryNextFlavor":
            yield f"score {label} {test} raw weight {1000 * rank}"
        elif test:
            yield f"prefer {label} {test}"
