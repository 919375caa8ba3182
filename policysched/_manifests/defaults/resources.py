"""The requests and limits that the API server fills in for a pod."""

from typing import Any

from policysched._quantity import thousandths

HUGE_PAGES = "hugepages-"


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` may name it."""
    return resource in ("cpu", "memory") or resource.startswith(HUGE_PAGES)


def containers_of(spec: dict[str, Any]) -> list[dict[str, Any]]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def default_resources(spec: dict[str, Any]) -> None:
    for container in containers_of(spec):
        resources = container.get("resources", {})
        if limits := resources.get("limits"):
            resources["requests"] = limits | resources.get("requests", {})
    own = spec.get("resources", {})
    if own.get("requests") or own.get("limits"):
        for resource, total in containers_total(spec, "limits").items():
            if resource.startswith(HUGE_PAGES) and resource not in own.get("requests", {}):
                own.setdefault("limits", {}).setdefault(resource, f"{total}m")
    if limits := own.get("limits"):
        requests = own.setdefault("requests", {})
        for resource, total in containers_total(spec, "requests").items():
            if resource in ("cpu", "memory"):
                requests.setdefault(resource, f"{total}m")
        for resource in filter(is_pod_level, limits):
            requests.setdefault(resource, limits[resource])


def containers_total(spec: dict[str, Any], side: str) -> dict[str, int]:
    """The most `requests` or `limits` that the containers have at any moment, in thousandths."""

    def written(container: dict[str, Any]) -> dict[str, str]:
        return dict(container.get("resources", {}).get(side, {}))

    def total(resource: str) -> int:
        running = peak = 0
        for container in spec.get("initContainers", ()):
            amount = thousandths(written(container).get(resource, 0))
            peak = max(peak, running + amount)
            if container.get("restartPolicy") == "Always":
                running += amount
        for container in spec.get("containers", ()):
            running += thousandths(written(container).get(resource, 0))
        return max(running, peak)

    return {name: total(name) for each in containers_of(spec) for name in written(each)}
