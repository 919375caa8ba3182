"""A KubeSchedulerConfiguration as policy text: one policy for each profile.

A profile's ranking is one `prefer` over its whole weighted sum. A `score` would have
`kube.preferences` added to it, at weights that the profile may have changed.
"""

import json
from collections.abc import Iterator, Sequence

from policysched._files import Document, Source, read_objects
from policysched._importer.affinity import preferred_affinity, required_affinity
from policysched._importer.output import Output
from policysched._importer.plugins import (
    BUILT_IN,
    DEFAULT_WEIGHTS,
    FIT,
    STRATEGY_PLUGINS,
    by_name,
    score_weights,
)
from policysched._importer.resources import (
    DEFAULT_RESOURCES,
    STRATEGIES,
    Lets,
    read_resources,
    resource_score,
    weighted,
)
from policysched._importer.settings import Setting

KIND = "KubeSchedulerConfiguration"
_GROUP = "kubescheduler.config.k8s.io/"
_DEFAULT_PROFILE = "default-scheduler"
_SAMPLING = "every feasible node is scored"
_BACKOFF = "policysched decides for itself when to retry a pod"
_DROPPED = {
    "extenders": "no extender is called, so what they filter, score or bind needs a rule",
    "percentageOfNodesToScore": _SAMPLING,
    "podInitialBackoffSeconds": _BACKOFF,
    "podMaxBackoffSeconds": _BACKOFF,
    "leaderElection": "this is no policy; see `policysched run --leader-elect`",
    "clientConnection": "this is no policy; see `policysched run --kubeconfig`",
    "healthzBindAddress": "this is no policy; see `policysched run --listen`",
    "metricsBindAddress": "this is no policy; see `policysched run --listen`",
}
_DEFAULT_ARGUMENTS: dict[str, dict[str, object]] = {
    "PodTopologySpread": {"defaultingType": "System"},
    "InterPodAffinity": {"hardPodAffinityWeight": 1, "ignorePreferredTermsOfExistingPods": False},
}
_KUBE_SCORE = {
    (BUILT_IN | {FIT: "kube.scores.leastAllocated"})[plugin]: weight
    for plugin, weight in DEFAULT_WEIGHTS["v1"].items()
}


def add_profiles(documents: Sequence[Document], output: Output) -> None:
    if (document := _find(documents)) is None:
        return
    root = Setting(document, document.value)
    root["kind"].text()
    version = root["apiVersion"].choice([_GROUP + each for each in DEFAULT_WEIGHTS])
    version = version.removeprefix(_GROUP)
    profiles = by_name(root["profiles"], "schedulerName", _DEFAULT_PROFILE)
    profiles = profiles or {_DEFAULT_PROFILE: Setting(document, None)}
    for scheduler, profile in profiles.items():
        when = f"pod.schedulerName == {json.dumps(scheduler)}"
        output.add_policy(scheduler, when, list(_rules(profile, version)), "profile")
    for key, reason in _DROPPED.items():
        root[key].drop(reason)
    output.losses += root.losses()
    flags = " ".join(f"--scheduler-name {scheduler}" for scheduler in profiles)
    output.remarks += [
        f"Imported from a {KIND} ({version}). In that scheduler's place:",
        f"policysched run {flags}",
    ]


def _find(documents: Sequence[Document]) -> Document | None:
    found = []
    for document in documents:
        if document.value["kind"] == KIND:
            found.append(document)
        elif document.value["kind"] == "ConfigMap":
            data = document.value.get("data")
            for key, text in data.items() if isinstance(data, dict) else ():
                if isinstance(text, str) and KIND in text and _GROUP in text:
                    inner = read_objects(Source(f"{document.source.name}/{key}", text), ["values"])
                    found += [each for each in inner if each.value["kind"] == KIND]
    if len(found) > 1:
        raise found[1].error(f"import one {KIND} at a time; there is one at {found[0].place()}")
    return found[0] if found else None


def _rules(profile: Setting, version: str) -> Iterator[str]:
    profile["percentageOfNodesToScore"].drop(_SAMPLING)
    weights = score_weights(profile["plugins"], version)
    arguments = _arguments(profile, weights)
    lets, terms = Lets(), dict[str, int]()
    for plugin, weight in weights.items():
        for score in filter(None, _scores(plugin, arguments[plugin], lets)):
            terms[score] = terms.get(score, 0) + weight

    added = arguments["NodeAffinity"]["addedAffinity"]
    if required := added["requiredDuringSchedulingIgnoredDuringExecution"]:
        yield f"filter added-affinity: {required_affinity(required)}\n"
    yield from (f"let {name} = {value}" for name, value in lets.values.items())
    if terms == _KUBE_SCORE:
        yield "# This profile ranks nodes by kube.score, which needs no rule."
    elif terms:
        total = " + ".join(weighted(weight, score) for score, weight in terms.items())
        yield f"\nprefer total: {total}"
    else:
        profile["plugins"].warn("no score is left, so kube.score chooses instead of chance")


def _arguments(profile: Setting, weights: dict[str, int]) -> dict[str, Setting]:
    """Each plugin's `args`, empty if the profile has none. Those never read become losses."""
    entries = by_name(profile["pluginConfig"], "name")
    arguments = {name: entry["args"] for name, entry in entries.items()}
    for name, args in arguments.items():
        for key in ("apiVersion", "kind"):
            args[key].text(default="")
        if name not in weights and name != "NodeAffinity":
            args.drop(f"the arguments of {name} are left out, as no score here reads them")
        for key, default in _DEFAULT_ARGUMENTS.get(name, {}).items():
            if args[key].value != default:
                args[key].drop(f"policysched always takes this to be {json.dumps(default)}")
    absent = [name for name in ("NodeAffinity", *weights) if name not in arguments]
    return arguments | {name: profile["pluginConfig"].absent(name)["args"] for name in absent}


def _scores(plugin: str, arguments: Setting, lets: Lets) -> Iterator[str | None]:
    if plugin == FIT:
        strategy = arguments["scoringStrategy"]
        yield resource_score(strategy["type"].choice(STRATEGIES, STRATEGIES[0]), strategy, lets)
    elif plugin in STRATEGY_PLUGINS:
        yield resource_score(STRATEGY_PLUGINS[plugin], arguments, lets)
    else:
        yield BUILT_IN[plugin]
    if plugin == "NodeAffinity":
        preferred = arguments["addedAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        yield preferred_affinity(preferred, lets)
    elif plugin == "NodeResourcesBalancedAllocation":
        resources = arguments["resources"]
        if sorted(read_resources(resources)) != DEFAULT_RESOURCES:
            resources.drop("kube.scores.balanced always compares CPU with memory")
