"""The small syntaxes of flags and config fields. Each parser raises `ValueError` in plain words."""

import re

DEFAULT_NAME = "policysched"
DEFAULT_CONFIGMAP = "policysched/policysched-policies"

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
# A name has at most 253 characters, and the scheduler's copy adds "-active" to this one.
_CONFIGMAP = re.compile(rf"(?=[^/]{{1,63}}/.{{1,246}}\Z)({_LABEL})/({_SUBDOMAIN})")
_SPAN = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|min|m|h)"
_SECONDS = {"ms": 0.001, "s": 1.0, "min": 60.0, "m": 60.0, "h": 3600.0}
_ADDRESS = re.compile(
    r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[-\w]{1,63}(?:\.|(?=:)))*)):([0-9]{1,5})", re.ASCII
)


def configmap_place(text: str) -> tuple[str, str]:
    if match := _CONFIGMAP.fullmatch(text):
        return match[1], match[2]
    raise ValueError(f'"{text}" is not NAMESPACE/NAME, as in {DEFAULT_CONFIGMAP}')


def object_name(text: str) -> str:
    if len(text) <= 253 and re.fullmatch(_SUBDOMAIN, text):
        return text
    raise ValueError(f'"{text}" is not a name: use lower-case letters, digits, "-" and "."')


def namespace_name(text: str) -> str:
    if len(text) <= 63 and re.fullmatch(_LABEL, text):
        return text
    raise ValueError(f'"{text}" is not a namespace: use lower-case letters, digits and "-"')


def duration(text: str) -> float:
    if not re.fullmatch(f"0|(?:{_SPAN})+", text):
        raise ValueError(f'"{text}" is not a duration, such as 500ms, 15s or 1h30m')
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))


def positive_duration(text: str) -> float:
    if seconds := duration(text):
        return seconds
    raise ValueError("it must be longer than zero")


def percentage(text: str) -> float:
    if (match := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", text)) and float(match[1]) <= 100:
        return float(match[1]) / 100
    raise ValueError(f'"{text}" is not a percentage from 0% to 100%')


def positive_count(given: str | int) -> int:
    if re.fullmatch("[1-9][0-9]{0,8}", str(given)):
        return int(given)
    raise ValueError(f'"{given}" is not a whole number from 1 to 999999999')


def address(text: str) -> tuple[str, int]:
    if (match := _ADDRESS.fullmatch(text)) and int(match[3]) <= 65535:
        return match[1] or match[2], int(match[3])
    raise ValueError(f'"{text}" is not HOST:PORT, as in 127.0.0.1:10259, [::1]:10259 or :10259')
