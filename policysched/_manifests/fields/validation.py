"""What the API server refuses in a pod's or a node's resources, and in a toleration's bound."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from policysched._manifests.defaults.resources import (
    HUGE_PAGES,
    containers_total,
    default_resources,
    is_pod_level,
)
from policysched._model import taint_number
from policysched._quantity import QuantityError, thousandths, to_units

Path = tuple[str | int, ...]

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_QUALIFIED_NAME = re.compile(
    rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?"
    r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
)


class Refusal(NamedTuple):
    path: Path
    cause: str
    # The pod's needs are clear all the same, so a policy test may be this brief.
    only_form: bool = False
    # No cluster could give this amount, so any result would mislead. The others earn a warning.
    is_fatal: bool = False


def refusals(
    kind: str, body: dict[str, Any], templates: dict[Path, dict[str, Any]]
) -> Iterator[Refusal]:
    spec = body.get("spec", {})
    if kind == "Node":
        for field in ("capacity", "allocatable"):
            for name, amount in body.get("status", {}).get(field, {}).items():
                yield from _fractions(name, amount, ("status", field, name))
    elif kind == "Pod":
        yield from _pod(spec, ("spec",))
    for path, template in templates.items():
        yield from _pod(template.get("spec", {}), (*path, "spec"))


def _pod(spec: dict[str, Any], path: Path) -> Iterator[Refusal]:
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field, ())):
            at = (*path, field, index, "resources")
            yield from _requirements(container.get("resources", {}), at)
    for name, amount in spec.get("overhead", {}).items():
        yield from _amount(name, amount, (*path, "overhead", name))
    if spec.get("resources"):
        defaulted = deepcopy(spec)
        default_resources(defaulted)
        yield from _pod_level(defaulted, path)
    for index, toleration in enumerate(spec.get("tolerations", ())):
        operator = toleration.get("operator")
        if operator in ("Gt", "Lt") and taint_number(toleration.get("value", "")) is None:
            cause = f"must be a whole number for {operator}, with no + or leading zero"
            yield Refusal((*path, "tolerations", index, "value"), cause, is_fatal=True)


def _requirements(resources: dict[str, Any], path: Path) -> Iterator[Refusal]:
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name, amount in amounts.items():
            yield from _amount(name, amount, (*path, side, name))
    for name, request in requests.items():
        at, limit = (*path, "requests", name), limits.get(name)
        must_equal = _is_extended(name) or name.startswith(HUGE_PAGES)
        if limit is None:
            if must_equal:
                cause = "needs an equal limit, since this resource cannot be overcommitted"
                yield Refusal(at, cause, only_form=True)
        elif thousandths(request) > thousandths(limit):
            yield Refusal(at, f"is {request}, which is over its limit of {limit}")
        elif must_equal and thousandths(request) != thousandths(limit):
            cause = f"is {request}, but must equal its limit of {limit}"
            yield Refusal(at, f"{cause}, since this resource cannot be overcommitted")
    names = {*requests, *limits}
    if any(name.startswith(HUGE_PAGES) for name in names) and names.isdisjoint(("cpu", "memory")):
        yield Refusal(path, "has huge pages, so it must have cpu or memory too", only_form=True)


def _pod_level(spec: dict[str, Any], path: Path) -> Iterator[Refusal]:
    own, at = spec["resources"], (*path, "resources")
    if "claims" in own:
        yield Refusal((*at, "claims"), "can be set only on a container")
    for side in ("limits", "requests"):
        totals = containers_total(spec, side)
        for name, amount in own.get(side, {}).items():
            must_cover = side == "requests" or name.startswith(HUGE_PAGES)
            if not is_pod_level(name):
                cause = "can be set only on a container; a pod takes cpu, memory and huge pages"
                yield Refusal((*at, side, name), cause)
            elif must_cover and thousandths(amount) < totals.get(name, 0):
                cause = f"is {amount}, which is less than its containers' {side} add up to"
                yield Refusal((*at, side, name), cause)
    for index, container in enumerate(spec.get("containers", ())):
        for name, limit in container.get("resources", {}).get("limits", {}).items():
            if thousandths(limit) > thousandths(most := own.get("limits", {}).get(name, limit)):
                cause = f"is {limit}, which is over the pod's limit of {most}"
                yield Refusal((*path, "containers", index, "resources", "limits", name), cause)
    yield from _requirements(own, at)


def _amount(name: str, amount: str, path: Path) -> Iterator[Refusal]:
    is_standard = is_pod_level(name) or name == "ephemeral-storage"
    is_prefixed = "/" in name and not name.startswith("requests.")
    if not (_QUALIFIED_NAME.fullmatch(name) and (is_standard or is_prefixed)):
        known = "cpu, memory, ephemeral-storage, hugepages-SIZE or a name such as nvidia.com/gpu"
        yield Refusal(path, f"is not a resource: use {known}", only_form=True)
    yield from _fractions(name, amount, path)
    if name.startswith(HUGE_PAGES) and not _is_whole_pages(name, amount):
        size = name.removeprefix(HUGE_PAGES)
        yield Refusal(
            path, f"is {amount}, but must be a whole number of pages of size {size}", is_fatal=True
        )


def _fractions(name: str, amount: str, path: Path) -> Iterator[Refusal]:
    if (name == "pods" or _is_extended(name)) and thousandths(amount) % 1000:
        yield Refusal(path, f"is {amount}, but must be a whole number", is_fatal=True)


def _is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def _is_whole_pages(name: str, amount: str) -> bool:
    try:
        size, fraction = divmod(thousandths(name.removeprefix(HUGE_PAGES)), 1000)
    except QuantityError:
        return False
    return size > 0 and not fraction and to_units(name, thousandths(amount)) % size == 0
