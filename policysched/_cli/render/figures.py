"""Counts and amounts, written for people."""

_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(resource: str, units: int) -> str:
    if resource == "cpu":
        decimals = 3 if units < 100_000 else 1
        return f"{units / 1000:,.{decimals}f}".rstrip("0").rstrip(".")
    if resource not in ("memory", "ephemeral-storage") and not resource.startswith("hugepages-"):
        return f"{units:,}"
    power = min(max(units.bit_length() - 1, 0) // 10, len(_BINARY_SUFFIXES) - 1)
    return f"{units / 1024**power:.1f}".removesuffix(".0") + _BINARY_SUFFIXES[power]


def share(part: int, whole: int) -> str:
    """Never rounded up to 100.0% while something is left."""
    if not whole:
        return "-"
    return f"{min(part / whole, 0.999) if part < whole else part / whole:.1%}"
