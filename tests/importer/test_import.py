import json
from pathlib import Path

import pytest

from policysched._files import InputError, Source
from policysched._importer import import_configuration
from policysched._language import check_bundle
from tests.support.objects import configmap
from tests.support.offline import as_text, run_command

SAMPLE = Path(__file__).parent / "imported/profiles.yaml"
EVERYTHING = {"disabled": [{"name": "*"}]}


def imported(profile, version="v1", **fields):
    config = {
        "apiVersion": f"kubescheduler.config.k8s.io/{version}",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    }
    result = import_configuration(Source("c.yaml", as_text(config | fields)))
    assert check_bundle({"a.pol": result.text}).diagnostics == ()
    return result


def total(result):
    sum_ = result.text.partition("prefer total:")[2].rstrip("}\n").replace("kube.scores.", "")
    return {term.strip() for term in sum_.split("+")}


def configured(plugin, **arguments):
    return {"pluginConfig": [{"name": plugin, "args": arguments}]}


def switched(point, how, name):
    return {"plugins": {point: {how: [{"name": name}]}}}


def strategy(**fields):
    return configured("NodeResourcesFit", scoringStrategy=fields)


def required(**requirement):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", **requirement}]}]}
    added = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    return configured("NodeAffinity", addedAffinity=added)


def test_the_command_prints_the_policies_and_warns_of_each_loss_at_its_line():
    result = run_command("import", SAMPLE)
    assert (result.returncode, result.stdout) == (0, SAMPLE.with_suffix(".pol").read_text())
    assert [line.split(":")[2] for line in result.stderr.splitlines()] == ["20", "4", "3"]


def test_a_configmap_gives_what_the_file_inside_it_gives():
    manifest = as_text(configmap({"config.yaml": SAMPLE.read_text(), "other": "{"}))
    result = import_configuration(Source("c.yaml", manifest))
    assert result.text == SAMPLE.with_suffix(".pol").read_text()
    assert result.losses[0].place == "c.yaml/config.yaml:20"


@pytest.mark.parametrize("version", ["v1", "v1beta3"])
def test_the_default_profile_needs_no_rule(version):
    result = imported({}, version, profiles=None)
    assert 'when pod.schedulerName == "default-scheduler"' in result.text
    assert ("prefer" in result.text, result.losses) == (False, ())


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_early_versions_keep_their_own_default_weights(version):
    ones = {"taints", "affinity", "podAffinity", "balanced", "images", "leastAllocated"}
    result = imported({}, version)
    assert total(result) == {*ones, "2 * spread"}
    assert ("NodePreferAvoidPods" in result.text) == (version == "v1beta1")


@pytest.mark.parametrize("name", ["NodeResourcesMostAllocated", "RequestedToCapacityRatio"])
def test_a_v1beta1_plugin_gives_what_its_later_strategy_gives(name):
    shape = {"shape": [{"utilization": 10, "score": 3}]} if "Ratio" in name else {}
    resources = [{"name": "memory", "weight": 2}]

    def rules(version, plugin, config):
        plugins = {"score": EVERYTHING | {"enabled": [{"name": plugin, "weight": 4}]}}
        return imported({"plugins": plugins, **config}, version).text.partition("version 1")[2]

    kind = name.removeprefix("NodeResources")
    later = strategy(type=kind, resources=resources, requestedToCapacityRatio=shape)
    early = rules("v1beta1", name, configured(name, resources=resources, **shape))
    assert "prefer total: 4 * " in early
    assert early == rules("v1", "NodeResourcesFit", later)


@pytest.mark.parametrize(
    ("profile", "named"),
    [
        (switched("filter", "disabled", "NodePorts"), "NodePorts stays on"),
        (switched("multiPoint", "disabled", "TaintToleration"), "TaintToleration stays on"),
        (switched("postFilter", "disabled", "*"), "own plugins stay on"),
        (switched("permit", "enabled", "Coscheduling"), "no plugin Coscheduling"),
        (switched("score", "disabled", "ImageLocalty"), "did you mean ImageLocality?"),
        (switched("score", "disabled", "*"), "no score is left"),
        (switched("score", "enable", "ImageLocality"), 'did you mean "enabled"?'),
        (switched("score", "enabled", "A\npolicy b {}"), "no plugin A"),
        (configured("Coscheduling", wait=10), "arguments of Coscheduling"),
        (configured("InterPodAffinity", hardPodAffinityWeight=5), "hardPodAffinityWeight"),
        (configured("PodTopologySpread", defaultConstraints=[{}]), "defaultConstraints"),
        (configured("NodeResourcesFit", ignoredResources=["a/b"]), "ignoredResources"),
        (configured("NodeResourcesBalancedAllocation", resources=[{"name": "a/b"}]), "CPU with"),
        (strategy(resources=[{"name": "gpu"}]), '"gpu" is left out'),
        ({"percentageOfNodesToScore": 5}, "every feasible node"),
    ],
)
def test_what_cannot_be_carried_over_is_named_in_the_text_too(profile, named):
    result = imported(profile)
    [loss] = result.losses
    assert named in loss.message
    header = result.text.partition("version 1")[0]
    assert named in " ".join(header.replace("#", "").split())


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"plugins": []}, "c.yaml:4: profiles[0].plugins must be a mapping"),
        ({"pluginConfig": {"name": "a"}}, 'must be a list; is a "-" missing?'),
        ({"pluginConfig": [{"name": "a"}] * 2}, 'repeats the name "a"'),
        ({"schedulerName": "\u201cbatch\u201d"}, "curly quotes"),
        (strategy(type="Most"), "must be one of LeastAllocated, MostAllocated"),
        (strategy(type="RequestedToCapacityRatio"), "shape needs at least one point"),
        (strategy(resources=[{"name": "cpu", "weight": -1}]), "weight must be a whole number"),
        (required(operator="In"), "must hold a value for In"),
        (required(operator="Gt", values=["x"]), "must hold one integer for Gt"),
    ],
)
def test_a_mistake_is_refused_with_its_place(profile, message):
    with pytest.raises(InputError) as refusal:
        imported(profile)
    assert message in str(refusal.value)


def test_any_scheduler_names_become_distinct_policy_names():
    names = ["a.b", "a-b", "1st", "policy", 'x"y']
    text = imported({}, profiles=[{"schedulerName": name} for name in names]).text
    assert all(f"== {json.dumps(name)}" in text for name in names)


def test_a_file_with_no_configuration_is_refused():
    with pytest.raises(InputError, match="found no KubeSchedulerConfiguration"):
        import_configuration(Source("c.yaml", as_text(configmap({"a": "b"}))))
