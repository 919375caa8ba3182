"""The keys that the shorthand for nodes, pods and devices have in common."""

import re

from policysched._files import FieldPath, format_path
from policysched._manifests import Body
from policysched._policytest.file import Excerpt
from policysched._quantity import QuantityError, parse_quantity


def names_of(entry: Excerpt) -> list[str]:
    short = entry.value
    suffixes = [f"-{n}" for n in range(int(short["replicas"]))] if "replicas" in short else [""]
    return [short["name"] + suffix for suffix in suffixes]


def taints_of(entry: Excerpt) -> list[Body]:
    parts = (re.split("[=:]", text) for text in entry.value.get("taints", ()))
    return [{"key": key, "value": "".join(value), "effect": kind} for key, *value, kind in parts]


def quantity(entry: Excerpt, path: FieldPath, amount: object) -> str:
    try:
        parse_quantity(str(amount))
    except QuantityError as error:
        raise entry.error(f"{format_path(path)}: {error}", path) from None
    return str(amount)


def quantities(entry: Excerpt, key: str) -> dict[str, str]:
    written = entry.value.get(key, {})
    return {name: quantity(entry, [key, name], amount) for name, amount in written.items()}
