"""Counts, amounts and places, written for people."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from policysched._language import Span
    from policysched._model import Result

_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_LONGEST_PATH = 32
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def count(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amounts(by_resource: Mapping[str, int]) -> str:
    """As a queue's declaration lists them."""
    return ", ".join(
        f"{name} {amount(name, units)}" for name, units in by_resource.items() if units
    )


def amount(resource: str, units: float) -> str:
    resource = resource.partition(" in ")[0]  # importing `split_pool` would load the whole model
    if resource == "cpu":
        decimals = 3 if units < 100_000 else 1
        return f"{units / 1000:,.{decimals}f}".rstrip("0").rstrip(".")
    if resource.startswith("gpu"):
        return _decimal(round(units, 2))
    if resource not in ("memory", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return f"{units:,}" if isinstance(units, int) else f"{units:,.1f}".removesuffix(".0")
    power = min(max(int(units).bit_length() - 1, 0) // 10, len(_BINARY_SUFFIXES) - 1)
    return f"{units / 1024**power:.1f}".removesuffix(".0") + _BINARY_SUFFIXES[power]


def _decimal(number: float) -> str:
    return f"{number:,.3f}".rstrip("0").rstrip(".")


def device_names(devices: "Sequence[Result]") -> str:
    """A share has what it takes after its name."""

    def named(result: "Result") -> str:
        taken = ((name.rpartition("/")[2], each) for name, each in (result.consumed or {}).items())
        shown = ", ".join(f"{name} {_capacity(name, each / 1000)}" for name, each in taken)
        return result.device.name + (f" ({shown})" if shown else "")

    return ", ".join(map(named, devices))


def _capacity(name: str, units: float) -> str:
    return amount(name, units) if name == "memory" else _decimal(units)


def span(seconds: float) -> str:
    """In one unit, as a policy would write it."""
    unit, name = next((each for each in _TIME_UNITS if seconds >= 1.5 * each[0]), (1, "s"))
    digits = 1 if seconds < 100 * unit and (unit > 1 or seconds < 10) else 0
    return f"{seconds / unit:,.{digits}f}".removesuffix(".0") + name


def share(part: float, whole: float) -> str:
    """Never rounded up to 100.0% while something is left."""
    if not whole:
        return "-"
    return f"{min(part / whole, 0.999) if part < whole else part / whole:.1%}"


def source_line(span: "Span | None") -> str:
    """A long path is cut to the file's name, which is unique in a bundle."""
    if span is None:
        return ""
    file = span.file if len(span.file) <= _LONGEST_PATH else PurePath(span.file).name
    return f"{file}:{span.line}"
