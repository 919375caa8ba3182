"""A queue in our terms, and its text."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from policysched._importer.settings import Setting
from policysched._language import RESOURCES, Type, resource_type

Amounts = dict[str, Fraction]  # by resource, or by `RESOURCE in POOL`

GPU = "gpu"
VENDORS = ("nvidia.com/gpu", "amd.com/gpu")
_MOST_LEVELS = 16
_SHORT_NAMES = {resource: name for name, resource in RESOURCES.items()}
_BYTE_UNITS = sorted(
    [(1024**power, f"{unit}i") for power, unit in enumerate("KMGTPE", 1)]
    + [(1000**power, unit) for power, unit in enumerate("kMGTPE", 1)],
    reverse=True,
)


@dataclass(slots=True)
class Declaration:
    name: str
    origin: Setting  # the whole object
    guarantee: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    keep: Amounts = field(default_factory=dict)
    parent: str | None = None
    priority: int = 0
    weight: Fraction = Fraction(1)

    def text(self) -> str:
        settings = [f"parent {written(self.parent)}"] if self.parent else []
        amounts = {"guarantee": self.guarantee, "keep": self.keep, "limit": self.limit}
        settings += [
            f"{keyword} {', '.join(_amount(*each) for each in named.items())}"
            for keyword, named in amounts.items()
            if named
        ]
        if self.priority:
            settings.append(f"priority {self.priority}")
        if self.weight != 1:
            settings.append(f"weight {decimal(self.weight)}")
        return "\n".join([f"queue {written(self.name)} {{", *settings, "}"])


def written(name: str) -> str:
    """A queue's or a pool's name, in quotes where it needs them."""
    is_plain = re.fullmatch(r"[A-Za-z]\w*(-\w+)*", name) and name != "by"
    return name if is_plain else json.dumps(name)


def children_of(queues: Collection[Declaration]) -> dict[str | None, list[Declaration]]:
    children = defaultdict(list)
    for queue in queues:
        children[queue.parent].append(queue)
    return children


def tree_text(queues: Collection[Declaration]) -> Iterator[str]:
    """Each queue is followed by those beneath it."""
    children = children_of(queues)
    waiting = children[None][::-1]
    while waiting:
        yield (queue := waiting.pop()).text()
        waiting += children[queue.name][::-1]


def leaves(queues: Collection[Declaration]) -> list[str]:
    parents = {queue.parent for queue in queues}
    return [queue.name for queue in queues if queue.name not in parents]


def ancestors(name: str, parents: Mapping[str, Setting]) -> list[str]:
    """Nearest first. `parents` has the field in which each object names its parent."""
    chain = [name]
    while chain[-1] in parents and (parent := parents[chain[-1]].name("")):
        if parent in chain:
            raise parents[chain[-1]].error(f"makes a cycle: {', '.join([*chain, parent])}")
        if len(chain) > _MOST_LEVELS:
            raise parents[name].error(f"makes a tree of more than {_MOST_LEVELS} levels")
        chain.append(parent)
    return chain[1:]


def requests(resource: str) -> str:
    name = _SHORT_NAMES.get(resource)
    return f"pod.requests.{name}" if name else f"pod.requests[{json.dumps(resource)}]"


def decimal(number: Fraction) -> str:
    return f"{Decimal(math.floor(number * 1000)).scaleb(-3).normalize():f}"


def _amount(counted: str, amount: Fraction) -> str:
    resource, _, pool = counted.partition(" in ")
    name = _SHORT_NAMES.get(resource, json.dumps(resource))
    return f"{name} {_literal(resource, amount)}" + (f" in {written(pool)}" if pool else "")


def _literal(resource: str, amount: Fraction) -> str:
    if resource == "cpu":
        return decimal(amount)
    whole = math.floor(amount)  # pods ask for whole units, so no more than this ever fitted
    if resource_type(resource) is not Type.BYTES or not whole:
        return str(whole)
    exact = (f"{whole // size}{unit}" for size, unit in _BYTE_UNITS if whole % size == 0)
    return next(exact, f"{decimal(Fraction(whole, 1000))}k")
