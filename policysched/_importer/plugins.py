"""Which score plugins a profile runs, and at what weights, as kube-scheduler works it out."""

from difflib import get_close_matches

from policysched._importer.settings import Setting

FIT = "NodeResourcesFit"
BUILT_IN = {
    "TaintToleration": "kube.scores.taints",
    "NodeAffinity": "kube.scores.affinity",
    "PodTopologySpread": "kube.scores.spread",
    "InterPodAffinity": "kube.scores.podAffinity",
    "NodeResourcesBalancedAllocation": "kube.scores.balanced",
    "ImageLocality": "kube.scores.images",
}
# In v1beta1, each scoring strategy was a plugin.
STRATEGY_PLUGINS = {
    "NodeResourcesLeastAllocated": "LeastAllocated",
    "NodeResourcesMostAllocated": "MostAllocated",
    "RequestedToCapacityRatio": "RequestedToCapacityRatio",
}
_EARLY = dict.fromkeys(BUILT_IN, 1) | {"PodTopologySpread": 2}
_CURRENT = _EARLY | {"TaintToleration": 3, "NodeAffinity": 2, "InterPodAffinity": 2, FIT: 1}
DEFAULT_WEIGHTS = {
    "v1": _CURRENT,
    "v1beta3": _CURRENT,
    "v1beta2": _EARLY | {FIT: 1},
    "v1beta1": _EARLY | {"NodeResourcesLeastAllocated": 1, "NodePreferAvoidPods": 10000},
}

_SCORES = {FIT, *BUILT_IN, *STRATEGY_PLUGINS}
_ONLY_SCORE = {"NodeResourcesBalancedAllocation", "ImageLocality", *STRATEGY_PLUGINS}
_ALWAYS_ON = (_SCORES - _ONLY_SCORE) | {
    *("SchedulingGates", "PrioritySort", "NodeUnschedulable", "NodeName", "NodePorts"),
    *("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"),
    *("DynamicResources", "NodeDeclaredFeatures", "DefaultPreemption", "DefaultBinder"),
}
_OTHER_POINTS = (
    *("preEnqueue", "queueSort", "preFilter", "filter", "postFilter"),
    *("reserve", "permit", "preBind", "bind", "postBind"),
)
_LARGEST_WEIGHT = 2**31 - 1


class _PluginSet:
    def __init__(self, setting: Setting) -> None:
        self.enabled = by_name(setting["enabled"], "name")
        self.disabled = by_name(setting["disabled"], "name")
        self.weights = {name: _weight(entry) for name, entry in self.enabled.items()}
        for entry in self.disabled.values():
            _weight(entry)  # kube-scheduler writes a 0 here when it prints its configuration

    def applied_to(self, weights: dict[str, int]) -> dict[str, int]:
        kept = {name: weight for name, weight in weights.items() if name not in self.disabled}
        return ({} if "*" in self.disabled else kept) | self.weights


def by_name(setting: Setting, key: str, default: str | None = None) -> dict[str, Setting]:
    entries: dict[str, Setting] = {}
    for entry in setting.items():
        name = entry[key].text(default)
        if entries.setdefault(name, entry) is not entry:
            raise entry.error(f'repeats the {key} "{name}"')
    return entries


def score_weights(plugins: Setting, version: str) -> dict[str, int]:
    """The score plugins that policies can express. The others are reported."""
    multi, score = _PluginSet(plugins["multiPoint"]), _PluginSet(plugins["score"])
    weights = score.applied_to(multi.applied_to(DEFAULT_WEIGHTS[version]))
    if "NodePreferAvoidPods" in weights.keys() - score.enabled.keys():
        plugins.warn("NodePreferAvoidPods, on by default, is left out; taint those nodes")
    weights = {name: weight for name, weight in weights.items() if name in _SCORES}

    others = [_PluginSet(plugins[point]) for point in _OTHER_POINTS]
    pre_score = _PluginSet(plugins["preScore"])
    for each in (multi, score, pre_score, *others):
        known = _SCORES if each is score else _SCORES | _ALWAYS_ON
        for name in each.enabled.keys() - known:
            each.enabled[name].warn(f"policies have no plugin {name}{_guess(name)}")
        for name in each.disabled.keys() - _SCORES - _ALWAYS_ON - {"*", "NodePreferAvoidPods"}:
            each.disabled[name].warn(f"there is no plugin {name} to disable{_guess(name)}")
    for each in others:
        _report_still_on(each, _ALWAYS_ON)
    _report_still_on(multi, _ALWAYS_ON.difference(*(each.enabled for each in others)))
    _report_still_on(pre_score, set(weights))
    return weights


def _report_still_on(plugins: _PluginSet, running: set[str]) -> None:
    running = running - plugins.enabled.keys()
    for name, entry in plugins.disabled.items():
        if name == "*" and running:
            entry.warn("Kubernetes' own plugins stay on here; only scores can be disabled")
        elif name in running:
            entry.warn(f"{name} stays on here; only scores can be disabled")


def _weight(entry: Setting) -> int:
    return entry["weight"].integer(_LARGEST_WEIGHT, default=0) or 1


def _guess(name: str) -> str:
    close = get_close_matches(name, sorted(_SCORES | _ALWAYS_ON), n=1, cutoff=0.85)
    if close == [name]:
        return " that scores"
    return f"; did you mean {close[0]}?" if close else ""
