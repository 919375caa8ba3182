"""A whole site of Kueue's: its pools, its queues, and who is let into them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction

from policysched._importer.affinity import label_conditions
from policysched._importer.output import Output, as_name
from policysched._importer.queues.amounts import gpu_aliases
from policysched._importer.queues.declarations import (
    GPU,
    VENDORS,
    Declaration,
    requests,
    tree_text,
)
from policysched._importer.queues.inputs import (
    CLUSTER_QUEUE,
    COHORT,
    FLAVOR,
    KUEUE_CONFIGURATION,
    LOCAL_QUEUE,
    TOPOLOGY,
    WORKLOAD_PRIORITY,
    Inputs,
)
from policysched._importer.queues.kueue.cohorts import Member, read_tree
from policysched._importer.queues.kueue.configuration import (
    Configuration,
    namespace_label,
    read_configuration,
)
from policysched._importer.queues.kueue.flavors import Flavors
from policysched._importer.queues.kueue.jobs import add_jobs
from policysched._importer.queues.kueue.preemption import protections
from policysched._importer.queues.rules import UNREAD_KINDS, one_of, table
from policysched._importer.settings import Setting

_LEAST_WEIGHT = Fraction(1, 1000)
_OURS = "in_cluster_queue"
_Names = Mapping[str, str | None]  # for each resource that has a quota, what we count it as


def add_kueue(inputs: Inputs, output: Output) -> list[Declaration]:
    if not inputs[CLUSTER_QUEUE]:
        for kind in (LOCAL_QUEUE, COHORT, FLAVOR, TOPOLOGY, WORKLOAD_PRIORITY, KUEUE_CONFIGURATION):
            for root in inputs[kind].values():
                root.drop("the input has no ClusterQueue")
        return []
    config = read_configuration(inputs.only(KUEUE_CONFIGURATION))
    queues, cohorts = read_tree(inputs[CLUSTER_QUEUE], inputs[COHORT])
    members = [*queues, *cohorts]
    names = _counted_names(members, config)
    flavors = Flavors(inputs[FLAVOR], members, names)
    declarations = [each.declaration(flavors.counted) for each in members]
    for member, declaration in zip(members, declarations, strict=True):
        declaration.weight = _weight(member.spec["fairSharing"]["weight"], config)

    output.remarks.append("Imported from Kueue.")
    output.cautions += _cautions(inputs, config, flavors)
    output.statements += filter(None, ["\n".join(flavors.pools()), *tree_text(declarations)])
    if config.evicts_for_shares:
        output.add_once("reclaim fairShare")
    priority = add_jobs(inputs, config, queues, output)
    output.statements.append(f"let {_OURS} = {one_of('queue.name', [e.name for e in queues])}")
    _add_admission(inputs, queues, output)
    _add_flavors(queues, flavors, output)
    if rules := [*_coverage(inputs, queues, names, config), *_device_limits(queues, config)]:
        output.add_policy("kueue-resources", _OURS, rules)
    output.add_policy("kueue-preemption", _OURS, protections(queues, config, priority))
    return declarations


def _cautions(inputs: Inputs, config: Configuration, flavors: Flavors) -> Iterator[str]:
    yield (
        "a Kueue job that is submitted with `suspend: true` stays suspended, and no job is "
        "stopped for its maximum execution time or for pods that never become ready"
    )
    yield UNREAD_KINDS
    if any(flavors.pools()):
        yield "a job's pods with GPUs all get one flavor, so one that needs two never starts"
    if inputs.only(KUEUE_CONFIGURATION) is None:
        yield (
            "Kueue's Configuration is not in the input, so there is no fair sharing, and a job is "
            "refused if it asks for a resource that its ClusterQueue does not cover"
        )
    if config.refuses_uncovered and not inputs.facts("Node"):
        yield "no Node is in the input, so a device that no ClusterQueue names is not refused"
    if any(root["spec"]["topologyName"] for root in inputs[FLAVOR].values()):
        yield (
            "nodes with one value of a topology label are one domain, whatever is above them, "
            "and a job's pod sets that prefer the same level, or have slices, share one domain"
        )


def _counted_names(members: list[Member], config: Configuration) -> _Names:
    named_at = {e: g.origin for member in members for g in member.groups for e in g.resources}
    aliases = gpu_aliases(named_at) | dict.fromkeys(config.gpus, GPU)
    names = {
        name: None
        if _is_exempt(name, config) or name in config.classes
        else aliases.get(name, name)
        for name in named_at
    }
    if len(gpus := [name for name in names if names[name] == GPU]) > 1:
        named_at[gpus[-1]].warn(f"the quotas of {' and '.join(gpus)} are added up as `gpu`")
    return names


def _is_exempt(resource: str, config: Configuration) -> bool:
    return resource in config.replaced or resource.startswith(config.exempt_prefixes)


def _weight(setting: Setting, config: Configuration) -> Fraction:
    weight = setting.quantity() if setting else Fraction(1)
    if config.shares_fairly is False:
        return Fraction(1)
    if 0 < weight < _LEAST_WEIGHT:
        setting.warn("it becomes 0.001, the least weight above 0")
        return _LEAST_WEIGHT
    return weight


def _add_admission(inputs: Inputs, queues: list[Member], output: Output) -> None:
    feeding: dict[str, dict[str, Setting]] = defaultdict(dict)
    for name, root in inputs[LOCAL_QUEUE].items():
        spec = root["spec"]
        feeding[spec["clusterQueue"].name()][name] = spec
        if spec["clusterQueue"].name() not in inputs[CLUSTER_QUEUE]:
            spec.drop("its ClusterQueue is not in the input, so its pods will wait")
        if (weight := spec["fairSharing"]["weight"]) and weight.quantity() != 1:
            weight.warn("the LocalQueues of one ClusterQueue share its usage and its weight")
    for queue in queues:
        if not feeding:
            queue.spec.warn("the input has no LocalQueue, so a job must name the ClusterQueue")
        elif queue.name not in feeding:
            queue.spec.warn("no LocalQueue in the input points to it, so no pod is in it")
        _report_the_rest(queue.spec)
        if rules := list(_admission_rules(queue.spec, feeding.get(queue.name, {}))):
            output.add_policy(queue.name, one_of("queue.name", [queue.name]), rules, "queue")


def _admission_rules(spec: Setting, local_queues: dict[str, Setting]) -> Iterator[str]:
    selector = spec["namespaceSelector"]
    if not selector:
        selector.warn("without one Kueue admits no namespace, so a filter refuses every pod")
    conditions = label_conditions(selector, namespace_label) if selector else ["false"]
    if conditions:
        reason = "its namespace may not use this queue"
        yield f'filter namespace: {" and ".join(conditions)} reason "{reason}"'
    stopped = [name for name, local in local_queues.items() if _is_stopped(local)]
    if (is_stopped := _is_stopped(spec)) or stopped:
        is_open = "false" if is_stopped else one_of("local_queue(pod)", stopped, negated=True)
        yield f'filter open: {is_open} reason "its queue is stopped"'


def _is_stopped(spec: Setting) -> bool:
    policy = spec["stopPolicy"].choice(("None", "Hold", "HoldAndDrain"), "None")
    if policy == "HoldAndDrain":
        spec["stopPolicy"].warn("new pods wait, but running ones are not evicted")
    return policy != "None"


def _report_the_rest(spec: Setting) -> None:
    for key in ("admissionChecks", "admissionChecksStrategy"):
        spec[key].drop("nothing is checked or provisioned before a job starts")
    if spec["admissionScope"]["admissionMode"].text("") == "UsageBasedAdmissionFairSharing":
        spec["admissionScope"].drop("the LocalQueues of one ClusterQueue share its usage")
    strategy = spec["queueingStrategy"]
    if strategy.choice(("BestEffortFIFO", "StrictFIFO"), "BestEffortFIFO") == "StrictFIFO":
        strategy.warn("a job that does not fit never blocks the jobs behind it")
    for key in ("whenCanBorrow", "whenCanPreempt", "preference"):
        spec["flavorFungibility"][key].text("")  # they matter only where there is a choice


def _add_flavors(queues: list[Member], flavors: Flavors, output: Output) -> None:
    alike: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for queue in queues:
        for group in queue.groups:
            asks, rules = flavors.rules(group, queue.spec["flavorFungibility"])
            if rules:
                alike["-".join(group.flavors[:3]), asks, rules].append(queue.name)
    for (title, asks, rules), names in alike.items():
        whose = _OURS if len(names) == len(queues) else one_of("queue.name", names)
        output.add_policy(f"flavors-{title}", f"{whose} and {asks}", list(rules))


def _coverage(
    inputs: Inputs, queues: list[Member], names: _Names, config: Configuration
) -> Iterator[str]:
    """Kueue admits no job that asks for a resource which its ClusterQueue does not cover."""
    if not config.refuses_uncovered:
        return
    offered = (e for node in inputs.facts("Node") for e in node["status"]["allocatable"].entries())
    known = ["cpu", "memory", "ephemeral-storage", *names, *offered]
    if not {GPU, *VENDORS} & {*names, *names.values()}:
        known.append(VENDORS[0])
    covering: dict[str, list[str]] = {}
    for name in known:
        counted = names.get(name, GPU if name in VENDORS else name)
        if counted and not (_is_exempt(name, config) or name.startswith("attachable-volumes")):
            covering[counted] = []
    for queue in queues:
        for counted in dict.fromkeys(names[resource] for _, resource in queue.quotas):
            covering.get(counted or "", []).append(queue.name)
    covering.pop("pods", None)  # they are counted only where they have a quota
    for resource, among in covering.items():
        if len(among) < len(queues):
            allowed = f" or {one_of('queue.name', among)}" if among else ""
            reason = json.dumps(f"its ClusterQueue does not cover {resource}")
            yield f"filter {requests(resource)} == 0{allowed} reason {reason}"


def _device_limits(queues: list[Member], config: Configuration) -> Iterator[str]:
    for name, classes in config.classes.items():
        most = {
            queue.name: int(sum(queue.most(key) for key in queue.quotas if key[1] == name))
            for queue in queues
            if config.refuses_uncovered or any(key[1] == name for key in queue.quotas)
        }
        asked, held = (" + ".join(f'{of}.devices["{e}"]' for e in classes) for of in ("pod", "p"))
        used = f"sum({held} for p in cluster.pods if cluster_queue(p) == queue.name)"
        if most:
            yield (
                f"filter {as_name(f'quota-{name}')}: {asked} == 0"
                f" or not ({used} + {asked} > {table(most)}[queue.name])"
                f' reason "its queue has no more {name}"'
            )
