"""What LimitRanges and RuntimeClasses add to a new pod, once it has its own defaults."""

from collections import defaultdict
from collections.abc import Iterable

from policysched._manifests.defaults.resources import containers_of
from policysched._manifests.manifest import Body, Manifest, Warnings


class Admission:
    def __init__(self, manifests: Iterable[Manifest], warnings: Warnings) -> None:
        self._warnings = warnings
        self._runtimes: dict[str, Body] = {}
        self._resources: defaultdict[str, list[Body]] = defaultdict(list)  # by namespace
        for each in manifests:
            if each.kind == "RuntimeClass":
                self._runtimes[each.name] = each.body
            elif each.kind == "LimitRange":
                self._resources[each.namespace].append(_default_resources(each, warnings))

    def apply(self, pod: Manifest) -> None:
        if pod.stored:
            return
        for defaults in self._resources.get(pod.namespace, ()):
            for container in containers_of(pod.spec):
                resources = container.setdefault("resources", {})
                for side, amounts in defaults.items():
                    resources[side] = amounts | resources.get(side, {})
        if runtime := self._runtimes.get(pod.spec.get("runtimeClassName", "")):
            self._apply_runtime(pod, runtime)

    def _apply_runtime(self, pod: Manifest, runtime: Body) -> None:
        spec, scheduling = pod.spec, runtime.get("scheduling", {})
        if overhead := runtime.get("overhead", {}).get("podFixed"):
            spec["overhead"] = overhead
        for key, value in scheduling.get("nodeSelector", {}).items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                problem = f'its nodeSelector and its RuntimeClass\'s differ on "{key}"'
                self._warnings.add(pod.place(), f"{problem}, so the API server would refuse it")
        own = spec.setdefault("tolerations", [])
        own += [each for each in scheduling.get("tolerations", ()) if each not in own]


def _default_resources(limit_range: Manifest, warnings: Warnings) -> Body:
    limits: Body = {}
    requests: Body = {}
    for item in limit_range.spec.get("limits", ()):
        if item.keys() & {"min", "max", "maxLimitRequestRatio"}:
            warnings.add(limit_range.place(), "its defaults apply, but its bounds are not enforced")
        if item.get("type") == "Container":
            default = item.get("max", {}) | item.get("default", {})
            limits |= default
            requests |= item.get("min", {}) | default | item.get("defaultRequest", {})
    return {"limits": limits, "requests": requests}
