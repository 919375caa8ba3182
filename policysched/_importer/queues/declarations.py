"""A queue in our terms, and its text."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

from policysched._importer.settings import Setting
from policysched._language import RESOURCES, Type, resource_type

Amounts = dict[str, Fraction]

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
    weight: Fraction = Fraction(1)
    members: str | None = None  # a condition, for pods that do not name the queue themselves
    rules: list[str] = field(default_factory=list)

    def text(self) -> str:
        settings = [
            f"{keyword} {', '.join(_amount(*each) for each in amounts.items())}"
            for keyword, amounts in (("guarantee", self.guarantee), ("limit", self.limit))
            if amounts
        ]
        if self.weight != 1:
            settings.append(f"weight {_decimal(self.weight)}")
        is_plain = re.fullmatch(r"[A-Za-z]\w*(-\w+)*", self.name) and self.name != "by"
        name = self.name if is_plain else json.dumps(self.name)
        return "\n".join([f"queue {name} {{", *settings, "}"])


def name_of(root: Setting) -> str:
    return root["metadata"]["name"].text()


def namespace_of(root: Setting) -> str:
    return root["metadata"]["namespace"].text("") or "default"


def read_amounts(resources: Setting) -> Amounts:
    return {name: amount.quantity() for name, amount in resources.entries().items()}


def extended_resources(amounts: Iterable[Amounts]) -> Amounts:
    """Each resource such as a GPU that any of them names, at 0."""
    return {name: Fraction(0) for each in amounts for name in each if "/" in name}


def deny_unnamed_guarantees(queues: Collection[Declaration]) -> None:
    """Apart from GPUs, we do not count what a guarantee leaves out, so it has to say 0."""
    zeros = extended_resources(queue.guarantee for queue in queues)
    for queue in queues:
        if queue.guarantee:
            queue.guarantee |= {name: zeros[name] for name in zeros if name not in queue.guarantee}


def keep_within_limit(queue: Declaration, guarantee: Setting) -> None:
    for name, most in queue.limit.items():
        if queue.guarantee.get(name, 0) > most:
            queue.guarantee[name] = most
            guarantee.warn(f"the guarantee of {name} is lowered to the queue's limit")


def ancestors(name: str, parents: Mapping[str, Setting]) -> list[str]:
    """Nearest first. `parents` has the field in which each object names its parent."""
    chain = [name]
    while chain[-1] in parents and (parent := parents[chain[-1]].text("")):
        if parent in chain:
            raise parents[chain[-1]].error(f"makes a cycle: {', '.join([*chain, parent])}")
        chain.append(parent)
    return chain[1:]


def requests(resource: str) -> str:
    name = _SHORT_NAMES.get(resource)
    return f"pod.requests.{name}" if name else f"pod.requests[{json.dumps(resource)}]"


def one_of(subject: str, values: list[str], *, negated: bool = False) -> str:
    if len(values) == 1:
        return f"{subject} {'!=' if negated else '=='} {json.dumps(values[0])}"
    return f"{subject} {'not in' if negated else 'in'} {json.dumps(values)}"


def _amount(resource: str, amount: Fraction) -> str:
    name = _SHORT_NAMES.get(resource, json.dumps(resource))
    if resource == "cpu":
        return f"{name} {_decimal(amount)}"
    whole = math.floor(amount)  # pods ask for whole units, so no more than this ever fitted
    if resource_type(resource) is not Type.BYTES or not whole:
        return f"{name} {whole}"
    exact = (f"{whole // size}{unit}" for size, unit in _BYTE_UNITS if whole % size == 0)
    return f"{name} {next(exact, f'{_decimal(Fraction(whole, 1000))}k')}"


def _decimal(number: Fraction) -> str:
    return f"{Decimal(math.floor(number * 1000)).scaleb(-3).normalize():f}"
