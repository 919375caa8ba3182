"""Amounts in words, written as a policy would write them."""

from functools import lru_cache

from policysched._language import Type, resource_type
from policysched._model import split_pool

_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DURATIONS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def show_amount(amount: float, of: Type, decimals: int = 3) -> str:
    """In cores, bytes or seconds, written as a policy would write it."""
    suffix, size = "", 1
    if of is Type.BYTES:
        power = min(max(int(abs(amount)).bit_length() - 1, 0) // 10, len(_BINARY_SUFFIXES) - 1)
        suffix, size = _BINARY_SUFFIXES[power], 1024**power
    elif of is Type.DURATION:
        suffix, size = next((each for each in _DURATIONS if abs(amount) >= each[1]), ("s", 1))
    digits = f"{round(amount / size, decimals) + 0.0:.{decimals}f}"
    return digits.rstrip("0").rstrip(".") + suffix


def show_apart(left: float, right: float, of: Type) -> tuple[str, str]:
    """With as many decimals as it takes for two different amounts to look different."""
    for decimals in range(3 if of is Type.NUMBER else 2, 16):
        shown = show_amount(left, of, decimals), show_amount(right, of, decimals)
        if left == right or shown[0] != shown[1]:
            break
    return shown


@lru_cache(maxsize=1024)
def show_resource(amount: float, resource: str) -> str:
    """From the model's units, such as millicores."""
    resource, _ = split_pool(resource)
    return show_amount(amount / 1000 if resource == "cpu" else amount, resource_type(resource))


def show_capacity(thousandths: float, name: str) -> str:
    return show_amount(thousandths / 1000, resource_type(name.rpartition("/")[2]))
